// Findings about what differs from one step to the next.
#ifndef STEPSCOPE_CORE_ANALYSIS_DRIFT_RULES_H_
#define STEPSCOPE_CORE_ANALYSIS_DRIFT_RULES_H_

#include <string_view>

#include "core/analysis/finding.h"
#include "core/views/aggregate.h"

namespace stepscope {

// Adds a finding, and says so, if memory grows in the steps of a single worker.
// Workers differ in level, and one may leak alone.
bool AddMemoryGrowthFinding(std::string_view name, const Aggregate& worker,
                            Findings& findings);

// `worker` holds the steps of a single worker, in which a model with fixed
// shapes gives each shape the same number of times in every step.
void AddChangingShapesFinding(const Aggregate& worker, Findings& findings);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_DRIFT_RULES_H_
