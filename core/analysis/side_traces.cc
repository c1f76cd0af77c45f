#include "core/analysis/side_traces.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/analysis/change_points.h"
#include "core/analysis/spread.h"
#include "core/stats/stat.h"

namespace stepscope {
namespace {

using Traces = std::vector<TraceAtHand>;

// For each side.
constexpr size_t kMostTracesOfWorker = 128;

// Those that `stretch` holds, the shortest first. Stalls are left out, but for
// as many as its level counts.
Traces TypicalOf(const Traces& all, const Stretch& stretch) {
  constexpr double kLeastStall = 0.04;
  Traces held;
  for (const TraceAtHand& trace : all) {
    if (stretch.Holds(trace.step)) held.push_back(trace);
  }
  if (held.empty()) return held;
  std::ranges::sort(held, {}, [](const TraceAtHand& trace) {
    return std::pair(trace.step.duration_us, trace.id);
  });
  std::vector<double> durations_us;
  durations_us.reserve(held.size());
  double sum_us = 0;
  for (const TraceAtHand& trace : held)
    sum_us += durations_us.emplace_back(trace.step.duration_us);
  const UsualTimes usual = UsualTimes::Of(durations_us, kLeastStall);
  const double wanted_us = usual.median_us * stretch.mean_over_median;
  size_t begin = 0;
  size_t end = held.size();
  // Over a third are no stalls. Leaving them out would hide the noise.
  while (end - begin > held.size() - held.size() / 3) {
    const auto count = static_cast<double>(end - begin);
    const double excess_us = sum_us / count - wanted_us;
    const double odd_us = durations_us[excess_us > 0 ? end - 1 : begin];
    if (usual.Contains(odd_us) || std::abs((sum_us - odd_us) / (count - 1) -
                                           wanted_us) >= std::abs(excess_us))
      break;
    sum_us -= odd_us;
    if (excess_us > 0) {
      --end;
    } else {
      ++begin;
    }
  }
  return Spread(Traces(held.begin() + begin, held.begin() + end),
                kMostTracesOfWorker);
}

// Each worker's. One that ran only at the edge of a side, as when its successor
// repeats a few steps, does not stand for that side if another can.
std::vector<Sides<Traces>> SidesOf(std::span<const Traces> workers,
                                   const Sides<Stretch>& stretches) {
  std::vector<Sides<Traces>> sides(workers.size());
  for (const size_t side : {0, 1}) {
    const Stretch& stretch = stretches[side];
    const auto is_early = [&](const TraceAtHand& trace) {
      return stretch.IsBeforeMiddle(trace.step);
    };
    std::vector<Traces*> at_edge;
    bool is_spanned = false;
    for (size_t i = 0; i < workers.size(); ++i) {
      sides[i][side] = TypicalOf(workers[i], stretch);
      if (std::ranges::all_of(workers[i], is_early) ||
          std::ranges::none_of(workers[i], is_early)) {
        at_edge.push_back(&sides[i][side]);
      } else {
        is_spanned |= !sides[i][side].empty();
      }
    }
    if (!is_spanned) continue;
    for (Traces* traces : at_edge) traces->clear();
  }
  return sides;
}

Sides<Traces> Pool(std::span<const Sides<Traces>> workers, bool same_mix) {
  Sides<Traces> pooled;
  for (const Sides<Traces>& worker : workers) {
    const size_t most = same_mix ? std::min(worker[0].size(), worker[1].size())
                                 : kMostTracesOfWorker;
    for (const size_t side : {0, 1}) {
      for (const TraceAtHand& trace : Spread(worker[side], most))
        pooled[side].push_back(trace);
    }
  }
  return pooled;
}

// How much of the shift the traces show: 1 for all, 0 for none.
double ShareShown(const Sides<Traces>& traces,
                  const Sides<Stretch>& stretches) {
  Sides<double> mean_us = {};
  for (const size_t side : {0, 1}) {
    for (const TraceAtHand& trace : traces[side])
      mean_us[side] +=
          trace.step.duration_us / static_cast<double>(traces[side].size());
  }
  return (mean_us[1] - mean_us[0]) /
         (stretches[1].level_us - stretches[0].level_us);
}

const Stat& TracedPs(const Aggregate& aggregate) {
  return aggregate.stats.summary().traced_ps.stat();
}

}  // namespace

Sides<std::vector<int64_t>> ChooseSideTraces(std::span<const Traces> workers,
                                             const Sides<Stretch>& stretches) {
  constexpr double kMostMissedShare = 0.5;
  std::vector<Sides<Traces>> sides = SidesOf(workers, stretches);
  const Sides<Traces> everyone = Pool(sides, /*same_mix=*/false);
  const size_t one_sided = std::erase_if(sides, [](const Sides<Traces>& own) {
    return own[0].empty() != own[1].empty();
  });
  // Workers differ, so both sides get the same mix of them, unless it is the
  // change of workers that made the shift.
  const Sides<Traces> same = Pool(sides, /*same_mix=*/sides.size() > 1);
  const auto shows_shift = [&](const Sides<Traces>& traces) {
    return std::abs(ShareShown(traces, stretches) - 1) < kMostMissedShare;
  };
  const bool workers_changed =
      same[0].empty() ||
      (one_sided > 0 && !shows_shift(same) && shows_shift(everyone));
  Sides<std::vector<int64_t>> ids;
  for (const size_t side : {0, 1}) {
    for (const TraceAtHand& trace : (workers_changed ? everyone : same)[side])
      ids[side].push_back(trace.id);
  }
  return ids;
}

Sides<Aggregate> BetterSides(Sides<Aggregate> single, Sides<Aggregate> summed) {
  constexpr double kMostShareOfShift = 0.1;
  constexpr double kMostErrors = 3;
  // Where it can, it takes both sides the same way: the two differ in their mix
  // of workers.
  if (std::ranges::any_of(single, &Stat::empty, TracedPs)) {
    for (size_t side = 0; side < single.size(); ++side) {
      if (TracedPs(summed[side]).empty())
        summed[side] = std::move(single[side]);
    }
    return summed;
  }
  const double shift_ps =
      std::abs(TracedPs(single[1]).mean() - TracedPs(single[0]).mean());
  for (size_t side = 0; side < single.size(); ++side) {
    const Stat& few = TracedPs(single[side]);
    const Stat& many = TracedPs(summed[side]);
    const double error_ps =
        few.stddev() / std::sqrt(static_cast<double>(few.count()));
    if (many.count() <= 2 * few.count() ||
        std::abs(many.mean() - few.mean()) >
            std::max(kMostShareOfShift * shift_ps, kMostErrors * error_ps))
      return single;
  }
  return summed;
}

}  // namespace stepscope
