// The findings that come of the search for shifts.
#ifndef STEPSCOPE_CORE_ANALYSIS_SLOWDOWN_RULES_H_
#define STEPSCOPE_CORE_ANALYSIS_SLOWDOWN_RULES_H_

#include <span>

#include "core/analysis/finding.h"
#include "core/analysis/matched_step.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Call after the stragglers' rules, since a shift that one of them made joins
// its finding. Gives whether there is a slowdown that is too young to count.
bool AddSlowdownFindings(const v1::Selector& asked, const StepSummary& steps,
                         const v1::FindShiftsResponse& reply,
                         const v1::FindStragglersResponse& stragglers,
                         std::span<const MatchedStep> matched,
                         Findings& findings);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SLOWDOWN_RULES_H_
