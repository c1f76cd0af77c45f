#ifndef STEPSCOPE_SERVICE_API_LISTEN_ADDRESS_H_
#define STEPSCOPE_SERVICE_API_LISTEN_ADDRESS_H_

#include <netdb.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "service/store/file_descriptor.h"

namespace stepscope {

struct ListenAddress {
  // "127.0.0.1:7420" or "[::1]:7420".
  std::string WithPort(int other_port) const;

  std::string host;  // Numeric.
  int port = 0;
  bool loopback = false;
};

struct HostAndPort {
  std::string_view host;  // Without brackets.
  uint16_t port = 0;
};
std::optional<HostAndPort> SplitHostAndPort(std::string_view text);

using SocketAddresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;
absl::StatusOr<SocketAddresses> LookUp(const std::string& host, int port);

// Resolves HOST:PORT to one address, preferring IPv4. An empty host is every
// interface.
absl::StatusOr<ListenAddress> ResolveListenAddress(
    std::string_view flag, std::string_view host_and_port);

// A socket that is bound to `address`, and does not listen yet. Without
// SO_REUSEPORT, or a second server would share the port unnoticed.
absl::StatusOr<FileDescriptor> Bind(const ListenAddress& address);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_LISTEN_ADDRESS_H_
