#include "core/import/formats/formats.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/import/json/recognise.h"
#include "core/import/kineto/kineto.h"
#include "core/import/ort/ort.h"
#include "core/import/trace/input_wait.h"
#include "core/import/xspace/xspace.h"

namespace stepscope {
namespace {

absl::StatusOr<std::vector<Trace>> OneWorker(absl::StatusOr<Trace> trace) {
  RETURN_IF_ERROR(trace.status());
  std::vector<Trace> traces;
  traces.push_back(*std::move(trace));
  return traces;
}

absl::StatusOr<std::vector<Trace>> Read(TraceFormat format, std::string bytes,
                                        const ImportLimits& limits,
                                        const TraceOptions& options) {
  switch (format) {
    case TraceFormat::kXSpace:
      return OneWorker(ReadXSpace(bytes, limits, options.step_marker));
    case TraceFormat::kKineto:
      return ReadKineto(std::move(bytes), limits, options.step_marker,
                        options.more);
    case TraceFormat::kOnnxRuntime:
      return OneWorker(ReadOnnxRuntime(std::move(bytes), limits));
    case TraceFormat::kTimeline:
      break;
  }
  return absl::InternalError("a timeline is read as a StepStats");
}

}  // namespace

std::optional<TraceFormat> RecogniseTrace(std::string_view head) {
  switch (RecogniseJsonTrace(head)) {
    case JsonTrace::kKineto:
      return TraceFormat::kKineto;
    case JsonTrace::kOnnxRuntime:
      return TraceFormat::kOnnxRuntime;
    case JsonTrace::kTimeline:
      return TraceFormat::kTimeline;
    case JsonTrace::kNone:
      break;
  }
  if (LooksLikeXSpace(head)) return TraceFormat::kXSpace;
  return std::nullopt;
}

absl::StatusOr<std::vector<SplitTrace>> ReadTraces(
    TraceFormat format, std::string bytes, const ImportLimits& limits,
    const TraceOptions& options) {
  ASSIGN_OR_RETURN(std::vector<Trace> traces,
                   Read(format, std::move(bytes), limits, options));
  std::vector<SplitTrace> splits;
  for (Trace& trace : traces) {
    AddInputWait(options.input_wait_ps, trace);
    ASSIGN_OR_RETURN(splits.emplace_back(), Split(std::move(trace), limits));
  }
  return splits;
}

}  // namespace stepscope
