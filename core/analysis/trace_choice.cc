#include "core/analysis/trace_choice.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "core/analysis/change_points.h"

namespace stepscope {
namespace {

using Detail = OfferedTrace::Detail;
using Indexes = std::vector<size_t>;

// A little below what a query reports by default.
constexpr double kMinShift = 0.04;
// Of each of the newest levels, which are those that a query explains unless it
// has a time range. Older ones share a few more, and the oldest count as one.
constexpr size_t kTracesOfLevel = 16;
constexpr size_t kNewestLevels = 4;
constexpr size_t kTracesOfOlderLevels = 48;
constexpr size_t kMostLevels = 16;
constexpr size_t kDurationsOfLevel = 40;
// A level of timed steps may hold too few traces to show as one here. Those
// stand out as a streak.
constexpr size_t kTracesOfStreak = 4;
constexpr size_t kTracesOfAllStreaks = 12;

// About how many steps lie between two.
double StepsBetween(const SeriesStep& a, const SeriesStep& b) {
  const double steps =
      a.number && a.number < b.number
          ? static_cast<double>(*b.number) - static_cast<double>(*a.number)
          : static_cast<double>(b.time_us - a.time_us) /
                std::max(a.duration_us, 1.0);
  return std::max(steps, 1.0);
}

// At most `most` of `indexes`, which is 2 or more: closest together at both
// ends. So a narrow range around a shift has some, and so has each side of a
// shift that did not show here.
Indexes Thin(std::span<const OfferedTrace> traces, Indexes indexes,
             size_t most) {
  constexpr double kEvenGaps = 4;
  if (indexes.size() <= most) return indexes;
  std::vector<double> places = {0};
  double least_gap = HUGE_VAL;
  for (size_t i = 1; i < indexes.size(); ++i) {
    const double gap =
        StepsBetween(traces[indexes[i - 1]].step, traces[indexes[i]].step);
    least_gap = std::min(least_gap, gap);
    places.push_back(places.back() + gap);
  }
  const double length = places.back();
  const double margin = kEvenGaps * least_gap;
  for (double& place : places)
    place = std::log((place + margin) / (length - place + margin));
  while (indexes.size() > most) {
    size_t dropped = 1;
    double least_hole = HUGE_VAL;
    for (size_t i = 1; i + 1 < places.size(); ++i) {
      const double hole = places[i + 1] - places[i - 1];
      if (hole >= least_hole) continue;
      least_hole = hole;
      dropped = i;
    }
    places.erase(places.begin() + dropped);
    indexes.erase(indexes.begin() + dropped);
  }
  return indexes;
}

Indexes WithOps(std::span<const OfferedTrace> traces, size_t begin,
                size_t end) {
  Indexes indexes;
  for (size_t i = begin; i < end; ++i) {
    if (traces[i].detail == Detail::kOps) indexes.push_back(i);
  }
  return indexes;
}

// The traces of the newest streaks, those of a single trace last.
Indexes OfStreaks(std::span<const OfferedTrace> traces,
                  std::span<const double> durations_us,
                  std::span<const Plateau> levels) {
  std::vector<Indexes> streaks;
  for (const Plateau& level : levels) {
    const UsualTimes usual = UsualTimes::Of(
        durations_us.subspan(level.begin, level.end - level.begin), kMinShift);
    for (size_t begin = level.begin, end = begin; end < level.end;
         begin = ++end) {
      while (end < level.end && !usual.Contains(durations_us[end])) ++end;
      Indexes streak = WithOps(traces, begin, end);
      if (!streak.empty()) streaks.push_back(std::move(streak));
    }
  }
  std::ranges::sort(streaks, std::greater(), [](const Indexes& streak) {
    return std::pair(streak.size() > 1, streak.front());
  });
  Indexes chosen;
  for (const Indexes& streak : streaks) {
    const Indexes few = Thin(traces, streak, kTracesOfStreak);
    // One by itself is most likely a stall.
    if (chosen.size() + few.size() >
        (few.size() > 1 ? kTracesOfAllStreaks : kTracesOfStreak))
      break;
    chosen.insert(chosen.end(), few.begin(), few.end());
  }
  return chosen;
}

}  // namespace

void ChooseTraces(std::span<OfferedTrace> traces) {
  if (traces.size() <= kTracesOfLevel) return;
  std::vector<double> durations_us;
  durations_us.reserve(traces.size());
  for (const OfferedTrace& trace : traces)
    durations_us.push_back(trace.step.duration_us);
  std::vector<Plateau> levels = FindPlateaus(durations_us, kMinShift);
  if (levels.size() > kMostLevels) {
    levels.erase(levels.begin(), levels.end() - kMostLevels);
    levels.front().begin = 0;
  }

  std::vector<Detail> details(traces.size(), Detail::kNothing);
  const auto keep = [&](const Indexes& indexes, Detail detail) {
    for (const size_t i : indexes) details[i] = std::max(details[i], detail);
  };
  const size_t older = levels.size() - std::min(levels.size(), kNewestLevels);
  for (size_t i = 0; i < levels.size(); ++i) {
    const Plateau& level = levels[i];
    Indexes all(level.end - level.begin);
    std::iota(all.begin(), all.end(), level.begin);
    keep(Thin(traces, std::move(all), kDurationsOfLevel), Detail::kDuration);
    const size_t most =
        i < older ? std::min(kTracesOfLevel, kTracesOfOlderLevels / older)
                  : kTracesOfLevel;
    keep(Thin(traces, WithOps(traces, level.begin, level.end), most),
         Detail::kOps);
  }
  keep(OfStreaks(traces, durations_us, levels), Detail::kOps);
  for (size_t i = 0; i < traces.size(); ++i) {
    // The newest may be the start of a level.
    const bool is_new = i + kLeastLevelSteps >= traces.size();
    traces[i].detail =
        std::max(details[i], is_new ? Detail::kDuration : Detail::kNothing);
  }
}

}  // namespace stepscope
