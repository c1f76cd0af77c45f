#include "service/access/refusals.h"

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "service/base/log.h"
#include "service/base/log_throttle.h"

namespace stepscope {

void LogIfRefused(const absl::Status& status, std::string_view method,
                  std::string_view peer) {
  static LogThrottle throttle;
  if (!absl::IsUnauthenticated(status) && !absl::IsPermissionDenied(status))
    return;
  if (const int64_t count = throttle.Count()) {
    Log(LogLevel::kWarning, "refused a call",
        {{"method", method},
         {"peer", peer},
         {"reason", status.message()},
         {"refusals", count}});
  }
}

}  // namespace stepscope
