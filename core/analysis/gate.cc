#include "core/analysis/gate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/student.h"
#include "core/analysis/throughput.h"
#include "core/model/op.h"
#include "core/record/timing.h"
#include "core/views/conversions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// To fail, a change must be almost surely a slowdown, and probably beyond the
// limit. Demanding 95% of the second too would pass one regression in ten that
// is twice the limit: see the evaluation in docs/diagnosis.md.
constexpr double kChanceOfNoSlowdown = 0.005;
constexpr double kChanceOfWithinLimit = 0.2;
constexpr double kChanceOfWrongPass = 0.05;

std::string Describe(double change) {
  return absl::StrCat(FormatFraction(std::abs(change)),
                      change < 0 ? " better" : " worse");
}

// Steps without their slowest fifth.
struct OrdinarySteps {
  Mean mean;
  // Whether a step took over twice as long as any of these.
  bool stalls = false;
};

// The variance is Yuen's: it counts a dropped step as the slowest one kept.
OrdinarySteps Trim(const StepTimes& steps) {
  const Stat& all_ps = steps.time_ps->stat();
  const uint64_t kept = all_ps.count() - all_ps.count() / 5;
  uint64_t left = kept;
  double slowest_us = 0;
  double sum_us = 0;
  double squares = 0;
  double summed_width_us = 0;
  for (const auto& bucket : steps.time_ps->sketch().Buckets()) {
    if (left == 0) break;
    const uint64_t taken = std::min(left, bucket.count);
    left -= taken;
    const auto count = static_cast<double>(taken);
    const double width_us =
        PsToUs(static_cast<double>(bucket.max - bucket.min));
    slowest_us = PsToUs(static_cast<double>(bucket.min)) + width_us / 2;
    sum_us += count * slowest_us;
    squares += count * slowest_us * slowest_us;
    summed_width_us += count * width_us;
  }
  const auto total = static_cast<double>(all_ps.count());
  const auto count = static_cast<double>(kept);
  const double capped_us = (sum_us + (total - count) * slowest_us) / total;
  const double capped_variance = std::max(
      0.0, (squares + (total - count) * slowest_us * slowest_us) / total -
               capped_us * capped_us);
  // Steady steps share a bucket, so its rounding does not average out.
  const double rounding = std::pow(summed_width_us / count, 2) / 12 *
                          static_cast<double>(steps.mean.samples - 1);
  return {.mean = {.value = sum_us / count,
                   .variance =
                       capped_variance * std::pow(total / count, 2) + rounding,
                   .samples = steps.mean.samples},
          .stalls = PsToUs(static_cast<double>(all_ps.max())) > 2 * slowest_us};
}

std::string_view NameOf(v1::GateMeasure measure) {
  return measure == v1::GATE_MEASURE_TIME_PER_TOKEN     ? "Time per token"
         : measure == v1::GATE_MEASURE_TIME_PER_EXAMPLE ? "Time per example"
                                                        : "Step time";
}

// What would bring the bound on the side of `log_change` within the limit.
std::string WhatWouldDecide(double log_change, double margin,
                            uint64_t samples) {
  constexpr double kMostSteps = 1e6;
  const double steps = std::ceil(static_cast<double>(samples) *
                                 std::pow(margin / log_change, 2));
  if (!(steps < kMostSteps)) return "That is too near the limit to decide.";
  return absl::StrCat(
      "About ",
      FormatCount(std::max(static_cast<uint64_t>(steps), 2 * samples)),
      " steps a side would decide it.");
}

// A side's examples or tokens.
struct Load {
  double per_step = 1;  // Of all its workers.
  // The share of step time's variance that the steps' counts do not explain.
  double noise_factor = 1;
};

// Unset unless the steps with counts take the share `least_counted` of the
// time.
std::optional<Load> LoadOf(const StepTimes& side, TallyOf tally_of,
                           double least_counted) {
  if (side.timings == nullptr || side.mean.samples == 0) return std::nullopt;
  const Stat& all_ps = side.timings->timed_ps.stat();
  const Tally tally = tally_of(*side.timings);
  const auto time_ps = static_cast<double>(tally.time_ps);
  const auto own_ps = static_cast<double>(
      all_ps.sum() - side.timings->part_ps(Timing::kShared));
  if (tally.count <= 0 || time_ps <= 0 || time_ps < least_counted * own_ps)
    return std::nullopt;
  const auto count = static_cast<double>(tally.count);
  const auto steps = static_cast<double>(all_ps.count());
  Load load{count * static_cast<double>(all_ps.sum()) / time_ps /
            static_cast<double>(side.mean.samples)};
  // Of step time around the line through its count. Format 1 lacks the squares.
  const double residual =
      static_cast<double>(tally.squares) * kPsPerNs * kPsPerNs -
      time_ps * time_ps / count;
  if (side.timings->has_all_work() && all_ps.variance() > 0) {
    load.noise_factor =
        std::max(0.0, residual) * count / steps / steps / all_ps.variance();
  }
  return load;
}

