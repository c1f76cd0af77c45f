#include "service/http/origin.h"

#include <arpa/inet.h>

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace stepscope {
namespace {

// The port is not compared: tunnels and containers change it.
std::string NameOf(std::string_view host) {
  const bool is_ipv6 = absl::ConsumePrefix(&host, "[");
  return absl::AsciiStrToLower(
      absl::StripSuffix(host.substr(0, host.find(is_ipv6 ? ']' : ':')), "."));
}

bool IsAddress(const std::string& name) {
  in6_addr address;
  return inet_pton(AF_INET, name.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

}  // namespace

absl::Status CheckOrigin(const HttpRequest& request) {
  const std::string_view origin = request.Header("Origin");
  const std::string_view site = request.Header("Sec-Fetch-Site");
  // Browsers send no Origin for an image or a script. A link may be followed.
  const bool is_embedded = (site == "cross-site" || site == "same-site") &&
                           request.Header("Sec-Fetch-Dest") != "document";
  const std::string_view page_host =
      absl::StripPrefix(absl::StripPrefix(origin, "http://"), "https://");
  // The browser's own word holds even behind a proxy that rewrites Host.
  const bool is_own = origin.empty() || site == "same-origin" ||
                      absl::EqualsIgnoreCase(page_host, request.Header("Host"));
  if (is_own && !is_embedded) return absl::OkStatus();
  std::string reason =
      "a page of another origin may not use a server that has no --tokens";
  // Without TLS, the server's own page looks so if a proxy rewrites Host.
  if (site.empty()) {
    absl::StrAppend(&reason,
                    ". If this is the dashboard behind a proxy, pass the "
                    "browser's Host on (in nginx, `proxy_set_header Host "
                    "$http_host;`), and start the server with `--http-hosts ",
                    NameOf(page_host), "`");
  }
  return absl::PermissionDeniedError(reason);
}

absl::Status CheckHost(const HttpRequest& request,
                       std::span<const std::string> allowed) {
  const std::string name = NameOf(request.Header("Host"));
  if (name.empty() || name == "localhost" || name.ends_with(".localhost") ||
      IsAddress(name) ||
      std::ranges::any_of(allowed, [&](const std::string& host) {
        return host == "*" || NameOf(host) == name;
      })) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(absl::StrCat(
      "a server that has no --tokens does not answer to the name \"", name,
      "\" unless --http-hosts lists it"));
}

}  // namespace stepscope
