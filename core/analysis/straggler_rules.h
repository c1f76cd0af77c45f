// The findings that come of the search for stragglers.
#ifndef STEPSCOPE_CORE_ANALYSIS_STRAGGLER_RULES_H_
#define STEPSCOPE_CORE_ANALYSIS_STRAGGLER_RULES_H_

#include "core/analysis/finding.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

void AddStragglerFindings(const v1::GetFindingsRequest& request,
                          const v1::FindStragglersResponse& reply,
                          double step_us, Findings& findings);

// For the first worker without heartbeats that has stopped pushing.
void AddStoppedFinding(const v1::FindStragglersResponse& reply,
                       Findings& findings);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STRAGGLER_RULES_H_
