#include "core/record/step_levels.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <utility>
#include <vector>

namespace stepscope {
namespace {

constexpr size_t kMostLevels = 8;
// These two are differences of logarithms. The first is a little below the
// least shift that a query reports by default.
constexpr double kSameLevel = 0.04;
// So that a stall weighs no more than any other unusual step.
constexpr double kMostPull = 0.2;
// A level with so many steps is as sure as any.
constexpr uint64_t kSureSteps = 16;

}  // namespace

double LogOf(int64_t time_ps) {
  return std::log(static_cast<double>(std::max<int64_t>(time_ps, 1)));
}

void StepLevels::Add(TracedStep& step) {
  step.level_steps = 1;
  step.level_ps = step.duration_ps();
  levels_.insert(std::ranges::upper_bound(levels_, step.time_us(), {},
                                          &TracedStep::time_us),
                 &step);
  while (levels_.size() > 1) {
    std::pair<double, size_t> cheapest = {HUGE_VAL, 0};
    for (size_t i = 0; i + 1 < levels_.size(); ++i)
      cheapest = std::min(cheapest, {CostOfMerging(i), i});
    if (cheapest.first >= 0 && levels_.size() <= kMostLevels) break;
    Merge(cheapest.second);
  }
}

double StepLevels::CostOfMerging(size_t index) const {
  const TracedStep& a = *levels_[index];
  const TracedStep& b = *levels_[index + 1];
  const double distance = std::abs(LogOf(a.level_ps) - LogOf(b.level_ps));
  // The last two steps may be the start of a level. An earlier one by itself
  // was a stall, or noise.
  const size_t young = levels_.size() - 2;
  const bool has_stray = (a.level_steps == 1 && index < young) ||
                         (b.level_steps == 1 && index + 1 < young);
  if (distance < kSameLevel || has_stray) return -1 / (1 + distance);
  if (index == young) return HUGE_VAL;
  return std::min(distance, kMostPull) *
         static_cast<double>(
             std::min({a.level_steps, b.level_steps, kSureSteps}));
}

void StepLevels::Merge(size_t index) {
  const auto [lesser, greater] = std::ranges::minmax(
      {levels_[index], levels_[index + 1]}, {}, [](const TracedStep* level) {
        return std::tuple(level->level_steps, -level->level_ps, level);
      });
  const uint64_t steps = lesser->level_steps + greater->level_steps;
  const double pull =
      std::clamp(LogOf(lesser->level_ps) - LogOf(greater->level_ps), -kMostPull,
                 kMostPull);
  const double level = LogOf(greater->level_ps) +
                       pull * static_cast<double>(lesser->level_steps) /
                           static_cast<double>(steps);
  const auto distance = [&](const TracedStep* step) {
    return std::abs(LogOf(step->duration_ps()) - level);
  };
  TracedStep* const chosen =
      std::abs(pull) < kMostPull && distance(lesser) < distance(greater)
          ? lesser
          : greater;
  lesser->level_steps = greater->level_steps = 0;
  chosen->level_steps = steps;
  chosen->level_ps = std::llround(std::exp(level));
  levels_[index] = chosen;
  levels_.erase(std::next(levels_.begin(), static_cast<ptrdiff_t>(index) + 1));
}

}  // namespace stepscope
