// What a run's heartbeats say.
#ifndef STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_
#define STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/analysis/incident.h"
#include "core/analysis/launch_report.h"
#include "core/analysis/launch_state.h"
#include "service/store/store.h"
#include "service/tables/runs.h"
#include "service/tables/workers.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

class RunPulses {
 public:
  // `workers` are all or some of the run's, and outlive this.
  RunPulses(int64_t run_id, std::span<const WorkerRow> workers, int64_t now_us);

  // Attempts count from 1.
  size_t attempts() const { return launches_.size(); }
  const Launch& launch(size_t attempt) const { return launches_[attempt - 1]; }
  LaunchState StateOf(size_t attempt) const {
    return LaunchState::Of(launch(attempt), now_us_);
  }
  // Of the newest attempt; kNone without heartbeats.
  RunState state() const {
    return launches_.empty() ? RunState::kNone : StateOf(attempts()).state;
  }

  absl::StatusOr<LaunchReport> Report(Transaction& transaction,
                                      size_t attempt) const;
  // With the incidents of a few attempts up to `attempt`, which is the newest
  // if 0. Leaves the run unset.
  absl::StatusOr<v1::GetRunStatusResponse> Status(Transaction& transaction,
                                                  size_t attempt) const;

 private:
  int64_t run_id_;
  std::span<const WorkerRow> workers_;
  int64_t now_us_;
  std::vector<Launch> launches_;
};

// It reads the run's workers only if one of them has sent a heartbeat.
absl::StatusOr<RunState> ReadRunState(Transaction& transaction,
                                      const RunRow& run, int64_t now_us);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_RUN_PULSES_H_
