#ifndef STEPSCOPE_SERVICE_ACCESS_REFUSALS_H_
#define STEPSCOPE_SERVICE_ACCESS_REFUSALS_H_

#include <string_view>

#include "absl/status/status.h"

namespace stepscope {

// Logs how a call ended if that was for lack of access, at most once a second
// for all doors together. Thread-safe.
void LogIfRefused(const absl::Status& status, std::string_view method,
                  std::string_view peer);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_REFUSALS_H_
