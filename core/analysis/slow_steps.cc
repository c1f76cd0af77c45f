#include "core/analysis/slow_steps.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/analysis/throughput.h"
#include "core/stats/distribution.h"
#include "core/stats/quantile_sketch.h"

namespace stepscope {
namespace {

// A scheduler can hold any step up for about this long.
constexpr double kLeastExcessPs = 5e9;
// Steps that are this many times quicker than the typical stall have another
// cause, and would blur its count and period.
constexpr double kOtherCauseFactor = 4;

using Bucket = QuantileSketch::Bucket;

double Middle(const Bucket& bucket) {
  return (static_cast<double>(bucket.min) + static_cast<double>(bucket.max)) /
         2;
}

// Steps that are held against each other.
struct Kind {
  bool IsSlow(double work_ps) const { return work_ps >= slow_from_ps; }

  std::vector<Bucket> buckets;
  double median_ps = 0;
  double slow_from_ps = 0;
};

Kind KindOf(const Distribution& work_ps, Slowness slowness) {
  if (work_ps.stat().empty()) return {};
  const double median_ps = work_ps.percentiles().p50;
  const double usual_ps = std::max(median_ps, slowness.level_ps);
  return {work_ps.sketch().Buckets(), median_ps,
          std::max(slowness.factor * usual_ps, usual_ps + kLeastExcessPs)};
}

void Remove(int64_t work_ps, Kind& kind) {
  const auto bucket =
      std::ranges::lower_bound(kind.buckets, work_ps, {}, &Bucket::max);
  if (bucket != kind.buckets.end() && bucket->count > 0) --bucket->count;
}

void KeepLeadingCause(Kind& kind) {
  const auto slow_ps = [&](const Bucket& bucket) {
    return kind.IsSlow(Middle(bucket))
               ? Middle(bucket) * static_cast<double>(bucket.count)
               : 0;
  };
  double left_ps = 0;
  for (const Bucket& bucket : kind.buckets) left_ps += slow_ps(bucket) / 2;
  if (left_ps <= 0) return;
  for (const Bucket& bucket : kind.buckets) {
    left_ps -= slow_ps(bucket);
    if (left_ps > 0) continue;
    kind.slow_from_ps =
        std::max(kind.slow_from_ps, Middle(bucket) / kOtherCauseFactor);
    return;
  }
}

// `steps` may be a few of many, so their distances are multiples of the period.
std::optional<int64_t> PeriodOf(std::span<const Timing* const> steps,
                                double mean_distance) {
  constexpr double kLeastFitting = 0.75;
  constexpr double kMostError = 0.35;
  std::vector<double> numbers;
  for (const Timing* step : steps) {
    if (step->number) numbers.push_back(static_cast<double>(*step->number));
  }
  std::ranges::sort(numbers);
  std::vector<double> distances;
  for (size_t i = 1; i < numbers.size(); ++i) {
    if (numbers[i] > numbers[i - 1])
      distances.push_back(numbers[i] - numbers[i - 1]);
  }
  if (distances.size() < 2) return std::nullopt;
  for (const double distance : distances) {
    const double period =
        distance / std::max(1.0, std::round(distance / mean_distance));
    const auto fitting = std::ranges::count_if(
        distances, [&](double other) { return std::fmod(other, period) == 0; });
    if (period >= 2 && period == std::round(period) &&
        std::abs(period / mean_distance - 1) <= kMostError &&
        static_cast<double>(fitting) >=
            kLeastFitting * static_cast<double>(distances.size()))
      return static_cast<int64_t>(period);
  }
  return std::nullopt;
}

// Whether `steps` are slow for having more examples or tokens than others.
bool HaveMoreWork(std::span<const Timing* const> steps,
                  const StepSummary& all) {
  const WorkUnit* unit = std::ranges::find_if(
      kWorkUnits,
      [&](const WorkUnit& each) { return each.tally_of(all).count > 0; });
  if (steps.empty() || unit == std::end(kWorkUnits)) return false;
  const Tally tally = unit->tally_of(all);
  double count = 0;
  double work_ps = 0;
  for (const Timing* step : steps) {
    count += static_cast<double>((step->*unit->count).value_or(0));
    work_ps += static_cast<double>(step->work_ps());
  }
  const double scale = static_cast<double>(all.timed_steps()) /
                       static_cast<double>(steps.size());
  const double larger = scale * count / static_cast<double>(tally.count);
  const double slower =
      scale * work_ps / static_cast<double>(all.timed_ps.stat().sum());
  // Attention takes more than its share for longer sequences.
  constexpr double kLeastLarger = 1.25;
  return larger >= kLeastLarger && larger * larger >= slower;
}

void AddParts(const Timing& timing, std::array<double, Timing::kParts>& sums) {
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] += static_cast<double>(timing.parts_ps[i]);
}

}  // namespace

