#ifndef STEPSCOPE_CLIENT_CLI_FILES_STEPS_FILE_H_
#define STEPSCOPE_CLIENT_CLI_FILES_STEPS_FILE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/trace/split.h"

namespace stepscope::cli {

// Reads a serialized v1::Steps, to be sent a step at a time as a trace is.
absl::StatusOr<SplitTrace> SplitSteps(std::string_view bytes,
                                      const ImportLimits& limits);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_FILES_STEPS_FILE_H_
