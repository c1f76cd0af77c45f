#include "core/import/trace/assemble.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/import/trace/busy_times.h"
#include "core/import/trace/span_order.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "core/step/sites.h"

namespace stepscope {
namespace {

// Ignores what is negative, and stops at the largest value.
template <typename T>
void Accumulate(T value, T& sum) {
  if (value > 0) sum += std::min(value, std::numeric_limits<T>::max() - sum);
}

void AddUsage(const TraceOp& op, Site& site) {
  if (op.memory) {
    MemoryUse& sum = site.memory ? *site.memory : site.memory.emplace();
    Accumulate(op.memory->allocated_bytes, sum.allocated_bytes);
    Accumulate(op.memory->peak_bytes, sum.peak_bytes);
    Accumulate(op.memory->temporary_bytes, sum.temporary_bytes);
    Accumulate(op.memory->persistent_bytes, sum.persistent_bytes);
  }
  if (op.cost) {
    Cost& sum = site.cost ? *site.cost : site.cost.emplace();
    if (op.cost->flops > sum.flops) sum.precision = op.cost->precision;
    Accumulate(op.cost->flops, sum.flops);
    Accumulate(op.cost->bytes_accessed, sum.bytes_accessed);
  }
}

SiteOutputs OutputsOf(const TraceOp& op) {
  SiteOutputs outputs;
  for (const TraceOutput& output : op.outputs) {
    outputs.shapes.push_back({.dtype = output.dtype, .dims = output.dims});
    for (int64_t& size : outputs.shapes.back().dims)
      size = std::max<int64_t>(size, -1);
    outputs.allocated_bytes.push_back(
        std::max<int64_t>(output.allocated_bytes, 0));
  }
  return outputs;
}

}  // namespace

StepAssembler::StepAssembler(const Definitions& definitions, SiteTable& sites)
    : definitions_(definitions),
      sites_(sites),
      texts_(definitions.strings.size()),
      ops_(definitions.ops.size()),
      lanes_(definitions.lanes.size(), kNoIndex) {}

// Filled in place: copying a temporary would wait for its stores.
[[gnu::always_inline]] inline void StepAssembler::AddEvent(const Span& span,
                                                           SiteId site,
                                                           OpKind kind,
                                                           uint32_t lane) {
  Event& event = step_.events.emplace_back();
  event.start_ps = span.start_ps;
  event.duration_ps = span.duration_ps;
  event.lane = lane;
  event.site = site;
  event.occupies = false;
  event.kind = kind;
}

inline SiteId StepAssembler::CalledAs(const Span& span, SiteId site) {
  if (span.call == 0) return site;
  return sites_.InternWithCall(
      site, definitions_.calls[span.call].WithTexts(
                [&](StringId id) { return id == 0 ? 0 : TextOf(id); }));
}

void StepAssembler::NoteLaunch(const Span& span, Side side) {
  const auto event = static_cast<uint32_t>(step_.events.size() - 1);
  if (side == Side::kHost) {
    launchers_[span.launch] = event;
  } else {
    launched_.emplace_back(event, span.launch);
  }
}

absl::StatusOr<Step> StepAssembler::Assemble(const Trace& trace,
                                             const TraceStep& part) {
  return Assemble(part, SortedSpans(trace, part.spans),
                  SortedSpans(trace, part.borrowed));
}

absl::StatusOr<Step> StepAssembler::Assemble(const StepHeader& header,
                                             std::span<const Span> own,
                                             std::span<const Span> borrowed) {
  step_ = {.collectives = header.collectives,
           .bounds = header.bounds,
           .anomalies = header.anomalies};
  for (const uint32_t lane : std::exchange(used_lanes_, {}))
    lanes_[lane] = kNoIndex;
  execution_lanes_.clear();
  // Unlike clear(), this keeps the room for the next step.
  executions_.erase(executions_.begin(), executions_.end());
  sums_.clear();
  launchers_.erase(launchers_.begin(), launchers_.end());
  launched_.clear();

  BusyTimes busy_times(step_);
  // A kernel is two events, but most spans are the host's.
  step_.events.reserve(own.size() + own.size() / 2);
  while (!own.empty() || !borrowed.empty()) {
    const bool is_borrowed =
        !borrowed.empty() && (own.empty() || Precedes(borrowed[0], own[0]));
    const Span& span = is_borrowed ? borrowed[0] : own[0];
    borrowed = borrowed.subspan(is_borrowed ? 1 : 0);
    own = own.subspan(is_borrowed ? 0 : 1);
    const TraceLane& lane = definitions_.lanes[span.lane];
    KnownOp& op = ops_[span.op];
    if (op.device != lane.device || op.side != lane.side) Learn(span, op);
    const BusyTime time = {
        span.start_ps, span.duration_ps, LaneOf(span.lane),
        op.role == OpRole::kLaunch ? OpKind::kCompute : op.kind};
    if (op.role == OpRole::kUnrecorded) {
      if (lane.side == Side::kDevice) step_.unrecorded.push_back(time);
      continue;
    }
    if (op.is_interpreted) [[unlikely]] {
      // Most frames lie inside the last one that was listed.
      std::vector<BusyTime>& frames = step_.interpreted;
      if (frames.empty() || frames.back().start_ps + frames.back().duration_ps <
                                time.start_ps + time.duration_ps)
        frames.push_back(time);
    } else {
      busy_times.Add(time, op.role);
    }
    if (is_borrowed) continue;
    // A record may spell out its outputs.
    sites_.SpendOnList(op.output_count, sizeof(int64_t));
    if (op.is_kernel && (lane.side == Side::kDevice || span.execution != 0)) {
      AddKernel(span, op, time.lane);
    } else {
      AddEvent(span, CalledAs(span, op.site), op.kind, time.lane);
    }
    if (span.launch != 0) NoteLaunch(span, lane.side);
  }
  for (const auto [event, launch] : launched_) {
    if (const auto found = launchers_.find(launch); found != launchers_.end())
      step_.events[event].launched_by = found->second;
  }
  for (auto& [index, site] : sums_) {
    Event& execution = step_.events[index];
    SiteOp op = sites_.op_of(execution.site);
    op.kind = execution.kind;
    site.op = sites_.InternOp(op);
    execution.site = sites_.InternSite(site);
  }
  busy_times.Finish();
  for (const auto& [allocator, bytes] : header.peaks) {
    step_.allocator_peaks.push_back(
        {sites_.InternAllocator(/*task=*/0, TextOf(allocator)), bytes});
  }
  RETURN_IF_ERROR(sites_.Finish(step_));
  return std::move(step_);
}

TextId StepAssembler::TextOf(StringId id) {
  if (texts_[id] == 0 && !sites_.spent())
    texts_[id] = sites_.InternName(definitions_.strings[id]);
  return texts_[id];
}

void StepAssembler::Learn(const Span& span, KnownOp& known) {
  const TraceOp& from = definitions_.ops[span.op];
  const TraceLane& lane = definitions_.lanes[span.lane];
  SiteOp op = {.side = lane.side,
               .kind = from.kind,
               .is_eager = from.is_eager,
               .device = TextOf(lane.device),
               .name = TextOf(from.name),
               .type = TextOf(from.type)};
  if (known.outputs == kNoIndex)
    known.outputs = sites_.InternOutputs(OutputsOf(from));
  Site site = {.op = sites_.InternOp(op), .outputs = known.outputs};
  AddUsage(from, site);
  known = {.device = lane.device,
           .side = lane.side,
           .kind = from.kind,
           .role = from.role,
           .is_kernel = from.kernel != 0,
           .is_interpreted = lane.side == Side::kHost &&
                             IsInterpreted(definitions_.strings[from.type]),
           .site = sites_.InternSite(site),
           .outputs = site.outputs,
           .output_count = static_cast<uint32_t>(from.outputs.size())};
  if (!known.is_kernel) return;
  // A memset, or a part of a host's op, takes its op's time, but has no place
  // among kernels.
  op.shown_in = from.kind == OpKind::kCopy || lane.side == Side::kHost
                    ? ShownIn::kTimeline
                    : ShownIn::kKernels;
  op.kernel = TextOf(from.kernel);
  op.launch = from.launch;
  known.kernel_site = sites_.InternSite({.op = sites_.InternOp(op)});
}

inline uint32_t StepAssembler::LaneOf(uint32_t defined_lane) {
  uint32_t& id = lanes_[defined_lane];
  if (id == kNoIndex) [[unlikely]] {
    id = static_cast<uint32_t>(step_.lanes.size());
    used_lanes_.push_back(defined_lane);
    const TraceLane& lane = definitions_.lanes[defined_lane];
    step_.lanes.push_back({.side = lane.side,
                           .device = TextOf(lane.device),
                           .nests = lane.nests || lane.side == Side::kHost,
                           .name = TextOf(lane.name)});
  }
  return id;
}

// An execution's duration is a sum, which must not nest with real times.
uint32_t StepAssembler::ExecutionLaneOf(uint32_t defined_lane) {
  const TraceLane& lane = definitions_.lanes[defined_lane];
  if (!lane.nests && lane.side == Side::kDevice) return LaneOf(defined_lane);
  const auto [id, added] =
      execution_lanes_.try_emplace(lane.device, step_.lanes.size());
  if (added)
    step_.lanes.push_back({.side = lane.side, .device = TextOf(lane.device)});
  return id->second;
}

void StepAssembler::AddKernel(const Span& span, const KnownOp& known,
                              uint32_t lane) {
  const TraceOp& op = definitions_.ops[span.op];
  Execution alone;
  Execution& execution =
      span.execution == 0
          ? alone
          : executions_[{span.execution, known.device, op.name, op.type}];
  if (execution.event == kNoIndex ||
      step_.events[execution.event].duration_ps + span.duration_ps >
          kPsPerDay) {
    execution = {.event = static_cast<uint32_t>(step_.events.size())};
    AddEvent(span, CalledAs(span, known.site), known.kind,
             ExecutionLaneOf(span.lane));
    step_.events.back().is_sum = true;
  } else {
    Event& whole = step_.events[execution.event];
    whole.duration_ps += span.duration_ps;
    whole.kind = std::min(whole.kind, op.kind);
    if (execution.sum == kNoIndex) {
      execution.sum = static_cast<uint32_t>(sums_.size());
      sums_.push_back({execution.event, sites_.site(whole.site)});
    }
    Site& sum = sums_[execution.sum].site;
    if (sum.outputs == 0) sum.outputs = known.outputs;
    AddUsage(op, sum);
  }
  AddEvent(span, known.kernel_site, known.kind, lane);
}

}  // namespace stepscope
