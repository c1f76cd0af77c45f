// Reads ONNX Runtime's profiles. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_ORT_ORT_H_
#define STEPSCOPE_CORE_IMPORT_ORT_ORT_H_

#include <string>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/trace/trace.h"

namespace stepscope {

// Move the text in: it is parsed in place. A fault in it is INVALID_ARGUMENT,
// with the cause and the byte offset.
absl::StatusOr<Trace> ReadOnnxRuntime(std::string json,
                                      const ImportLimits& limits);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_ORT_ORT_H_
