// Reads workers' small summaries, for what needs no ops.
#ifndef STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_
#define STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/worker_steps.h"
#include "core/stats/step_summary.h"
#include "service/query/selection.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/workers.h"

namespace stepscope {

// Calls `visit` once for each window of `span` and selected worker with steps
// in it, folded or not, in no particular order. The workers must have been
// read.
absl::Status ForEachWorkerSummary(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WindowSpan span,
    absl::FunctionRef<void(const WorkerRow&, int64_t start_us,
                           const StepSummary&)>
        visit);

// The range asked for, unless an end falls among a worker's steps of a day that
// is too old to have them one by one. That end moves to a boundary of the day.
enum class Rounding : bool { kInwards, kOutwards };
absl::StatusOr<Range> ExactRange(Transaction& transaction,
                                 const Selection& selection, Rounding rounding);

// The steps in `range`, which ExactRange or Widen gave, of each of
// `run.workers`, in that order and without labels. Counts, times, examples and
// the breakdown are exact. Single steps keep no memory, overlap or devices, so
// where the range cuts a window, take those from an aggregate.
absl::StatusOr<std::vector<WorkerSteps>> ReadWorkerSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, Range range);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_
