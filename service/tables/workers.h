// The workers table, and each worker's newest cost graph.
#ifndef STEPSCOPE_SERVICE_TABLES_WORKERS_H_
#define STEPSCOPE_SERVICE_TABLES_WORKERS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/record/step_record.h"
#include "core/record/stint.h"
#include "service/store/store.h"
#include "service/tables/capture.h"
#include "service/tables/runs.h"

namespace stepscope {

struct WorkerRow {
  // More would make every commit slow. The oldest then goes.
  static constexpr size_t kMaxStints = 100;

  // Calls `visit` with the key of each warm-up step of a kind.
  void ForEachWarmup(std::optional<StepKey> Warmups::* kind,
                     absl::FunctionRef<void(const StepKey&)> visit) const;
  // How long it may be silent and still be running. Nothing if it sends no
  // timings, since only their acknowledgements bring commands.
  std::optional<int64_t> PatienceUs() const;
  // Whether more of `newest`, its run's capture, may come from it.
  bool IsAwaitedIn(const Capture& newest, int64_t now_us) const;

  std::string name;
  int64_t id = 0;  // From 1, within its run.
  Activity activity;
  std::optional<int64_t> last_step;
  std::map<std::string, Newest, std::less<>> labels;
  Newest device;                  // A serialized DeviceProperties.
  Warmups warmups;                // Of what it sent without a start time.
  std::vector<Stint> stints;      // By start.
  CaptureShare capture;           // In the last that it took part in.
  uint64_t collective_steps = 0;  // Its traced steps that had collectives.
};

absl::StatusOr<std::optional<WorkerRow>> FindWorker(Transaction& transaction,
                                                    int64_t run_id,
                                                    std::string_view name);
// By name.
absl::StatusOr<std::vector<WorkerRow>> ListWorkers(Transaction& transaction,
                                                   int64_t run_id);
void PutWorker(Transaction& transaction, int64_t run_id,
               const WorkerRow& worker);

// Keeps a serialized CostGraphDef, unless the worker has one of a later step.
void OfferCostGraph(Transaction& transaction, int64_t run_id, int64_t worker_id,
                    const StepKey& step, std::string_view cost_graph);
// Newest first.
absl::Status ForEachCostGraph(
    Transaction& transaction, int64_t run_id,
    absl::FunctionRef<absl::Status(int64_t worker_id, int64_t time_us,
                                   std::string_view cost_graph)>
        visit);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_WORKERS_H_
