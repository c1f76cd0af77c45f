// Findings about where a traced step's time goes.
#ifndef STEPSCOPE_CORE_ANALYSIS_TIME_RULES_H_
#define STEPSCOPE_CORE_ANALYSIS_TIME_RULES_H_

#include <algorithm>
#include <optional>
#include <string_view>

#include "core/analysis/collective_table.h"
#include "core/analysis/evidence.h"
#include "core/analysis/finding.h"

namespace stepscope {

// How traced steps compare with the timings of all.
struct TraceFit {
  // `evidence` has traced steps. Slow ones add `slow_excess_us` to an average
  // step, and no trace is expected to show them.
  static TraceFit Of(const Evidence& evidence, double slow_excess_us);

  // The profiler's doing, or chance.
  double excess_us() const { return std::max(0.0, traced_us - timed_us); }

  bool has_timings = false;
  double step_us = 0;  // What shares are of.
  // A step without what the timings explain by themselves.
  double traced_us = 0;
  double timed_us = 0;
};

// Input, idle time, communication, copies, small kernels and tensor cores.
// `evidence` has traced steps that take time. Waiting for one of `stragglers`
// is its own finding. Idle time is judged by `busiest`: those of its steps that
// the busiest role took, since others, such as parameter servers, are meant to
// wait. `asked` is for the commands that it suggests. Gives what the traces
// hint at and are too few to show, as "communication is exposed"; empty if
// there is nothing.
std::string_view AddTimeFindings(const v1::Selector& asked,
                                 const Evidence& evidence, const TraceFit& fit,
                                 const StepSummary& busiest,
                                 const v1::FindStragglersResponse& stragglers,
                                 const std::optional<CollectiveSplit>& split,
                                 Findings& findings);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_TIME_RULES_H_
