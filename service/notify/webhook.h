#ifndef STEPSCOPE_SERVICE_NOTIFY_WEBHOOK_H_
#define STEPSCOPE_SERVICE_NOTIFY_WEBHOOK_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace stepscope {

// An address that takes a POST of JSON. It may hold a secret, so no message
// shows it.
struct Webhook {
  // Nothing unless it is an http or https URL.
  static std::optional<Webhook> Parse(std::string_view url);

  // Waits some seconds at most. An error is UNAVAILABLE if another try may
  // work.
  absl::Status Post(const std::string& json) const;

  std::string origin;
  std::string path;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_NOTIFY_WEBHOOK_H_
