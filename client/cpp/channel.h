// The way to a server, for the push library and the command line.
#ifndef STEPSCOPE_CLIENT_CPP_CHANNEL_H_
#define STEPSCOPE_CLIENT_CPP_CHANNEL_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "client/cpp/credentials.h"

namespace grpc {
class Channel;
class ChannelArguments;
class ClientContext;
}  // namespace grpc

namespace stepscope::push_internal {

// `given`, else $STEPSCOPE_SERVER, else this machine's, if that is HOST:PORT.
absl::StatusOr<std::string> FindServer(std::string given);

// Credentials with their variables and files read.
struct Secrets {
  static absl::StatusOr<Secrets> Read(Credentials credentials);

  void AddTo(grpc::ClientContext& call) const;

  std::string token;
  bool tls = false;
  std::string ca_pem;
  std::string certificate_pem;
  std::string key_pem;
};

// Adds to `arguments` what every client needs.
std::shared_ptr<grpc::Channel> NewChannel(const std::string& server,
                                          const Secrets& secrets,
                                          grpc::ChannelArguments& arguments);

// Whether the server refused the token, which is no fault of the request.
inline bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status);
}

}  // namespace stepscope::push_internal

#endif  // STEPSCOPE_CLIENT_CPP_CHANNEL_H_
