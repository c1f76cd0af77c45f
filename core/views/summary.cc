#include "core/views/summary.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_format.h"
#include "core/cost/hardware.h"
#include "core/cost/kernel_names.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/rows.h"
#include "core/views/work.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {
namespace {

void FillOverlap(const StepSummary& steps, v1::GetSummaryResponse& reply) {
  if (steps.traced_steps() == 0) return;
  const Int128 hidden_ps = steps.overlap_ps.sum();
  const Int128 exposed_ps =
      steps.busy_ps[static_cast<size_t>(OpKind::kCommunication)].sum();
  reply.set_communication_overlap_us(PsToUs(steps.overlap_ps.mean()));
  if (const auto fraction = Ratio(hidden_ps, hidden_ps + exposed_ps))
    reply.set_communication_overlap_fraction(*fraction);
}

void FillSteps(const StepSummary& steps, v1::GetSummaryResponse& reply) {
  reply.set_steps(steps.traced_steps());
  reply.set_timed_steps(steps.timed_steps());
  *reply.mutable_step_time() = ToTimeDistribution(steps.step_time_ps());
  *reply.mutable_traced_step_time() = ToTimeDistribution(steps.traced_ps);
  if (steps.traced_steps() > 0) *reply.mutable_breakdown() = ToBreakdown(steps);
  if (steps.empty()) return;
  *reply.mutable_first_step_time() = ToTimestamp(steps.first_time_us);
  *reply.mutable_last_step_time() = ToTimestamp(steps.last_time_us);
}

void FillAllocator(const Op& op, const AllocatorStats& stats,
                   v1::AllocatorSummary& out) {
  const StepSeries& peaks = stats.peak_bytes;
  out.set_name(op.name);
  out.set_task(op.device);
  out.set_steps(peaks.stat.count());
  out.set_avg_peak_bytes(peaks.stat.mean());
  out.set_min_peak_bytes(peaks.stat.min());
  out.set_max_peak_bytes(peaks.stat.max());
  out.set_first_peak_bytes(peaks.first.value);
  out.set_newest_peak_bytes(peaks.newest.value);
  if (const auto slope = stats.peak_by_step_number.slope())
    out.set_growth_bytes_per_step(*slope);
}

void FillAllocators(const Aggregate& aggregate, v1::GetSummaryResponse& reply) {
  std::vector<std::pair<const Op*, const AllocatorStats*>> allocators;
  for (const auto& [id, stats] : aggregate.stats.allocators()) {
    allocators.emplace_back(&aggregate.catalog.op(id), &stats);
  }
  std::ranges::sort(allocators, {}, [](const auto& allocator) {
    return std::tie(allocator.first->device, allocator.first->name);
  });
  const size_t added = ReplyBudget().Append(
      allocators.size(), *reply.mutable_allocators(),
      [&](size_t index, v1::AllocatorSummary& out) {
        FillAllocator(*allocators[index].first, *allocators[index].second, out);
      });
  AddReplyCutNote(allocators.size() - added, "allocator", "allocators",
                  *reply.mutable_notes());
}

void FillOpCounts(const Aggregate& aggregate, v1::GetSummaryResponse& reply) {
  absl::flat_hash_set<std::string_view> observed;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (InTables(op.shown_in)) observed.insert(op.name);
  }
  reply.set_ops_observed(observed.size());

  const Graph& graph = aggregate.graph;
  if (graph.empty()) return;
  uint64_t never_run = 0;
  graph.ForEachDefined([&](const v1::NodeDef& node) {
    if (!observed.contains(node.name())) ++never_run;
  });
  reply.set_ops_defined(graph.defined_count());
  reply.set_ops_never_run(never_run);
  reply.set_ops_missing_from_graph(std::ranges::count_if(
      observed, [&](std::string_view name) { return !graph.Position(name); }));
}

// Summed over steps and devices.
double UnknownDevicePs(const StepSummary& steps) {
  return UnknownTimeShare(steps) * static_cast<double>(steps.device_time_ps);
}

// The time of which the trace tells nothing may hold any work.
Work WithUnrecorded(Work work, const StepSummary& steps) {
  work.compute_ps += UnknownDevicePs(steps);
  work.unknown_ps += UnknownDevicePs(steps);
  return work;
}

void AddFlopsIncompleteNote(const Work& work, Notes& notes) {
  constexpr double kLeastShare = 0.01;
  if (work.unknown_share() < kLeastShare) return;
  AddNote(v1::NOTE_CODE_FLOPS_INCOMPLETE, 1,
          absl::StrFormat(
              "%.0f%% of compute time has no FLOP count and may hold heavy "
              "work, such as graph replays, custom kernels, or ops without a "
              "formula or shapes; any other time without one is light work. %s",
              100 * work.unknown_share(),
              work.is_known() ? "The FLOP rate leaves that work out."
                              : "So the FLOP rate is unknown."),
          notes);
}

