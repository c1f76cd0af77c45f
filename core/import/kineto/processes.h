// Reads a file's events, and shares them out among the processes that it holds:
// one, unless the traces of several ranks were merged.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_PROCESSES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_PROCESSES_H_

#include <deque>
#include <string>

#include "absl/status/statusor.h"
#include "core/import/kineto/events.h"
#include "core/import/limits.h"
#include "core/import/more_text.h"
#include "core/import/trace/step_marker.h"

namespace stepscope::kineto {

// At least one. Frees `json` before it returns.
absl::StatusOr<std::deque<Events>> ReadProcesses(std::string json,
                                                 const ImportLimits& limits,
                                                 const StepMarker& step_marker,
                                                 const MoreText& more);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_PROCESSES_H_
