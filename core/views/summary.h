#ifndef STEPSCOPE_CORE_VIEWS_SUMMARY_H_
#define STEPSCOPE_CORE_VIEWS_SUMMARY_H_

#include "core/views/aggregate.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope {

// Step time, breakdown, memory and FLOP rate. Leaves `workers` and
// `examples_per_second` unset, since a merged aggregate does not hold them.
v1::GetSummaryResponse Summary(const Aggregate& aggregate);
// The same, with the counts, step times and breakdown of `steps`.
v1::GetSummaryResponse Summary(const Aggregate& aggregate,
                               const StepSummary& steps);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_SUMMARY_H_
