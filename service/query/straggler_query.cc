#include "service/query/straggler_query.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "core/analysis/stopped_workers.h"
#include "core/base/status_macros.h"
#include "service/query/profile_reader.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

std::vector<WorkerLife> LivesOf(const SelectedRun& run) {
  std::vector<WorkerLife> lives;
  for (const WorkerRow& worker : run.workers) {
    const Activity& activity = worker.activity;
    if (!activity.has_steps()) continue;
    lives.push_back({worker.name, activity.first_time_us, activity.last_time_us,
                     std::max(activity.traced_steps, activity.timed_steps),
                     worker.last_step});
  }
  return lives;
}

absl::Status SearchRun(Context& context, Transaction& transaction,
                       const Selection& selection, const SelectedRun& run,
                       std::span<WorkerSteps> workers,
                       StragglerSearch& search) {
  for (size_t i = 0; i < workers.size(); ++i) {
    const auto& labels = run.workers[i].labels;
    const auto label = labels.find(search.peer_label());
    if (label != labels.end()) workers[i].label = label->second.value;
  }
  RETURN_IF_ERROR(search.AddRun(
      run.row.name, workers, [&](std::span<const size_t> indexes) {
        return ReadWorkersProfile(context, transaction, selection, run,
                                  indexes);
      }));
  search.AddStopped(FindStoppedWorkers(run.row.name, LivesOf(run),
                                       selection.Widen(Owner::kRun).end_us));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    StragglerSearch search) {
  const Range range = selection.Widen(Owner::kRun);
  for (const SelectedRun& run : selection.runs) {
    if (!run.HasStepsIn(range)) continue;
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    RETURN_IF_ERROR(
        SearchRun(context, transaction, selection, run, workers, search));
  }
  return search.Finish();
}

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    std::span<WorkerSteps> workers, StragglerSearch search) {
  if (!selection.runs.empty() &&
      selection.runs[0].HasStepsIn(selection.Widen(Owner::kRun))) {
    RETURN_IF_ERROR(SearchRun(context, transaction, selection,
                              selection.runs[0], workers, search));
  }
  return search.Finish();
}

}  // namespace stepscope
