// Reads an XSpace, the `.xplane.pb` file of TensorFlow 2's and JAX's profiler.
// See docs/traces.md.
#ifndef STEPSCOPE_CORE_IMPORT_XSPACE_XSPACE_H_
#define STEPSCOPE_CORE_IMPORT_XSPACE_XSPACE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/trace/step_marker.h"
#include "core/import/trace/trace.h"

namespace stepscope {

// The trace keeps no view of `bytes`. Broken bytes are INVALID_ARGUMENT, with
// the cause and its offset; passing a limit is RESOURCE_EXHAUSTED.
absl::StatusOr<Trace> ReadXSpace(std::string_view bytes,
                                 const ImportLimits& limits,
                                 const StepMarker& step_marker = {});

// Whether `bytes` begin as an XSpace does, and as none of TensorFlow's other
// files do. They may be cut short: it reads only the first few fields.
bool LooksLikeXSpace(std::string_view bytes);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_XSPACE_XSPACE_H_
