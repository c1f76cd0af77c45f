// Host rows have the counts and times of XProf's Framework Op Stats. Unlike
// XProf, this reader:
//   - has rows for JAX's and eager ops on a CPU, for the time after an
//     asynchronous op's start, and for a kernel with no op or instruction;
//   - leaves out a user's range such as "phase:forward", unless it reads as
//     "name:Type" and calls no op or function;
//   - keeps an op whose child ends at the same instant, and those around it;
//   - counts an op's own events, and not its launches or allocations, so an op
//     that launches one kernel twice still ran once;
//   - gives a copy a row, where XProf adds it to the op that asked for it.
#include "core/import/xspace/xspace.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/import/limits.h"
#include "core/import/trace/step_marker.h"
#include "core/import/trace/trace.h"
#include "core/import/trace/unrecorded.h"
#include "core/import/wire_reader.h"
#include "core/import/xspace/context.h"
#include "core/import/xspace/device.h"
#include "core/import/xspace/gpu.h"
#include "core/import/xspace/host.h"
#include "core/import/xspace/markers.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/tpu.h"
#include "core/model/anomalies.h"
#include "core/model/text.h"

namespace stepscope {
namespace xspace {
namespace {

constexpr size_t kMaxTextBytes = 256;

bool IsDevice(const Plane& plane) {
  return plane.kind == PlaneKind::kGpu || plane.kind == PlaneKind::kTpu;
}

absl::Status ReadDeviceSteps(const Plane& plane, Context& context) {
  for (const Line& line : plane.lines) {
    if (line.name != kStepsLine) continue;
    int64_t index = 0;
    RETURN_IF_ERROR(
        context.space.ForEachEvent(plane, line, [&](const Event& event) {
          context.markers.Add(DeviceCandidate(event, index++, context.texts));
          return true;
        }));
  }
  return absl::OkStatus();
}

void MarkLosses(std::vector<absl::int128> lost_ps, Context& context) {
  Trace& trace = context.trace;
  const bool has_device =
      std::ranges::any_of(trace.spans, [&](const Span& span) {
        return trace.lanes[span.lane].side == Side::kDevice;
      });
  const bool uses_gpu =
      !lost_ps.empty() ||
      std::ranges::any_of(trace.memory_levels, [&](const MemoryLevel& level) {
        return trace.strings[level.allocator].starts_with("GPU_");
      });
  MarkLostKernels(std::move(lost_ps), std::move(context.kernels), trace);
  if (uses_gpu && !has_device) MarkDeviceNotRecorded(trace);
}

absl::Status ReadPlanes(Context& context) {
  const auto& planes = context.space.planes();
  for (const Plane& plane : planes) {
    if (plane.kind == PlaneKind::kPrograms) context.programs.Add(plane);
  }
  Host host(context);
  for (const Plane& plane : planes) {
    if (plane.kind == PlaneKind::kHost) RETURN_IF_ERROR(host.Read(plane));
    if (IsDevice(plane)) RETURN_IF_ERROR(ReadDeviceSteps(plane, context));
  }
  host.Connect();
  context.markers.Finish();
  if (!context.step_marker.empty() && !context.markers.are_chosen())
    return context.step_marker.NotFound();
  RETURN_IF_ERROR(ReadGpus(context, host));
  for (const Plane& plane : planes) {
    if (plane.kind == PlaneKind::kTpu) RETURN_IF_ERROR(ReadTpu(plane, context));
  }
  host.AddSpans();
  MarkLosses(host.UnclaimedLaunches(), context);
  return absl::OkStatus();
}

TraceOrigin OriginOf(const Context& context) {
  TraceOrigin origin = {
      .host = CleanUpName(context.space.host(), kMaxTextBytes).text};
  const auto& planes = context.space.planes();
  const auto device = std::ranges::find_if(planes, [](const Plane& plane) {
    return IsDevice(plane) && !plane.lines.empty();
  });
  if (device != planes.end()) {
    origin.device = DescribeDevice(*device, context.texts);
  }
  return origin;
}

absl::Status Read(std::string_view bytes, const ImportLimits& limits,
                  const StepMarker& step_marker, Trace& trace) {
  Context context(bytes, limits, step_marker, trace);
  RETURN_IF_ERROR(context.space.Decode());
  RETURN_IF_ERROR(ReadPlanes(context));
  trace.origin = OriginOf(context);
  if (const std::string_view fault = context.space.fault(); !fault.empty()) {
    if (trace.spans.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("the trace holds no ops, and its profiler reported: ",
                       CleanUpName(fault, kMaxTextBytes).text));
    }
    trace.anomalies[Anomaly::kTraceIncomplete] = 1;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace xspace

absl::StatusOr<Trace> ReadXSpace(std::string_view bytes,
                                 const ImportLimits& limits,
                                 const StepMarker& step_marker) {
  Trace trace;
  RETURN_IF_ERROR(xspace::Read(bytes, limits, step_marker, trace));
  return trace;
}

// A plane begins with a number or its name. The first message of a graph, a
// StepStats or a RunMetadata begins with a text or a message in field 1.
bool LooksLikeXSpace(std::string_view bytes) {
  WireReader reader(bytes);
  if (!reader.Next() || reader.tag() != BytesTag(1)) return false;
  reader.Varint();  // The plane's length, which may lie beyond `bytes`.
  if (reader.Next() && reader.tag() == VarintTag(1)) {
    reader.Skip();
    reader.Next();
  }
  if (reader.tag() != BytesTag(2)) return false;
  const std::string_view name = reader.Bytes();
  return !name.empty() && std::ranges::all_of(name, absl::ascii_isprint);
}

}  // namespace stepscope
