// Whether a run without findings is healthy, or else why that cannot be told.
#ifndef STEPSCOPE_CORE_ANALYSIS_HEALTH_H_
#define STEPSCOPE_CORE_ANALYSIS_HEALTH_H_

#include <string_view>

#include "core/analysis/evidence.h"
#include "core/analysis/time_rules.h"
#include "core/analysis/wall_time.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// What the rules went by, and what they left open.
struct Checks {
  const Evidence& evidence;
  const WallTime& wall_time;
  const v1::FindStragglersResponse& stragglers;
  const v1::FindShiftsResponse& shifts;
  TraceFit fit = {};
  std::string_view doubt = {};  // From AddTimeFindings.
  bool has_swing = false;       // From AddSlowdownFindings.
};

// `reply` has its findings and counts. This adds the notes too.
void SetHealth(const v1::Selector& asked, const Checks& checks,
               v1::GetFindingsResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_HEALTH_H_
