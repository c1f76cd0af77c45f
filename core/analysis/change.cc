#include "core/analysis/change.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "core/analysis/student.h"
#include "core/model/op.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

// Of a figure that is rounded to whole units. Without it, two steps that took
// 1 us against two that took 2 us would be a certain change.
constexpr double kRoundingVariance = 1.0 / 12;

std::optional<Uncertainty> Combine(const Mean& base, double base_scale,
                                   const Mean& other, double other_scale) {
  if (base.samples < 2 || other.samples < 2) return std::nullopt;
  const double a = base.SquaredError() * base_scale * base_scale;
  const double b = other.SquaredError() * other_scale * other_scale;
  return Uncertainty{
      .standard_error = std::sqrt(a + b),
      .degrees_of_freedom = (a + b) * (a + b) /
                            (a * a / static_cast<double>(base.samples - 1) +
                             b * b / static_cast<double>(other.samples - 1))};
}

const Stat& TracedPs(const StepSummary& steps) {
  return steps.traced_ps.stat();
}

// The share of a figure's variance in `all` that remains within single workers.
double ShareWithinWorkers(const Evidence& side, const StepSummary& all,
                          Mean::Figure figure, uint64_t samples) {
  double squares = 0;
  double degrees_of_freedom = 0;
  for (const WorkerSteps& worker : side.workers) {
    const Stat& stat = figure(worker.summary);
    if (stat.empty()) continue;
    squares += stat.variance() * static_cast<double>(stat.count());
    degrees_of_freedom += static_cast<double>(stat.count() - 1);
  }
  const auto count = static_cast<double>(samples);
  const double total = figure(all).variance();
  // Its workers may be unknown, or have too few steps each to go by.
  if (samples < 2 || degrees_of_freedom < count - 1 || total <= 0) return 1;
  return std::min(1.0,
                  squares / degrees_of_freedom * (count - 1) / count / total);
}

}  // namespace

Mean Mean::OfTime(const Stat& time_ps, uint64_t samples) {
  return {PsToUs(time_ps.mean()), PsToUs(PsToUs(time_ps.variance())),
          std::min(samples, time_ps.count())};
}

Mean Mean::OfBytes(const Stat& bytes, uint64_t samples) {
  return {bytes.mean(), bytes.variance(), std::min(samples, bytes.count())};
}

Mean Mean::OfTime(const Evidence& side, Figure time_ps, uint64_t samples) {
  Mean mean = OfTime(time_ps(side.summary()), samples);
  mean.variance *=
      ShareWithinWorkers(side, side.summary(), time_ps, mean.samples);
  return mean;
}

Mean Mean::OfTracedSteps(const Evidence& side) {
  return OfTime(side, TracedPs, side.traced_samples);
}

Mean Mean::OfOpSteps(const Evidence& side) {
  Mean mean = OfTime(TracedPs(side.op_summary()), side.op_samples());
  mean.variance *=
      ShareWithinWorkers(side, side.op_summary(), TracedPs, mean.samples);
  return mean;
}

Mean Mean::OfTimings(const Evidence& side) {
  return OfTime(
      side,
      [](const StepSummary& steps) -> auto& { return steps.timed_ps.stat(); },
      side.timed_samples);
}

double Mean::SquaredError() const {
  return (variance + kRoundingVariance) / static_cast<double>(samples - 1);
}

std::optional<Uncertainty> Uncertainty::OfDifference(const Mean& base,
                                                     const Mean& other) {
  return Combine(base, 1, other, 1);
}

std::optional<Uncertainty> Uncertainty::OfLogRatio(const Mean& base,
                                                   const Mean& other) {
  if (base.value <= 0 || other.value <= 0) return std::nullopt;
  return Combine(base, 1 / base.value, other, 1 / other.value);
}

v1::TimeChange TimeChangeOf(const Mean& base, const Mean& other) {
  const double change = other.value - base.value;
  v1::TimeChange result;
  result.set_base_us(base.value);
  result.set_new_us(other.value);
  result.set_change_us(change);
  if (base.value > 0) result.set_relative_change(change / base.value);
  const std::optional<Uncertainty> doubt =
      Uncertainty::OfDifference(base, other);
  if (!doubt) return result;
  const double margin =
      doubt->standard_error * StudentCritical95(doubt->degrees_of_freedom);
  result.set_change_low_us(change - margin);
  result.set_change_high_us(change + margin);
  result.set_verdict(std::abs(change) <= margin ? v1::VERDICT_WITHIN_NOISE
                     : change > 0               ? v1::VERDICT_INCREASED
                                                : v1::VERDICT_DECREASED);
  return result;
}

v1::BreakdownChange BreakdownChangeOf(const Evidence& base,
                                      const Evidence& other) {
  const auto change = [&](Mean::Figure time_ps) {
    return TimeChangeOf(Mean::OfTime(base, time_ps, base.traced_samples),
                        Mean::OfTime(other, time_ps, other.traced_samples));
  };
  const auto busy = [&](OpKind kind) {
    const auto index = static_cast<size_t>(kind);
    return change([&](const StepSummary& steps) -> auto& {
      return steps.busy_ps[index];
    });
  };
  v1::BreakdownChange result;
  *result.mutable_compute() = busy(OpKind::kCompute);
  *result.mutable_communication() = busy(OpKind::kCommunication);
  *result.mutable_copy() = busy(OpKind::kCopy);
  const auto timed_input = [](const Evidence& side) {
    return Mean::OfTime(
        side,
        [](const StepSummary& steps) -> auto& { return steps.timed_input_ps; },
        side.timed_samples);
  };
  *result.mutable_input() =
      base.summary().times_input() && other.summary().times_input() &&
              std::min(base.timed_samples, other.timed_samples) > 0
          ? TimeChangeOf(timed_input(base), timed_input(other))
          : busy(OpKind::kInput);
  *result.mutable_idle() =
      change([](const StepSummary& steps) -> auto& { return steps.idle_ps; });
  // Its spread is not kept, so it gets no verdict.
  const double base_us = ToBreakdown(base.summary()).unknown_us();
  const double new_us = ToBreakdown(other.summary()).unknown_us();
  if (base_us > 0 || new_us > 0) {
    v1::TimeChange& unknown = *result.mutable_unknown();
    unknown.set_base_us(base_us);
    unknown.set_new_us(new_us);
    unknown.set_change_us(new_us - base_us);
  }
  return result;
}

std::optional<v1::MemoryChange> PeakMemoryChangeOf(const Evidence& base,
                                                   const Evidence& other) {
  const auto peak = [](const StepSummary& steps) -> auto& {
    return steps.peak_memory_bytes;
  };
  if (peak(base.op_summary()).empty() || peak(other.op_summary()).empty())
    return std::nullopt;
  const auto mean_of = [&](const Evidence& side) {
    Mean mean = Mean::OfBytes(peak(side.op_summary()), side.op_samples());
    mean.variance *=
        ShareWithinWorkers(side, side.op_summary(), peak, mean.samples);
    return mean;
  };
  // The arithmetic does not depend on the unit.
  const v1::TimeChange change = TimeChangeOf(mean_of(base), mean_of(other));
  v1::MemoryChange result;
  result.set_base_bytes(change.base_us());
  result.set_new_bytes(change.new_us());
  result.set_change_bytes(change.change_us());
  if (change.has_change_low_us()) {
    result.set_change_low_bytes(change.change_low_us());
    result.set_change_high_bytes(change.change_high_us());
  }
  if (change.has_relative_change())
    result.set_relative_change(change.relative_change());
  result.set_verdict(change.verdict());
  return result;
}

}  // namespace stepscope
