// Where a series of step times moves to another level, and stays there.
#ifndef STEPSCOPE_CORE_ANALYSIS_CHANGE_POINTS_H_
#define STEPSCOPE_CORE_ANALYSIS_CHANGE_POINTS_H_

#include <cmath>
#include <cstddef>
#include <span>
#include <vector>

namespace stepscope {

// The fewest steps that make a level.
inline constexpr size_t kLeastLevelSteps = 10;

struct Plateau {
  size_t begin = 0;
  size_t end = 0;
  // Without the fastest and the slowest tenth, unless slow steps that recur
  // made a shift in the series.
  double mean_us = 0;
};

// The step times around a level's median that are no stall, nor its opposite.
struct UsualTimes {
  // Needs a duration. `least_reach` is a fraction of the median.
  static UsualTimes Of(std::span<const double> durations_us,
                       double least_reach);

  bool Contains(double duration_us) const {
    return std::abs(duration_us - median_us) <= reach_us;
  }

  double median_us = 0;
  double reach_us = 0;
};

// Cuts a series, which is not empty, into plateaus. Neighbours differ beyond
// chance, and by at least the fraction `min_shift` of the lower.
std::vector<Plateau> FindPlateaus(std::span<const double> durations_us,
                                  double min_shift);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_CHANGE_POINTS_H_
