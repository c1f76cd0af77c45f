#include "core/analysis/drift_rules.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/analysis/student.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// A straight line must explain this much of the peaks' variance. It explains at
// most 0.75 of a single jump, which is no leak.
constexpr double kLeastExplainedVariance = 0.8;
constexpr double kChanceOfFalseGrowth = 0.001;
constexpr uint64_t kLeastGrowthSamples = 5;
constexpr double kLeastGrowthShare = 0.01;
constexpr double kLeastGrowthBytes = 64 << 10;

// Of the ops' time.
constexpr double kLeastReshapedShare = 0.1;

// Whether the peaks climb from the first to the newest, although no straight
// line fits them: the climb may begin late, or have one spike on it.
bool Climbs(const StepSeries& peaks) {
  // These are shares of the whole rise.
  constexpr double kNear = 0.05;
  constexpr double kLeastSpike = 0.5;
  // A higher mean is that of a climb that has levelled off.
  constexpr double kHighestMean = 0.6;
  // Of the most variance that values between two ends can have. A single jump
  // has all of it, and an even climb from any step on at most two thirds.
  constexpr double kMostVariance = 0.7;

  const auto first = static_cast<double>(peaks.first.value);
  const double rise = static_cast<double>(peaks.newest.value) - first;
  if (rise <= 0 || first - static_cast<double>(peaks.stat.min()) > kNear * rise)
    return false;
  const double top = (static_cast<double>(peaks.stat.max()) - first) / rise;
  double mean = (peaks.stat.mean() - first) / rise;
  double mean_square = peaks.stat.variance() / rise / rise + mean * mean;
  if (top >= 1 + kLeastSpike) {
    const auto count = static_cast<double>(peaks.stat.count());
    mean = (mean * count - top) / (count - 1);
    mean_square = (mean_square * count - top * top) / (count - 1);
  } else if (top > 1 + kNear) {
    return false;
  }
  return mean <= kHighestMean &&
         mean_square - mean * mean <= kMostVariance * mean * (1 - mean);
}

// Bytes per step, if the allocator's peak keeps growing.
std::optional<double> SteadyGrowth(const AllocatorStats& allocator) {
  const Stat& peaks = allocator.peak_bytes.stat;
  const double slope = allocator.peak_by_step_number.slope().value_or(0);
  const uint64_t samples = peaks.count();
  if (slope <= 0 || samples < kLeastGrowthSamples) return std::nullopt;
  const double explained =
      slope * slope * allocator.peak_by_step_number.x_variance();
  // From end to end, if the steps are evenly spread.
  const double growth_bytes = std::sqrt(12 * explained);
  const bool is_straight =
      explained >= kLeastExplainedVariance * peaks.variance();
  if ((!is_straight && !Climbs(allocator.peak_bytes)) ||
      growth_bytes <
          std::max(kLeastGrowthBytes, kLeastGrowthShare * peaks.mean()))
    return std::nullopt;
  const auto degrees = static_cast<double>(samples - 2);
  const double unexplained = std::max(peaks.variance() - explained, 1.0);
  if (StudentTail(std::sqrt(explained * degrees / unexplained), degrees) >
      kChanceOfFalseGrowth)
    return std::nullopt;
  return slope;
}

// One op may have many shapes within a step, so it is their counts that tell.
// The odd step, such as an epoch's last batch, is let pass.
bool ChangesOutputs(OpId op, const Aggregate& aggregate) {
  constexpr uint64_t kManyShapes = 8;
  const uint64_t steps = aggregate.stats.summary().traced_steps();
  uint64_t irregular_shapes = 0;
  uint64_t irregular_executions = 0;
  for (const auto [outputs, count] :
       aggregate.stats.OutputsOf(op, aggregate.catalog)) {
    const uint64_t rest = count % steps;
    irregular_shapes += rest != 0 ? 1 : 0;
    irregular_executions += std::min(rest, steps - rest);
  }
  return irregular_shapes >= kManyShapes ||
         (irregular_shapes >= 2 &&
          irregular_executions >= std::max<uint64_t>(3, steps / 5));
}

