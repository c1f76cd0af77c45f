#include "service/notify/webhook.h"

#include <httplib.h>
#include <unistd.h>

#include <cstdlib>
#include <ctime>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"

namespace stepscope {

std::optional<Webhook> Webhook::Parse(std::string_view url) {
  static const LazyRE2 kUrl = {
      R"((https?://(?:[\w.-]+|\[[\da-fA-F:]+\])(?::\d{1,5})?)(/[!-~]*)?)"};
  Webhook webhook;
  if (!RE2::FullMatch(url, *kUrl, &webhook.origin, &webhook.path))
    return std::nullopt;
  if (webhook.path.empty()) webhook.path = "/";
  return webhook;
}

absl::Status Webhook::Post(const std::string& json) const {
  constexpr time_t kTimeoutMs = 5000;
  httplib::Client client(origin);
  client.set_connection_timeout(kTimeoutMs / 1000);
  client.set_max_timeout(kTimeoutMs);
  client.set_path_encode(false);
  // The OpenSSL that ships with the server knows no system's folders.
  for (const char* bundle : {"/etc/pki/tls/certs/ca-bundle.crt",
                             "/etc/ssl/certs/ca-certificates.crt"}) {
    if (std::getenv("SSL_CERT_FILE") == nullptr && access(bundle, R_OK) == 0)
      client.set_ca_cert_path(bundle);
  }
  const httplib::Result result = client.Post(path, json, "application/json");
  if (!result)
    return absl::UnavailableError(httplib::to_string(result.error()));
  const int status = result->status;
  if (status / 100 == 2) return absl::OkStatus();
  const std::string message =
      absl::StrCat("it answered with the status ", status);
  return status >= httplib::InternalServerError_500 ||
                 status == httplib::RequestTimeout_408 ||
                 status == httplib::TooManyRequests_429
             ? absl::UnavailableError(message)
             : absl::FailedPreconditionError(message);
}

}  // namespace stepscope
