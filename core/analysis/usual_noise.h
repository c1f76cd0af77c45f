// With a handful of traced steps their spread is so uncertain that no
// difference between workers would be credible. So a second test adds steps
// that vary as much as is usual.
#ifndef STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_
#define STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_

#include <optional>

#include "absl/functional/function_ref.h"
#include "core/stats/step_summary.h"

namespace stepscope {

// How a worker's own time varies from step to step, as a part of that time.
struct Noise {
  Noise Plus(Noise other) const;

  double variance = 0;
  double degrees = 0;  // Of freedom.
};

// A difference between workers, in standard errors.
struct Significance {
  double score = 0;
  // Of a score so high in a healthy worker.
  double chance = 1;
};

// What is known of a job's noise.
struct NoiseEvidence {
  Noise traced;
  // From TimedVariance.
  std::optional<double> timed_variance;
  // Replaces the guess that steps vary by 10%, or as the traced ones do.
  std::optional<double> usual_variance;
};

// `score` gives the difference in standard errors, were that the variance.
Significance Weigh(const NoiseEvidence& evidence,
                   absl::FunctionRef<double(double variance)> score);

// The variance that a worker's timings suggest, whatever their rare stalls.
// Unset if they are too few.
std::optional<double> TimedVariance(const StepSummary& summary);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_USUAL_NOISE_H_
