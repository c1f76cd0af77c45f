#include "core/analysis/usual_noise.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "core/analysis/finding.h"
#include "core/analysis/student.h"
#include "core/stats/distribution.h"

namespace stepscope {

Noise Noise::Plus(Noise other) const {
  const double sum = degrees + other.degrees;
  if (sum == 0) return {};
  return {(variance * degrees + other.variance * other.degrees) / sum, sum};
}

Significance Weigh(const NoiseEvidence& evidence,
                   absl::FunctionRef<double(double variance)> score) {
  // A standard deviation, and its weight in steps.
  constexpr double kUsualSpread = 0.1;
  constexpr double kUsualDegrees = 8;
  const auto under = [&](Noise noise) -> Significance {
    if (noise.degrees < 1) return {};
    const double t = score(noise.variance);
    return {t, StudentTail(t, noise.degrees)};
  };
  const double usual_variance =
      std::max(evidence.timed_variance.value_or(0),
               evidence.usual_variance.value_or(std::max(
                   kUsualSpread * kUsualSpread, evidence.traced.variance)));
  const Significance alone = under(evidence.traced);
  Significance helped =
      under(evidence.traced.Plus({usual_variance, kUsualDegrees}));
  if (!evidence.timed_variance) {
    // Then what is usual is only a guess, and the job may be far noisier. The
    // traces get an equal say, and the guess cuts their chance only so far.
    constexpr double kMostHelp = 16;
    helped.chance = std::max(std::sqrt(helped.chance * alone.chance),
                             alone.chance / kMostHelp);
  }
  return helped.chance < alone.chance ? helped : alone;
}

std::optional<double> TimedVariance(const StepSummary& summary) {
  // Between the quartiles of a normal distribution.
  constexpr double kDeviations = 1.349;
  // A step lasts as long as its slowest worker, and the slower of two varies
  // less than either. More workers need less help, since they have more peers.
  constexpr double kOwnOverWhole = 1.21;
  if (summary.timed_steps() < kLeastTimedSteps) return std::nullopt;
  const auto [low_ps, high_ps] = summary.timed_ps.quartiles();
  if (low_ps <= 0) return std::nullopt;
  return std::pow(kOwnOverWhole * std::log(high_ps / low_ps) / kDeviations, 2);
}

}  // namespace stepscope