v1::Gate JudgeBestMeasure(const StepTimes& base, const StepTimes& other,
                          double fail_above, double least_counted) {
  v1::GateMeasure measure = v1::GATE_MEASURE_STEP_TIME;
  Load base_load;
  Load other_load;
  for (const WorkUnit& unit : kWorkUnits) {
    const std::optional<Load> before =
        LoadOf(base, unit.tally_of, least_counted);
    const std::optional<Load> after =
        LoadOf(other, unit.tally_of, least_counted);
    if (!before || !after) continue;
    measure = unit.measure;
    base_load = *before;
    other_load = *after;
    break;
  }
  // Both sides as if their steps had the base's load.
  const auto judge = [&](Mean before, Mean after) {
    const double scale = base_load.per_step / other_load.per_step;
    after.value *= scale;
    after.variance *= scale * scale;
    return JudgeGate(before, after, fail_above, measure);
  };
  const auto with_noise = [](Mean mean, const Load& load) {
    mean.variance *= load.noise_factor;
    return mean;
  };
  v1::Gate gate = judge(with_noise(base.mean, base_load),
                        with_noise(other.mean, other_load));
  if (gate.result() != v1::GATE_RESULT_INCONCLUSIVE || !gate.has_at_most())
    return gate;
  const OrdinarySteps before = Trim(base);
  const OrdinarySteps after = Trim(other);
  if (!before.stalls && !after.stalls) return gate;
  v1::Gate trimmed = judge(before.mean, after.mean);
  if (trimmed.result() != v1::GATE_RESULT_FAILED) {
    absl::StrAppend(gate.mutable_message(),
                    " Fewer will do if what stalls some steps, such as a "
                    "checkpoint, goes into a phase.");
    return gate;
  }
  absl::StrAppend(trimmed.mutable_message(),
                  " That is without each side's slowest fifth of steps, "
                  "because a few stall.");
  return trimmed;
}

}  // namespace

v1::Gate JudgeGate(const Mean& base, const Mean& other, double fail_above,
                   v1::GateMeasure measure) {
  const std::string_view name = NameOf(measure);
  v1::Gate gate;
  gate.set_measure(measure);
  gate.set_fail_above(fail_above);
  gate.set_result(v1::GATE_RESULT_INCONCLUSIVE);
  const std::string limit = absl::StrFormat("%g%%", 100 * fail_above);
  const std::optional<Uncertainty> doubt = Uncertainty::OfLogRatio(base, other);
  if (!doubt || std::min(base.samples, other.samples) < kLeastGateSamples) {
    gate.set_message(absl::StrFormat(
        "There are too few steps to tell whether %s is more than %s worse: %s "
        "in the base and %s compared with it. It takes at least %d steps a "
        "side after the first.",
        absl::AsciiStrToLower(name), limit, FormatCount(base.samples),
        FormatCount(other.samples), kLeastGateSamples));
    return gate;
  }

  const double log_ratio = std::log(other.value / base.value);
  const auto margin = [&](double chance) {
    return doubt->standard_error *
           StudentCritical(chance, doubt->degrees_of_freedom);
  };
  // Near-zero times can make the margin so wide that it would overflow.
  constexpr double kWidestLog = 50;
  gate.set_at_least(std::expm1(log_ratio - margin(kChanceOfWithinLimit)));
  gate.set_at_most(
      std::expm1(std::min(log_ratio + margin(kChanceOfWrongPass), kWidestLog)));
  const std::string measured = Describe(std::expm1(log_ratio));
  if (gate.at_least() > fail_above && log_ratio > margin(kChanceOfNoSlowdown)) {
    gate.set_result(v1::GATE_RESULT_FAILED);
    gate.set_message(
        absl::StrFormat("%s is %s, and credibly at least %s; the limit is %s.",
                        name, measured, Describe(gate.at_least()), limit));
  } else if (gate.at_most() <= fail_above) {
    gate.set_result(v1::GATE_RESULT_PASSED);
    gate.set_message(
        absl::StrFormat("%s is %s, and credibly within the limit of %s.", name,
                        measured, limit));
  } else {
    gate.set_message(absl::StrFormat(
        "%s is %s, and noise leaves it open whether that is beyond the limit "
        "of %s: it could be as much as %s. %s",
        name, measured, limit, Describe(gate.at_most()),
        WhatWouldDecide(log_ratio - std::log1p(fail_above),
                        margin(kChanceOfWrongPass),
                        std::min(base.samples, other.samples))));
  }
  return gate;
}

v1::Gate JudgeSides(const StepTimes& base, const StepTimes& other,
                    double fail_above) {
  // Fewer counts than a verdict needs can still show that the sides' steps do
  // different work. Step time then settles nothing.
  constexpr double kCountedToJudge = 0.9;
  constexpr double kCountedToDoubt = 0.1;
  v1::Gate gate = JudgeBestMeasure(base, other, fail_above, kCountedToJudge);
  if (gate.measure() != v1::GATE_MEASURE_STEP_TIME ||
      gate.result() == v1::GATE_RESULT_INCONCLUSIVE)
    return gate;
  const v1::Gate doubt =
      JudgeBestMeasure(base, other, fail_above, kCountedToDoubt);
  if (doubt.result() != gate.result()) {
    gate.set_result(v1::GATE_RESULT_INCONCLUSIVE);
    absl::StrAppend(gate.mutable_message(),
                    " But only some steps have counts, and those disagree. ",
                    doubt.message(), " Count every step to settle it.");
  }
  return gate;
}

}  // namespace stepscope
