#ifndef STEPSCOPE_SERVICE_FLAGS_H_
#define STEPSCOPE_SERVICE_FLAGS_H_

#include <optional>
#include <string>
#include <variant>

#include "absl/time/time.h"
#include "service/access/tls_keys.h"
#include "service/base/log.h"
#include "service/base/options.h"
#include "service/http/options.h"
#include "service/notify/webhook.h"

namespace stepscope {

struct Flags {
  std::string listen = "127.0.0.1:7420";
  std::string http_listen = "127.0.0.1:7421";  // Or "off".
  std::string store = "./stepscope-data";
  std::string tokens;  // A path, or empty.
  TlsFiles tls;
  std::optional<Webhook> notify;
  bool insecure = false;
  LogLevel log_level = LogLevel::kInfo;
  absl::Duration drain_timeout = absl::Seconds(10);
  Options options;
  HttpOptions http;
};

// From the command line, else --config, else STEPSCOPE_* variables. Gives an
// exit status instead, once it has printed help or an error.
std::variant<Flags, int> ParseFlags(int argc, const char* const* argv);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_FLAGS_H_
