// Finds a worker that comes late to its steps. Traces may begin only after
// what delays it, and hooks begin them together, so only timings show that.
#ifndef STEPSCOPE_CORE_ANALYSIS_LATE_START_H_
#define STEPSCOPE_CORE_ANALYSIS_LATE_START_H_

#include <cstddef>
#include <span>
#include <string>

#include "core/analysis/worker_steps.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

// Sentences on the one of `group` that spends most on input, or on work between
// steps. Empty unless that is much more than its peers do. `asked` names the
// workers' run.
std::string DescribeLateStart(const v1::Selector& asked,
                              std::span<const WorkerSteps> workers,
                              std::span<const size_t> group,
                              double min_slowdown = 0);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LATE_START_H_
