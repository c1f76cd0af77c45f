// Reads TensorFlow's timeline JSON. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_TIMELINE_TIMELINE_H_
#define STEPSCOPE_CORE_IMPORT_TIMELINE_TIMELINE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/model/anomalies.h"

namespace stepscope {

// The serialized StepStats that the timeline was drawn from, as far as the
// timeline keeps it: one for each step that was merged into it, in order of
// time. Move the text in: it is parsed in place. A fault in it is
// INVALID_ARGUMENT, with the cause and the byte offset.
//
// A StepStats cannot say that the text needed repair, so `repairs` does.
// Without it, a text whose end may be missing is refused.
absl::StatusOr<std::vector<std::string>> TimelineToStepStats(
    std::string json, const ImportLimits& limits, Anomalies* repairs = nullptr);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TIMELINE_TIMELINE_H_
