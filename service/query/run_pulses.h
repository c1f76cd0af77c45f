// What a run's heartbeats say.
#ifndef STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_
#define STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/analysis/incident.h"
#include "core/analysis/launch_report.h"
#include "core/analysis/launch_state.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/runs.h"
#include "service/tables/workers.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

class RunPulses {
 public:
  // It takes all of a run's workers to tell who waits for whom. They are read
  // unless `known` has them, which must then outlive the result, or none has
  // sent a heartbeat.
  static absl::StatusOr<RunPulses> Read(Context& context,
                                        Transaction& transaction,
                                        const RunRow& run,
                                        std::span<const WorkerRow> known = {});
  RunPulses(RunPulses&&) = default;
  RunPulses& operator=(RunPulses&&) = default;

  const WorkerRow& WorkerOf(const Process& process) const {
    return workers_[process.worker];
  }

  // Attempts count from 1.
  size_t attempts() const { return launches_.size(); }
  const Launch& launch(size_t attempt) const { return launches_[attempt - 1]; }
  LaunchState StateOf(size_t attempt) const {
    return LaunchState::Of(launch(attempt), now_us_);
  }
  // A false start is one more, which has no Launch.
  size_t attempts_with_false_start() const {
    return attempts() + (false_start_ ? 1 : 0);
  }
  // Of the newest of those; kNone if there is none.
  LaunchState NewestState() const;
  // These two take a false start too. The times are by the server's clock.
  Period Heard(size_t attempt) const;
  bool HasStepped(size_t attempt) const;

  absl::StatusOr<LaunchReport> Report(Transaction& transaction,
                                      size_t attempt) const;
  // With the incidents of a few attempts up to `attempt`, which is the newest
  // if 0. Leaves the run unset.
  absl::StatusOr<v1::GetRunStatusResponse> Status(Transaction& transaction,
                                                  size_t attempt) const;

 private:
  RunPulses() = default;

  int64_t run_id_ = 0;
  int64_t now_us_ = 0;
  std::vector<WorkerRow> read_;
  std::span<const WorkerRow> workers_;
  std::vector<Launch> launches_;
  std::optional<v1::Ending> false_start_;
  int64_t false_start_us_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_
