// Reads workers' small summaries, for what needs no ops.
#ifndef STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_
#define STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_

#include <cstdint>
#include <optional>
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
// in it, folded or not, in no particular order. With Level::kLifetime it gives
// parts that add up to each worker's steps in the range. `visit` may take the
// summary. The workers must have been read.
absl::Status ForEachWorkerSummary(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WindowSpan span,
    absl::FunctionRef<void(const WorkerRow&, int64_t start_us, StepSummary&)>
        visit);

// The steps in `range`, which Widen gave, of each of `run.workers`, in that
// order and without labels.
absl::StatusOr<std::vector<WorkerSteps>> ReadWorkerSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, Range range);

// One worker's examples over the time of its steps that count them.
std::optional<double> ExamplesPerSecond(const StepSummary& summary);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SUMMARY_READER_H_