// Whether kernels that no op launched, as a graph's, multiply matrices.
bool ReplaysMultiplies(const Aggregate& aggregate) {
  return std::ranges::any_of(aggregate.stats.ops(), [&](const auto& entry) {
    const Op& op = aggregate.catalog.op(entry.first);
    return op.shown_in == ShownIn::kKernels && op.name == op.kernel &&
           ClassOfKernel(op.kernel) >= KernelClass::kMatrix;
  });
}

// `side` is the one that computes.
void FillFlops(const Row& side, const StepSummary& steps, const Peaks& peaks,
               v1::GetSummaryResponse& reply) {
  if (const auto flops = Ratio(side.flops, side.steps))
    reply.set_flops_per_step(*flops);
  const double known_ps =
      static_cast<double>(steps.device_time_ps) - UnknownDevicePs(steps);
  if (const auto achieved = Ratio(side.flops, known_ps / kPsPerNs)) {
    reply.set_achieved_gflops_per_second(*achieved);
    if (peaks.gflops_per_second)
      reply.set_flop_utilization(*achieved / *peaks.gflops_per_second);
  }
  if (!peaks.gflops_per_second || !peaks.memory_gb_per_second) {
    AddNote(v1::NOTE_CODE_PEAKS_UNKNOWN, 1,
            absl::StrFormat(
                "The device's peak %s is unknown, so ops cannot be placed on a "
                "roofline. Push again with %s, or call `set_device` on a "
                "hook's pusher.",
                peaks.gflops_per_second ? "memory bandwidth" : "FLOP rate",
                peaks.gflops_per_second
                    ? "--peak-memory-gb-per-second"
                    : "a known --device-model, or with --peak-tflops and "
                      "--peak-memory-gb-per-second"),
            *reply.mutable_notes());
  }
}

void FillWork(const Aggregate& aggregate, v1::GetSummaryResponse& reply) {
  const StepSummary& steps = aggregate.stats.summary();
  const std::optional<Row> host = WholeSide(aggregate, Side::kHost);
  const std::optional<Row> device = WholeSide(aggregate, Side::kDevice);
  const auto per_step = [&](Int128 sum) {
    return Ratio(sum, steps.traced_steps()).value_or(0);
  };
  Totals totals;
  if (host) {
    reply.set_host_time_per_step_us(PsToUs(per_step(host->self_ps)));
    totals.Add(*host);
  }
  if (device) {
    reply.set_device_time_per_step_us(PsToUs(per_step(device->self_ps)));
    totals.Add(*device);
  }
  if ((host && host->has_memory) || (device && device->has_memory)) {
    reply.set_allocated_bytes_per_step(per_step(totals.allocated_bytes));
  }
  AddShapesChangedNote(totals.reshaped_ops, *reply.mutable_notes());

  const Hardware hardware = Hardware::Of(aggregate);
  const std::optional<Row>& side = device ? device : host;
  // With no ops at all, the peaks are still worth showing.
  Peaks peaks = side ? hardware.PeaksOn(device ? Side::kDevice : Side::kHost)
                     : hardware.peaks;
  if (side) {
    const Work work = LacksDeviceEvents(aggregate)
                          ? WithUnrecorded(side->work, steps)
                          : side->work;
    if (const auto coverage = work.coverage())
      reply.set_flop_coverage(*coverage);
    // A profile without shapes has no FLOPs to be mistaken for all of them.
    if (side->has_cost || (host && host->has_cost) ||
        (!work.is_known() && ReplaysMultiplies(aggregate))) {
      AddFlopsIncompleteNote(work, *reply.mutable_notes());
    }
    if (side->has_cost && work.is_known()) {
      peaks = side->RoofOn(peaks).peaks;
      FillFlops(*side, steps, peaks, reply);
    }
  }
  if (aggregate.device || steps.traced_steps() > 0)
    reply.set_device_type(hardware.device_type);
  if (peaks.gflops_per_second)
    reply.set_peak_gflops_per_second(*peaks.gflops_per_second);
  if (peaks.memory_gb_per_second)
    reply.set_peak_memory_gb_per_second(*peaks.memory_gb_per_second);
}

}  // namespace

v1::GetSummaryResponse Summary(const Aggregate& aggregate) {
  return Summary(aggregate, aggregate.stats.summary());
}

v1::GetSummaryResponse Summary(const Aggregate& aggregate,
                               const StepSummary& steps) {
  v1::GetSummaryResponse reply;
  AddAggregateNotes(aggregate, *reply.mutable_notes());
  FillSteps(steps, reply);
  FillOverlap(aggregate.stats.summary(), reply);
  FillWork(aggregate, reply);
  FillOpCounts(aggregate, reply);
  FillAllocators(aggregate, reply);
  return reply;
}

}  // namespace stepscope
