// Merges the aggregates of many runs, in time that grows with their number and
// in bounded memory. What has stopped changing is kept merged for the next
// query.
#ifndef STEPSCOPE_SERVICE_QUERY_RUN_MERGE_H_
#define STEPSCOPE_SERVICE_QUERY_RUN_MERGE_H_

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/tables/calendar.h"

namespace stepscope {

// Whether a run is likely to be read again, and so belongs in the registry.
enum class Rereading : bool { kUnlikely, kLikely };

// Reads one run's selected steps, while `held_ops` others are in memory.
using RunReader = absl::FunctionRef<absl::StatusOr<Aggregate>(
    const SelectedRun& run, Rereading rereading, size_t held_ops)>;

// Those runs of `selection` that have steps in `range`, with no device. Once
// the merge fills its share of memory, new ops add to kOtherOps.
absl::StatusOr<Aggregate> MergeRuns(Context& context,
                                    const Transaction& transaction,
                                    const Selection& selection, Range range,
                                    RunReader read);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_RUN_MERGE_H_
