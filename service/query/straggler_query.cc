#include "service/query/straggler_query.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/analysis/stopped_workers.h"
#include "core/base/status_macros.h"
#include "service/query/evidence_reader.h"
#include "service/query/range_notes.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

// Of those that no later attempt had replaced at `until_us`.
std::vector<WorkerLife> LivesOf(const SelectedRun& run, int64_t until_us) {
  std::vector<WorkerLife> lives;
  for (size_t i = 0; i < run.workers.size(); ++i) {
    const WorkerRow& worker = run.workers[i];
    const Activity& activity = worker.activity;
    if (!activity.has_steps() || run.attempts.IsReplaced(i, until_us)) continue;
    lives.push_back({worker.name, activity.first_time_us, activity.last_time_us,
                     std::max(activity.traced_steps, activity.timed_steps),
                     worker.last_step});
  }
  return lives;
}

// True if it read ops of other steps than those of `workers`.
absl::StatusOr<bool> SearchRun(Context& context, Transaction& transaction,
                               const Selection& selection,
                               const SelectedRun& run,
                               std::span<WorkerSteps> workers,
                               StragglerSearch& search) {
  for (size_t i = 0; i < workers.size(); ++i) {
    for (const auto& [key, label] : run.workers[i].labels)
      workers[i].labels.emplace_back(key, label.value);
  }
  WorkerOpsReader ops{context, transaction, selection, run, workers};
  RETURN_IF_ERROR(search.AddRun(
      run.row.name, workers,
      [&](std::span<const size_t> indexes) { return ops.Read(indexes); }));
  const int64_t until_us = selection.Asked().end_us;
  search.AddStopped(
      FindStoppedWorkers(run.row.name, LivesOf(run, until_us), until_us));
  return ops.has_read_other_steps;
}

v1::FindStragglersResponse Finish(const Selection& selection,
                                  bool has_read_other_steps,
                                  StragglerSearch& search) {
  v1::FindStragglersResponse reply = search.Finish();
  // Otherwise ops only told who is a peer.
  if (has_read_other_steps && !reply.stragglers().empty()) {
    const Range windows = selection.Widen(Owner::kWorker);
    *reply.mutable_op_range() = ToTimeRange(windows);
    NoteOpRange(selection, windows, Owner::kWorker,
                "The stragglers' ops and causes", *reply.mutable_notes());
  }
  return reply;
}

}  // namespace

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    Range range, StragglerSearch search) {
  bool has_read_other_steps = false;
  for (const SelectedRun& run : selection.runs) {
    if (!run.HasStepsIn(range)) continue;
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    ASSIGN_OR_RETURN(
        const bool other_steps,
        SearchRun(context, transaction, selection, run, workers, search));
    has_read_other_steps |= other_steps;
  }
  return Finish(selection, has_read_other_steps, search);
}

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    std::span<WorkerSteps> workers, StragglerSearch search) {
  bool has_read_other_steps = false;
  if (!selection.runs.empty() &&
      selection.runs[0].HasStepsIn(selection.Asked())) {
    ASSIGN_OR_RETURN(has_read_other_steps,
                     SearchRun(context, transaction, selection,
                               selection.runs[0], workers, search));
  }
  return Finish(selection, has_read_other_steps, search);
}

}  // namespace stepscope