SlowSteps FindSlowSteps(const StepSummary& steps,
                        std::span<const SingleStep> slowest,
                        Slowness slowness) {
  const bool by_work = steps.has_all_work();
  std::array<Kind, 2> kinds = {
      KindOf(by_work ? steps.work_ps[0] : steps.timed_ps, slowness),
      by_work ? KindOf(steps.work_ps[1], slowness) : Kind()};
  const auto kind_of = [&](const Timing& timing) -> Kind& {
    return kinds[by_work && timing.ran_optimizer ? 1 : 0];
  };
  const auto excess_of = [&](const Timing& timing) {
    return static_cast<double>(timing.work_ps()) - kind_of(timing).median_ps;
  };
  SlowSteps slow{.all_ps = static_cast<double>(steps.timed_ps.stat().sum()),
                 .all_steps = static_cast<double>(steps.timed_steps())};
  for (const auto& [timing, is_early] : slowest) {
    if (!is_early) continue;
    Remove(timing.work_ps(), kind_of(timing));
    slow.all_ps -= std::max(0.0, excess_of(timing));
    AddParts(timing, slow.early_parts_ps);
  }
  for (Kind& kind : kinds) {
    if (!slowest.empty()) KeepLeadingCause(kind);
    for (const Bucket& bucket : kind.buckets) {
      if (!kind.IsSlow(Middle(bucket))) continue;
      const auto count = static_cast<double>(bucket.count);
      slow.count += count;
      slow.time_ps += count * Middle(bucket);
      slow.excess_ps += count * (Middle(bucket) - kind.median_ps);
    }
  }
  if (slow.count == 0) return slow;
  // A bucket's middle may lie above its steps.
  slow.all_ps = std::max(slow.all_ps, slow.time_ps);

  std::vector<const Timing*> sampled;
  for (const auto& [timing, is_early] : slowest) {
    if (is_early ||
        !kind_of(timing).IsSlow(static_cast<double>(timing.work_ps())))
      continue;
    sampled.push_back(&timing);
    slow.sampled_excess_ps += excess_of(timing);
    AddParts(timing, slow.sampled_parts_ps);
  }
  if (HaveMoreWork(sampled, steps)) {
    return {.all_ps = slow.all_ps,
            .all_steps = slow.all_steps,
            .early_parts_ps = slow.early_parts_ps};
  }
  slow.period = PeriodOf(sampled, slow.all_steps / slow.count);
  slow.location = LeadingLocation(sampled, excess_of);
  return slow;
}

std::string LeadingLocation(std::span<const Timing* const> steps,
                            absl::FunctionRef<double(const Timing&)> weight) {
  constexpr double kLeastShare = 0.3;
  using Weights = std::map<std::string_view, double>;
  const auto heaviest = [](const Weights& weights) {
    return *std::ranges::max_element(weights, {}, &Weights::value_type::second);
  };
  Weights functions;
  std::map<std::string_view, Weights> lines;  // By function.
  double all = 0;
  for (const Timing* step : steps) {
    const std::string_view location = step->label;
    if (location.empty()) continue;
    const std::string_view function = location.substr(0, location.rfind(':'));
    const double own = weight(*step);
    functions[function] += own;
    lines[function][location] += own;
    all += own;
  }
  if (functions.empty()) return "";
  const auto [function, most] = heaviest(functions);
  if (most < kLeastShare * all) return "";
  return std::string(heaviest(lines[function]).first);
}

std::string FormatLocation(std::string_view location) {
  const size_t end = std::min(location.find(" ("), location.size());
  return absl::StrCat("`", location.substr(0, end), "`", location.substr(end));
}

}  // namespace stepscope
