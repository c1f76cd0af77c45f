// With a handful of traced steps their spread is so uncertain that no
// difference between workers would be credible. So a second test adds steps
// that vary as much as is usual.
#ifndef STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_
#define STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_

#include "core/stats/step_summary.h"

namespace stepscope {

// The weight of what is usual, in steps.
inline constexpr double kUsualDegrees = 8;
// A standard deviation, as a part of the time.
inline constexpr double kUsualSpread = 0.1;

// The variance of the logarithm of a worker's own time that its timings
// suggest, whatever their rare stalls. It is 0 if they are too few.
double TimedVariance(const StepSummary& summary);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_
