// The trace formats, behind one door.
#ifndef STEPSCOPE_CORE_IMPORT_FORMATS_FORMATS_H_
#define STEPSCOPE_CORE_IMPORT_FORMATS_FORMATS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/more_text.h"
#include "core/import/trace/split.h"
#include "core/import/trace/step_marker.h"

namespace stepscope {

enum class TraceFormat { kXSpace, kKineto, kTimeline, kOnnxRuntime };

// `head` is a file, unpacked, or its start.
std::optional<TraceFormat> RecogniseTrace(std::string_view head);

struct TraceOptions {
  int64_t input_wait_ps = 0;  // See AddInputWait.
  StepMarker step_marker = {};
  MoreText more = {};  // Only for Kineto.
};

// One for each worker in the file, and at least one. Frees `bytes` as early as
// it can. A timeline is no Trace but a StepStats: see core/import/timeline.
absl::StatusOr<std::vector<SplitTrace>> ReadTraces(
    TraceFormat format, std::string bytes, const ImportLimits& limits,
    const TraceOptions& options = {});

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_FORMATS_FORMATS_H_
