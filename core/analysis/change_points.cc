#include "core/analysis/change_points.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <functional>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/analysis/median.h"
#include "core/analysis/student.h"

namespace stepscope {
namespace {

// That a level stretch is cut.
constexpr double kChanceOfFalseAlarm = 0.005;
// The same for a cut's second test, by ranks, which has less power.
constexpr double kChanceOfFalseRanks = 0.02;
// Neighbouring cuts are nearly the same test, so this many count as one.
constexpr double kCutsPerTest = 4;
// Bounds the work, and the plateaus at 2^6.
constexpr int kMostDepth = 6;
// A step is pulled to within so many deviations of its neighbours' median.
constexpr size_t kNeighbours = 4;
constexpr double kMostDeviations = 3;
constexpr double kNormalMedianDeviation = 0.6745;
// Times below this are taken as this, since 0 has no logarithm.
constexpr double kLeastTimeUs = 1e-3;
constexpr double kLeastVariance = 1e-12;
// Bounds the work of setting aside brief excursions at a stretch's ends.
constexpr int kMostExcursions = 4;
// Slow steps recur if they change so many blocks of steps in a row.
constexpr size_t kLeastLevelBlocks = kNeighbours + 1;
// For each size of block. Low, as it adds to kChanceOfFalseAlarm.
constexpr double kChanceOfFalseRecurrence = 1e-4;
// So many slow steps of a plateau are too few to recur.
constexpr size_t kMostStalls = 3;

double Mean(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) /
         static_cast<double>(values.size());
}

double SquaredDeviations(std::span<const double> values) {
  const double mean = Mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares;
}

double Log(double duration_us) {
  return std::log(std::max(duration_us, kLeastTimeUs));
}

// Student's t of a cut that explains so much of the squared deviations.
double Score(double explained, std::span<const double> values) {
  const double variance = (SquaredDeviations(values) - explained) /
                          static_cast<double>(values.size() - 2);
  return std::sqrt(explained / std::max(variance, kLeastVariance));
}

// That the best cut of `values` level values scores this `t`.
double ChanceOf(double t, size_t values) {
  const auto count = static_cast<double>(values);
  return 2 * StudentTail(t, count - 2) * count / kCutsPerTest;
}

// Logarithms, in which a checkpoint or a stall no longer stands out.
std::vector<double> TamedLogs(std::span<const double> durations_us) {
  std::vector<double> logs;
  std::vector<double> jumps;
  for (const double duration_us : durations_us) {
    const double log = Log(duration_us);
    if (!logs.empty()) jumps.push_back(std::abs(log - logs.back()));
    logs.push_back(log);
  }
  const double reach = kMostDeviations * Median(std::move(jumps)) /
                       kNormalMedianDeviation / std::numbers::sqrt2;
  std::vector<double> tamed(logs.size());
  std::array<double, 2 * kNeighbours + 1> window{};
  for (size_t i = 0; i < logs.size(); ++i) {
    const size_t first =
        std::min(i - std::min(i, kNeighbours), logs.size() - window.size());
    std::copy_n(&logs[first], window.size(), window.begin());
    std::ranges::nth_element(window, window.begin() + kNeighbours);
    const double middle = window[kNeighbours];
    tamed[i] = std::clamp(logs[i], middle - reach, middle + reach);
  }
  return tamed;
}

// Where two levels fit `values` best, if they fit credibly better than one.
std::optional<size_t> BestCut(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  const double mean = Mean(values);
  double sum = 0;
  double most_explained = 0;
  size_t cut = 0;
  for (size_t end = 1; end < values.size(); ++end) {
    sum += values[end - 1] - mean;
    const auto before = static_cast<double>(end);
    const double explained = sum * sum * count / (before * (count - before));
    if (explained > most_explained) {
      most_explained = explained;
      cut = end;
    }
  }
  if (ChanceOf(Score(most_explained, values), values.size()) >
      kChanceOfFalseAlarm)
    return std::nullopt;
  return cut;
}

struct Fit {
  size_t begin = 0;
  size_t end = 0;
  std::optional<size_t> cut;
};

// The best cut that leaves `least` values on each side. One nearer an end marks
// an excursion, too brief for a level. That is left out of the fit, lest it be
// taken for a longer and smaller shift, or hide a real one.
Fit FitLevels(std::span<const double> values, size_t begin, size_t end,
              size_t least = kLeastLevelSteps) {
  for (int i = 0; i < kMostExcursions && end - begin > least; ++i) {
    const auto cut = BestCut(values.subspan(begin, end - begin));
    if (!cut) break;
    const bool has_before = *cut >= least;
    const bool has_after = end - begin - *cut >= least;
    if (has_before && has_after) return {begin, end, begin + *cut};
    if (has_before) {
      end = begin + *cut;
    } else if (has_after) {
      begin += *cut;
    } else {
      break;
    }
  }
  return {begin, end, std::nullopt};
}

// Appends, in order, the cuts between `begin` and `end`.
void Split(std::span<const double> values, size_t begin, size_t end, int depth,
           std::vector<size_t>& bounds) {
  if (depth == kMostDepth) return;
  const std::optional<size_t> cut = FitLevels(values, begin, end).cut;
  if (!cut) return;
  Split(values, begin, *cut, depth + 1, bounds);
  bounds.push_back(*cut);
  Split(values, *cut, end, depth + 1, bounds);
}

// Whether the steps before `cut` tend to be faster, or slower, than the rest.
// Taming makes a level of any spell in which slow steps happen to outnumber the
// others. Their ranks show such a spell for the chance that it is.
bool RanksDiffer(std::span<const double> durations_us, size_t cut) {
  std::vector<double> sorted(durations_us.begin(), durations_us.end());
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  ranks.reserve(sorted.size());
  for (const double duration_us : durations_us) {
    const auto ties = std::ranges::equal_range(sorted, duration_us);
    ranks.push_back(static_cast<double>(ties.begin() - sorted.begin()) +
                    static_cast<double>(ties.size()) / 2);
  }
  const auto count = static_cast<double>(ranks.size());
  const auto before = static_cast<double>(cut);
  const double apart = Mean(std::span(ranks).first(cut)) - Mean(ranks);
  const double explained = apart * apart * before * count / (count - before);
  return ChanceOf(Score(explained, ranks), ranks.size()) <= kChanceOfFalseRanks;
}

// A cut was placed while other shifts still lay on either side of it. Places
// each again between its neighbours, and drops those that no longer hold.
void Settle(std::span<const double> durations_us, std::span<const double> tamed,
            std::vector<size_t>& bounds) {
  for (size_t i = 1; i + 1 < bounds.size();) {
    const Fit fit = FitLevels(tamed, bounds[i - 1], bounds[i + 1]);
    if (fit.cut &&
        RanksDiffer(durations_us.subspan(fit.begin, fit.end - fit.begin),
                    *fit.cut - fit.begin)) {
      bounds[i++] = *fit.cut;
    } else {
      bounds.erase(bounds.begin() + i);
    }
  }
}

double TrimmedMean(std::vector<double> values) {
  // Rounded up, or a short level would keep a stall that its neighbours lose.
  const auto count = std::ssize(values);
  const auto trimmed = std::min((count + 9) / 10, (count - 1) / 2);
  const auto first = values.begin() + trimmed;
  const auto last = values.end() - trimmed;
  std::nth_element(values.begin(), first, values.end());
  std::nth_element(first, last, values.end());
  return Mean({first, last});
}

// The few greatest of `values`, which are more, count as the next greatest.
double MeanWithoutStalls(std::vector<double> values) {
  std::ranges::nth_element(values, values.begin() + kMostStalls,
                           std::greater());
  std::fill_n(values.begin(), kMostStalls, values[kMostStalls]);
  return Mean(values);
}

// The plateaus between `bounds`. Joins the closest neighbours until all differ
// by `min_shift`.
std::vector<Plateau> Measure(std::span<const double> durations_us,
                             std::span<const double> tamed,
                             std::span<const size_t> bounds, double min_shift,
                             double (*mean)(std::vector<double>)) {
  const auto measure = [&](size_t begin, size_t end) {
    const Fit fit = FitLevels(tamed, begin, end);
    const double mean_us = mean(std::vector<double>(
        durations_us.begin() + fit.begin, durations_us.begin() + fit.end));
    return Plateau{begin, end, std::max(mean_us, kLeastTimeUs)};
  };
  std::vector<Plateau> plateaus;
  for (size_t i = 1; i < bounds.size(); ++i)
    plateaus.push_back(measure(bounds[i - 1], bounds[i]));
  while (plateaus.size() > 1) {
    std::vector<double> shifts;
    for (size_t i = 1; i < plateaus.size(); ++i) {
      const auto [low_us, high_us] =
          std::minmax(plateaus[i - 1].mean_us, plateaus[i].mean_us);
      shifts.push_back(high_us / low_us - 1);
    }
    const size_t i = std::ranges::min_element(shifts) - shifts.begin();
    if (shifts[i] >= min_shift) break;
    plateaus[i] = measure(plateaus[i].begin, plateaus[i + 1].end);
    plateaus.erase(plateaus.begin() + i + 1);
  }
  return plateaus;
}

// Student's t or Welch's, whichever is less: neither a stall on the shorter
// side nor a chance lack of them there may pass for a change.
double CautiousScore(std::span<const double> a, std::span<const double> b) {
  const auto a_count = static_cast<double>(a.size());
  const auto b_count = static_cast<double>(b.size());
  const double a_squares = SquaredDeviations(a);
  const double b_squares = SquaredDeviations(b);
  const double pooled = (a_squares + b_squares) / (a_count + b_count - 2) *
                        (1 / a_count + 1 / b_count);
  const double apart =
      a_squares / (a_count - 1) / a_count + b_squares / (b_count - 1) / b_count;
  return std::abs(Mean(a) - Mean(b)) /
         std::sqrt(std::max({pooled, apart, kLeastVariance}));
}

// A change in how slow or how frequent the slow steps are.
struct Recurrence {
  size_t cut = 0;
  size_t doubt_steps = 0;  // How far from `cut` it may lie.
  double score = 0;
};

// Looks at the means of blocks of `block` steps, in which every step counts.
std::optional<Recurrence> CutBlocks(std::span<const double> values,
                                    size_t block, double min_shift) {
  const size_t skipped = values.size() % block;
  std::vector<double> means;
  std::vector<double> logs;
  for (size_t i = skipped; i < values.size(); i += block) {
    means.push_back(Mean(values.subspan(i, block)));
    logs.push_back(Log(means.back()));
  }
  const Fit fit =
      FitLevels(TamedLogs(means), 0, means.size(), kLeastLevelBlocks);
  if (!fit.cut) return std::nullopt;
  const auto before = std::span(logs).subspan(fit.begin, *fit.cut - fit.begin);
  const auto after = std::span(logs).subspan(*fit.cut, fit.end - *fit.cut);
  const double score = CautiousScore(before, after);
  const double change = Mean(after) - Mean(before);
  if (ChanceOf(score, fit.end - fit.begin) > kChanceOfFalseRecurrence ||
      std::abs(change) < std::log1p(min_shift))
    return std::nullopt;

  // To the step: where the running sum about the levels' midpoint turns.
  const double middle = (std::exp(Mean(before)) + std::exp(Mean(after))) / 2;
  const size_t rough = skipped + *fit.cut * block;
  const size_t doubt = 2 * block;
  Recurrence found = {rough - doubt, doubt, score};
  double sum = 0;
  double least = 0;
  for (size_t i = rough - doubt; i < rough + doubt; ++i) {
    sum += change > 0 ? values[i] - middle : middle - values[i];
    if (sum < least) {
      least = sum;
      found.cut = i + 1;
    }
  }
  return found;
}

// Adds cuts to the sorted `bounds`, except where one is already. False if it
// found none, new or not.
bool SplitRecurring(std::span<const double> values, size_t begin, size_t end,
                    int depth, double min_shift, std::vector<size_t>& bounds) {
  if (depth == kMostDepth) return false;
  std::optional<Recurrence> best;
  // The steps' period is unknown, and a block must span it.
  for (size_t block = kLeastLevelSteps;
       2 * kLeastLevelBlocks * block <= end - begin; block *= 2) {
    const auto found =
        CutBlocks(values.subspan(begin, end - begin), block, min_shift);
    if (found && (!best || found->score > best->score)) best = found;
  }
  if (!best) return false;
  const size_t cut = begin + best->cut;
  const auto next = std::ranges::lower_bound(bounds, cut);
  if (std::min(*next - cut, cut - *(next - 1)) >= best->doubt_steps)
    bounds.insert(next, cut);
  SplitRecurring(values, begin, cut, depth + 1, min_shift, bounds);
  SplitRecurring(values, cut, end, depth + 1, min_shift, bounds);
  return true;
}

}  // namespace

