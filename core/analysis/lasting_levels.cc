#include "core/analysis/lasting_levels.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace stepscope {
namespace {

// A spell is held against so many times its steps on each side.
constexpr size_t kStepsAroundEach = 5;
// A longer one shows what the job can do, however long it was slower before.
constexpr int64_t kLongestSpellUs = 600'000'000;

// The level of the median step from `begin` to `end`, of which there is one.
double MedianLevelUs(std::span<const Plateau> plateaus, size_t begin,
                     size_t end) {
  std::vector<std::pair<double, size_t>> levels;
  size_t steps = 0;
  for (const Plateau& plateau : plateaus) {
    if (plateau.end <= begin || plateau.begin >= end) continue;
    const size_t count =
        std::min(end, plateau.end) - std::max(begin, plateau.begin);
    levels.emplace_back(plateau.mean_us, count);
    steps += count;
  }
  std::ranges::sort(levels);
  auto level = levels.begin();
  for (size_t below = level->second; 2 * below < steps; below += level->second)
    ++level;
  return level->first;
}

}  // namespace

std::vector<double> LastingLevelsUs(std::span<const SeriesStep> steps,
                                    std::span<const Plateau> plateaus) {
  std::vector<double> levels_us;
  levels_us.reserve(plateaus.size());
  for (const Plateau& plateau : plateaus) levels_us.push_back(plateau.mean_us);
  for (size_t first = 1; first < plateaus.size(); ++first) {
    for (size_t next = first + 1; next < plateaus.size(); ++next) {
      const size_t begin = plateaus[first].begin;
      const size_t end = plateaus[next].begin;
      const size_t reach = kStepsAroundEach * (end - begin);
      if (reach > begin ||
          steps[end].time_us - steps[begin].time_us >= kLongestSpellUs)
        break;
      const double around_us = std::min(
          {MedianLevelUs(plateaus, begin - reach, begin), levels_us[first - 1],
           MedianLevelUs(plateaus, end, end + reach)});
      for (size_t i = first; i < next; ++i)
        levels_us[i] = std::max(levels_us[i], around_us);
    }
  }
  return levels_us;
}

}  // namespace stepscope
