// Reads the JSON traces of torch.profiler. docs/pytorch.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_KINETO_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_KINETO_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/more_text.h"
#include "core/import/trace/step_marker.h"
#include "core/import/trace/trace.h"

namespace stepscope {

// A trace for each process in the file, and at least one. Move the text in: it
// is freed before they are built. A fault in it is INVALID_ARGUMENT, with the
// cause and the byte offset.
absl::StatusOr<std::vector<Trace>> ReadKineto(
    std::string json, const ImportLimits& limits,
    const StepMarker& step_marker = {}, const MoreText& more = {});

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_KINETO_H_
