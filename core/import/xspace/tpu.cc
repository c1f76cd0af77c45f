#include "core/import/xspace/tpu.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string_view>
#include <tuple>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/causes.h"
#include "core/import/xspace/context.h"
#include "core/import/xspace/executions.h"
#include "core/import/xspace/identities.h"
#include "core/import/xspace/markers.h"
#include "core/import/xspace/nesting.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

// One run of an instruction.
struct Work {
  absl::int128 end_ps() const { return start_ps + duration_ps; }

  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  int64_t program = 0;
  std::optional<Cost> cost;
  uint32_t marker = kNoIndex;
  TextId instruction = 0;
  Identity identity;
};

std::optional<Cost> CostOf(const Stats& stats) {
  const int64_t flops = stats.Integer(Stat::kFlops).value_or(0);
  const int64_t bytes = stats.Integer(Stat::kBytesAccessed).value_or(0);
  if (flops < 0 || bytes < 0 || (flops == 0 && bytes == 0)) return std::nullopt;
  return Cost{static_cast<uint64_t>(flops), static_cast<uint64_t>(bytes)};
}

class TpuReader {
 public:
  TpuReader(const Plane& plane, Context& context)
      : plane_(plane),
        context_(context),
        device_(context.trace.strings.Intern(plane.name)) {}

  absl::Status Read() {
    for (const Line& line : plane_.lines) {
      if (line.name == "XLA Modules") RETURN_IF_ERROR(ReadModules(line));
    }
    module_markers_.Finish();
    for (const Line& line : plane_.lines) {
      if (line.name == "XLA Ops" || line.name == "Sparse Core Ops") {
        RETURN_IF_ERROR(ReadOps(line));
      } else if (!IsDerived(line) && line.name != "XLA Modules" &&
                 line.name != kStepsLine) {
        context_.trace.anomalies[Anomaly::kRuntimeEventsSkipped] += line.events;
      }
    }
    return absl::OkStatus();
  }

 private:
  // The host's link is to a program's run, and not to each instruction.
  absl::Status ReadModules(const Line& line) {
    return context_.space.ForEachEvent(plane_, line, [&](const Event& event) {
      std::optional<absl::int128> asked_ps;
      if (const std::optional<Link> link = ConsumerLink(event.stats)) {
        // Its end, since the two clocks may be a little apart.
        asked_ps = context_.causes.OfConsumer(*link, event.end_ps())
                       .value_or(Cause())
                       .asked_ps;
      }
      module_markers_.Add(
          event.start_ps, event.end_ps(),
          context_.markers.Of(asked_ps, event.stats.Integer(Stat::kGroup)));
      return true;
    });
  }

  absl::Status ReadOps(const Line& line) {
    std::deque<Work> works;
    // The core's own clock is the finer one, but has an origin of its own.
    std::optional<absl::int128> origin_ps;
    RETURN_IF_ERROR(
        context_.space.ForEachEvent(plane_, line, [&](const Event& event) {
          Work work = WorkOf(event);
          const auto offset_ps = event.stats.Integer(Stat::kDeviceOffsetPs);
          const auto duration_ps = event.stats.Integer(Stat::kDeviceDurationPs);
          if (offset_ps && duration_ps) {
            if (!context_.trace.Admit(*duration_ps)) return true;
            if (!origin_ps) origin_ps = event.start_ps - *offset_ps;
            work.start_ps = *origin_ps + *offset_ps;
            work.duration_ps = *duration_ps;
          }
          works.push_back(work);
          return true;
        }));
    std::ranges::stable_sort(works, {}, [](const Work& work) {
      return std::tuple(work.start_ps, -work.duration_ps);
    });
    AddSpans(works);
    return absl::OkStatus();
  }

  Work WorkOf(const Event& event) {
    const Stats& stats = event.stats;
    const TextId instruction =
        event.display_name != 0 ? event.display_name : event.name;
    Identity identity = context_.identities.OfInstruction(
        instruction, stats.Text(Stat::kHloCategory));
    // A copy is a row of its own.
    if (const auto origin = context_.identities.OfOp(stats.Text(Stat::kTfOp));
        origin && identity.kind != OpKind::kCopy) {
      identity = {origin->name, origin->type, identity.kind};
    }
    const Markers& markers = context_.markers;
    uint32_t marker = markers.Of(std::nullopt, stats.Integer(Stat::kGroup));
    // One run of a program may loop over many of a device's steps.
    if (marker == kNoIndex) {
      marker = markers.are_devices() ? context_.trace.MarkerAt(event.start_ps)
                                     : module_markers_.At(event.start_ps);
    }
    return {.start_ps = event.start_ps,
            .duration_ps = event.duration_ps,
            .program = stats.Integer(Stat::kProgram).value_or(0),
            .cost = CostOf(stats),
            .marker = marker,
            .instruction = instruction,
            .identity = identity};
  }

  // `works` are by start, and the longer first.
  void AddSpans(const std::deque<Work>& works) {
    Trace& trace = context_.trace;
    const uint32_t lane =
        context_.AddLane({.side = Side::kDevice,
                          .device = device_,
                          .nests = true,
                          .name = trace.strings.Intern("XLA ops")});
    for (size_t i = 0; i < works.size(); ++i) {
      const Work& work = works[i];
      TraceOp op = work.identity.ToOp();
      Span span = {.start_ps = work.start_ps,
                   .duration_ps = work.duration_ps,
                   .lane = lane,
                   .marker = work.marker};
      // A loop's time and cost include its body's, which has events of its own.
      const bool has_body = i + 1 < works.size() &&
                            works[i + 1].start_ps < work.end_ps() &&
                            works[i + 1].end_ps() <= work.end_ps();
      // A loop over steps belongs to none of them.
      if (has_body && context_.markers.are_devices() &&
          trace.MarkerAt(work.start_ps) != trace.MarkerAt(work.end_ps() - 1)) {
        ++trace.anomalies[Anomaly::kRuntimeEventsSkipped];
        continue;
      }
      if (!has_body) op.cost = work.cost;
      if (!has_body && op.kind != OpKind::kCopy) {
        op.kernel = context_.identities.String(work.instruction);
        span.execution =
            executions_.OfPart(op, work.instruction, work.program, work.marker);
      }
      span.op = trace.ops.Intern(op);
      trace.spans.push_back(span);
    }
  }

  const Plane& plane_;
  Context& context_;
  const StringId device_;
  Nesting module_markers_;
  Executions executions_;
};

}  // namespace

absl::Status ReadTpu(const Plane& plane, Context& context) {
  return TpuReader(plane, context).Read();
}

}  // namespace stepscope::xspace
