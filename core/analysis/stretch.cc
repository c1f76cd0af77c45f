#include "core/analysis/stretch.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/analysis/median.h"

namespace stepscope {
namespace {

bool CountsUp(const SeriesStep& a, const SeriesStep& b) {
  return a.number && a.number < b.number;
}

}  // namespace

Stretch Stretch::Of(std::span<const SeriesStep> steps, bool is_traced,
                    const Plateau& plateau) {
  const SeriesStep& first = steps[plateau.begin];
  const SeriesStep& last = steps[plateau.end - 1];
  Stretch stretch = {.start_us = first.time_us,
                     .end_us = last.time_us + 1,
                     .middle = steps[(plateau.begin + plateau.end) / 2],
                     .level_us = plateau.mean_us};
  if (plateau.begin > 0) {
    const SeriesStep& previous = steps[plateau.begin - 1];
    const bool shared = previous.time_us == first.time_us;
    if ((shared || is_traced) && CountsUp(previous, first)) {
      stretch.first_number = first.number;
    } else if (shared) {
      ++stretch.start_us;
    }
  }
  if (plateau.end < steps.size()) {
    const SeriesStep& next = steps[plateau.end];
    const bool shared = last.time_us == next.time_us;
    if ((shared || is_traced) && CountsUp(last, next))
      stretch.last_number = last.number;
    if (!shared || !stretch.last_number) stretch.end_us = next.time_us;
  }
  stretch.by_number_alone =
      is_traced &&
      std::ranges::adjacent_find(steps, [](const auto& a, const auto& b) {
        return !CountsUp(a, b);
      }) == steps.end();

  std::vector<double> durations_us;
  durations_us.reserve(plateau.end - plateau.begin);
  for (size_t i = plateau.begin; i < plateau.end; ++i)
    durations_us.push_back(steps[i].duration_us);
  if (const double median_us = Median(std::move(durations_us)); median_us > 0)
    stretch.mean_over_median = plateau.mean_us / median_us;
  return stretch;
}

bool Stretch::Holds(const SeriesStep& trace) const {
  if (!by_number_alone && (trace.time_us < start_us || trace.time_us >= end_us))
    return false;
  if (!trace.number) return !first_number && !last_number;
  return first_number.value_or(INT64_MIN) <= *trace.number &&
         *trace.number <= last_number.value_or(INT64_MAX);
}

bool Stretch::IsBeforeMiddle(const SeriesStep& trace) const {
  return by_number_alone || trace.time_us == middle.time_us
             ? trace.number < middle.number
             : trace.time_us < middle.time_us;
}

}  // namespace stepscope
