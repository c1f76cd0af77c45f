#include "core/analysis/usual_noise.h"

#include <cmath>

#include "core/analysis/finding.h"
#include "core/stats/distribution.h"

namespace stepscope {

double TimedVariance(const StepSummary& summary) {
  // Between the quartiles of a normal distribution.
  constexpr double kDeviations = 1.349;
  // A step lasts as long as its slowest worker, and the slower of two varies
  // less than either. More workers need less help, since they have more peers.
  constexpr double kOwnOverWhole = 1.21;
  if (summary.timed_steps() < kLeastTimedSteps) return 0;
  const auto [low_ps, high_ps] = summary.timed_ps.quartiles();
  if (low_ps <= 0) return 0;
  return std::pow(kOwnOverWhole * std::log(high_ps / low_ps) / kDeviations, 2);
}

}  // namespace stepscope
