#ifndef STEPSCOPE_CORE_ANALYSIS_STRETCH_H_
#define STEPSCOPE_CORE_ANALYSIS_STRETCH_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "core/analysis/change_points.h"
#include "core/analysis/step_series.h"

namespace stepscope {

// Where a plateau's steps are. Those of one pushed file all have the same time,
// and workers push their files at different times, so numbers may tell more.
struct Stretch {
  // `is_traced` says that `steps` are traces, not timings: only then are traces
  // sure to be numbered like them.
  static Stretch Of(std::span<const SeriesStep> steps, bool is_traced,
                    const Plateau& plateau);

  bool Holds(const SeriesStep& trace) const;
  bool IsBeforeMiddle(const SeriesStep& trace) const;

  int64_t start_us = 0;
  int64_t end_us = 0;  // Not included.
  // With either, a neighbour may share the instant at that end.
  std::optional<int64_t> first_number;
  std::optional<int64_t> last_number;
  bool by_number_alone = false;
  SeriesStep middle;
  double level_us = 0;
  double mean_over_median = 1;  // Of its step times.
};

// Before a shift, and after.
template <typename T>
using Sides = std::array<T, 2>;

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STRETCH_H_
