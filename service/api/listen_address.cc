#include "service/api/listen_address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"

namespace stepscope {

std::optional<HostAndPort> SplitHostAndPort(std::string_view text) {
  const size_t colon = text.rfind(':');
  uint32_t port = 0;
  if (colon == std::string_view::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX)
    return std::nullopt;
  return HostAndPort{
      absl::StripSuffix(absl::StripPrefix(text.substr(0, colon), "["), "]"),
      static_cast<uint16_t>(port)};
}

absl::StatusOr<SocketAddresses> LookUp(const std::string& host, int port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV,
                          .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), absl::StrCat(port).c_str(),
                                    &hints, &found)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot resolve ", host, ": ", gai_strerror(error)));
  }
  return SocketAddresses(found, &freeaddrinfo);
}

std::string ListenAddress::WithPort(int other_port) const {
  return absl::StrContains(host, ':')
             ? absl::StrCat("[", host, "]:", other_port)
             : absl::StrCat(host, ":", other_port);
}

absl::StatusOr<ListenAddress> ResolveListenAddress(
    std::string_view flag, std::string_view host_and_port) {
  const std::optional<HostAndPort> parts = SplitHostAndPort(host_and_port);
  if (!parts) {
    return absl::InvalidArgumentError(
        absl::StrCat(flag, " takes HOST:PORT, not ", host_and_port));
  }
  const std::string_view host = parts->host;
  ListenAddress address{.port = parts->port};
  ASSIGN_OR_RETURN(
      const SocketAddresses found,
      LookUp(host.empty() ? "0.0.0.0" : std::string(host), address.port));
  const addrinfo* chosen = found.get();
  while (chosen->ai_family != AF_INET && chosen->ai_next != nullptr)
    chosen = chosen->ai_next;
  std::array<char, NI_MAXHOST> numeric{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, numeric.data(),
              numeric.size(), nullptr, 0, NI_NUMERICHOST);
  address.host = numeric.data();
  address.loopback = address.host.starts_with("127.") || address.host == "::1";
  return address;
}

absl::StatusOr<FileDescriptor> Bind(const ListenAddress& address) {
  ASSIGN_OR_RETURN(const SocketAddresses found,
                   LookUp(address.host, address.port));
  FileDescriptor bound(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (!bound.valid() ||
      setsockopt(bound.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(bound.get(), found->ai_addr, found->ai_addrlen) != 0) {
    const int error = errno;
    return absl::ErrnoToStatus(
        error,
        absl::StrCat("cannot listen on ", address.WithPort(address.port)));
  }
  return bound;
}

}  // namespace stepscope
