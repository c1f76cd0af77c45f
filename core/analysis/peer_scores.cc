#include "core/analysis/peer_scores.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

#include "core/analysis/median.h"
#include "core/analysis/usual_noise.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

// One worker's stall must not make everyone's steps look noisy.
constexpr double kMostTimesMedianVariance = 10;
// Keeps a score finite where steps do not vary at all.
constexpr double kLeastError = 1e-6;

Noise NoiseOf(const Stat& time_ps) {
  const auto steps = static_cast<double>(time_ps.count());
  const double mean_ps = time_ps.mean();
  if (steps < 2 || mean_ps <= 0) return {};
  return {time_ps.variance() / mean_ps / mean_ps * steps / (steps - 1),
          steps - 1};
}

Noise Pool(std::span<const WorkerSteps> workers,
           std::span<const size_t> group) {
  std::vector<Noise> noises;
  std::vector<double> variances;
  for (const size_t worker : group) {
    const Noise noise = NoiseOf(workers[worker].time_ps());
    if (noise.degrees == 0) continue;
    noises.push_back(noise);
    variances.push_back(noise.variance);
  }
  if (noises.empty()) return {};
  const double most = kMostTimesMedianVariance * Median(std::move(variances));
  Noise pooled;
  for (const Noise noise : noises)
    pooled = pooled.Plus({std::min(noise.variance, most), noise.degrees});
  return pooled;
}

// Of all but the one at `left_out`.
double MedianOfOthersUs(std::span<const PeerScore> sorted, size_t left_out) {
  const auto other_us = [&](size_t i) {
    return sorted[i < left_out ? i : i + 1].time_us;
  };
  const size_t others = sorted.size() - 1;
  return (other_us((others - 1) / 2) + other_us(others / 2)) / 2;
}

}  // namespace

std::vector<PeerScore> ScorePeers(std::span<const WorkerSteps> workers,
                                  std::span<const size_t> group,
                                  double lasting_spread) {
  std::vector<PeerScore> scores;
  double summed_inverse_steps = 0;
  for (const size_t worker : group) {
    const Stat& time_ps = workers[worker].time_ps();
    scores.push_back({.worker = worker, .time_us = PsToUs(time_ps.mean())});
    summed_inverse_steps += 1 / static_cast<double>(time_ps.count());
  }
  std::ranges::sort(scores, {}, [](const PeerScore& score) {
    return std::pair(score.time_us, score.worker);
  });
  if (scores.size() < 2) return scores;

  const NoiseEvidence noise = {
      .traced = Pool(workers, group),
      .timed_variance =
          TimedVariance(workers[scores[scores.size() / 2].worker].summary)};
  const auto others = static_cast<double>(scores.size() - 1);
  // A median of three or more varies more than their mean.
  const double median_weight = (others > 2 ? std::numbers::pi / 2 : 1) / others;
  const double lasting_variance = lasting_spread * lasting_spread;
  for (size_t i = 0; i < scores.size(); ++i) {
    PeerScore& score = scores[i];
    const double peer_us = MedianOfOthersUs(scores, i);
    if (peer_us <= 0) continue;
    score.peer_time_us = peer_us;
    const Stat& time_ps = workers[score.worker].time_ps();
    const Noise own = NoiseOf(time_ps);
    if (own.degrees == 0) continue;

    const double inverse_steps = 1 / static_cast<double>(time_ps.count());
    const double peer_inverse_steps =
        (summed_inverse_steps - inverse_steps) / others;
    const double log_ratio = std::log(score.time_us / peer_us);
    const Significance significance = Weigh(noise, [&](double variance) {
      // A mean that rests on one stall has a variance to match. It is halved,
      // so that chance alone seldom takes it above the group's.
      const double own_variance =
          std::max(variance, own.variance / 2) * inverse_steps;
      const double peer_variance = variance * peer_inverse_steps;
      const double error =
          std::sqrt(own_variance + lasting_variance +
                    median_weight * (peer_variance + lasting_variance));
      return log_ratio / std::max(error, kLeastError);
    });
    score.score = significance.score;
    score.chance = significance.chance;
  }
  return scores;
}

}  // namespace stepscope