// PyTorch records no outputs, but an op's cost follows from its inputs' shapes.
// With fixed shapes an op has no more costs than calls in a step, and the odd
// step at most doubles them.
bool ChangesCost(OpId op, const OpStats& stats, const Aggregate& aggregate) {
  // An op lists only so many, however often a step calls it.
  constexpr size_t kManyCosts = 64;
  const uint64_t steps = aggregate.stats.summary().traced_steps();
  absl::flat_hash_set<std::pair<uint64_t, uint64_t>> costs;
  for (const VariantId variant : stats.variants) {
    if (const auto& cost = aggregate.catalog.variant(variant).footprint.cost)
      costs.emplace(cost->flops, cost->bytes_accessed);
  }
  // With gradient accumulation, the optimizer has all its calls in one step of
  // a cycle.
  const StepSummary& all = aggregate.stats.summary();
  const uint64_t updates = all.work_ps[1].stat().count();
  const uint64_t cycle =
      updates > 0 ? (all.timed_steps() + updates / 2) / updates : 1;
  const uint64_t calls = (stats.occurrences() * cycle + steps - 1) / steps;
  return costs.size() > 2 * calls ||
         (costs.size() >= kManyCosts &&
          aggregate.stats.UsageOf(op, aggregate.catalog).bytes_accessed %
                  steps !=
              0);
}

}  // namespace

bool AddMemoryGrowthFinding(std::string_view name, const Aggregate& worker,
                            Findings& findings) {
  const Op* worst = nullptr;
  const StepSeries* peaks = nullptr;
  double bytes_per_step = 0;
  for (const auto& [id, allocator] : worker.stats.allocators()) {
    const double growth = SteadyGrowth(allocator).value_or(0);
    if (growth <= bytes_per_step) continue;
    bytes_per_step = growth;
    worst = &worker.catalog.op(id);
    peaks = &allocator.peak_bytes;
  }
  if (worst == nullptr) return false;
  v1::Finding& finding = AddFinding(
      v1::FINDING_KIND_MEMORY_GROWTH,
      absl::StrFormat(
          "Memory keeps growing on worker %s: the peak of allocator %s rises "
          "by %s a step, and went from %s to %s.",
          name, worst->name, FormatBytes(bytes_per_step),
          FormatBytes(static_cast<double>(peaks->first.value)),
          FormatBytes(static_cast<double>(peaks->newest.value))),
      "Look for tensors that outlive their step, such as losses kept in a list "
      "without detaching them, or ops added to the graph in the loop.",
      findings);
  finding.set_worker(name);
  return true;
}

void AddChangingShapesFinding(const Aggregate& worker, Findings& findings) {
  const StepSummary& summary = worker.stats.summary();
  if (summary.traced_steps() < 2) return;
  double total_us = 0;
  double reshaped_us = 0;
  OpTimes reshaped;
  for (const auto& [id, stats] : worker.stats.ops()) {
    const Op& op = worker.catalog.op(id);
    if (!InTables(op.shown_in) || op.kind == OpKind::kCommunication) continue;
    total_us += PsToUs(stats.self_time_ps());
    if (ChangesOutputs(id, worker) || ChangesCost(id, stats, worker))
      reshaped[op.name] = 0;
  }
  // By name, since a launch has the shapes and its kernels have the time.
  for (const auto& [id, stats] : worker.stats.ops()) {
    const Op& op = worker.catalog.op(id);
    const auto found = reshaped.find(op.name);
    if (!InTables(op.shown_in) || found == reshaped.end()) continue;
    found->second += PsToUs(stats.self_time_ps());
    reshaped_us += PsToUs(stats.self_time_ps());
  }
  if (reshaped_us <= kLeastReshapedShare * total_us) return;

  const Stat& step_ps = summary.traced_ps.stat();
  v1::Finding& finding = AddFinding(
      v1::FINDING_KIND_CHANGING_SHAPES,
      absl::StrFormat("Shapes keep changing between steps in %s, with %s of "
                      "all op time; steps take from %s to %s.",
                      CountOf(reshaped.size(), "op"),
                      FormatFraction(reshaped_us / total_us),
                      FormatMicros(PsToUs(step_ps.min())),
                      FormatMicros(PsToUs(step_ps.max()))),
      "Pad or bucket inputs to a few shapes, so that compiled kernels, "
      "autotuning and memory can be reused.",
      findings);
  const double step_us = PsToUs(step_ps.mean());
  SetStake(step_us - PsToUs(step_ps.min()), step_us, finding);
  NameOps(reshaped, finding);
}

}  // namespace stepscope
