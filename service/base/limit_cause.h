#ifndef STEPSCOPE_SERVICE_BASE_LIMIT_CAUSE_H_
#define STEPSCOPE_SERVICE_BASE_LIMIT_CAUSE_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "core/base/limit_error.h"

namespace stepscope {

// `status`, with `flag` as its cause: for a limit that needs another code or
// other words than LimitError's.
inline absl::Status CausedBy(std::string_view flag, absl::Status status) {
  status.SetPayload(kLimitPayload, absl::Cord(flag));
  return status;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_LIMIT_CAUSE_H_
