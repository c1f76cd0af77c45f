// Whether a figure that each step has differs between two sets of steps.
#ifndef STEPSCOPE_CORE_ANALYSIS_CHANGE_H_
#define STEPSCOPE_CORE_ANALYSIS_CHANGE_H_

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "core/analysis/evidence.h"
#include "core/stats/stat.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// The mean of a figure over steps, in microseconds or bytes.
struct Mean {
  using Figure = absl::FunctionRef<const Stat&(const StepSummary&)>;

  static Mean OfTime(const Stat& time_ps, uint64_t samples);
  static Mean OfBytes(const Stat& bytes, uint64_t samples);
  // These leave lasting differences between workers out of the variance, where
  // `side` knows its workers.
  static Mean OfTime(const Evidence& side, Figure time_ps, uint64_t samples);
  static Mean OfTracedSteps(const Evidence& side);
  static Mean OfTimings(const Evidence& side);
  // The time of the traced steps whose ops `side` has.
  static Mean OfOpSteps(const Evidence& side);

  // Of `value` itself. Needs two samples.
  double SquaredError() const;

  double value = 0;
  double variance = 0;  // Between steps, of the population.
  uint64_t samples = 0;
};

// How far off a difference of two means may be, by Welch's approximation.
struct Uncertainty {
  // Unset unless each side has two samples.
  static std::optional<Uncertainty> OfDifference(const Mean& base,
                                                 const Mean& other);
  // Of the logarithm of their ratio. Unset too unless both are above 0.
  static std::optional<Uncertainty> OfLogRatio(const Mean& base,
                                               const Mean& other);

  double standard_error = 0;
  double degrees_of_freedom = 0;
};

// The verdict is that of the 95% interval.
v1::TimeChange TimeChangeOf(const Mean& base, const Mean& other);

// These two need traced steps on both sides.
v1::BreakdownChange BreakdownChangeOf(const Evidence& base,
                                      const Evidence& other);
// Of the steps whose ops they have. Unset unless both tracked memory.
std::optional<v1::MemoryChange> PeakMemoryChangeOf(const Evidence& base,
                                                   const Evidence& other);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_CHANGE_H_