UsualTimes UsualTimes::Of(std::span<const double> durations_us,
                          double least_reach) {
  std::vector<double> values(durations_us.begin(), durations_us.end());
  const double median_us = Median(values);
  for (double& value : values) value = std::abs(value - median_us);
  const double deviation_us =
      Median(std::move(values)) / kNormalMedianDeviation;
  return {median_us,
          std::max(kMostDeviations * deviation_us, least_reach * median_us)};
}

std::vector<Plateau> FindPlateaus(std::span<const double> durations_us,
                                  double min_shift) {
  const size_t count = durations_us.size();
  if (count < 2 * kLeastLevelSteps) {
    const double mean_us = TrimmedMean(
        std::vector<double>(durations_us.begin(), durations_us.end()));
    return {{0, count, std::max(mean_us, kLeastTimeUs)}};
  }
  const std::vector<double> tamed = TamedLogs(durations_us);
  std::vector<size_t> bounds = {0};
  Split(tamed, 0, count, 0, bounds);
  bounds.push_back(count);
  Settle(durations_us, tamed, bounds);
  std::vector<Plateau> plateaus =
      Measure(durations_us, tamed, bounds, min_shift, TrimmedMean);

  // Taming and trimming also hide slow steps that recur, so look again at what
  // the plateaus leave unexplained.
  std::vector<double> ratios;
  ratios.reserve(count);
  bounds = {0};
  for (const Plateau& plateau : plateaus) {
    bounds.push_back(plateau.end);
    for (size_t i = plateau.begin; i < plateau.end; ++i)
      ratios.push_back(durations_us[i] / plateau.mean_us);
  }
  if (!SplitRecurring(ratios, 0, count, 0, min_shift, bounds)) return plateaus;
  return Measure(durations_us, tamed, bounds, min_shift, MeanWithoutStalls);
}

}  // namespace stepscope
