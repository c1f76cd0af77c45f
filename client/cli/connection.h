// Calls to a server, by method name.
#ifndef STEPSCOPE_CLIENT_CLI_CONNECTION_H_
#define STEPSCOPE_CLIENT_CLI_CONNECTION_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/credentials.h"

namespace google::protobuf {
class MessageLite;
}  // namespace google::protobuf

namespace stepscope::cli {

struct ServerOptions {
  std::string address;
  Credentials credentials;
  // How long an answer may take.
  absl::Duration timeout = absl::Minutes(1);
};

// A `method` is such as "QueryService/GetOp". Errors are worded for the user.
class Connection {
 public:
  using Message = google::protobuf::MessageLite;

  virtual ~Connection() = default;

  virtual absl::Status Call(std::string_view method, const Message& request,
                            Message& reply) = 0;

  // Fills `reply` and calls `on_reply` for each message of a streamed answer,
  // until that fails. A stream takes as long as it takes: no timeout applies.
  virtual absl::Status Stream(std::string_view method, const Message& request,
                              Message& reply,
                              absl::FunctionRef<absl::Status()> on_reply) = 0;

  // Whether anything answers at the address.
  virtual absl::Status Reach() = 0;

  virtual const ServerOptions& options() const = 0;
};

// Connects at the first call.
std::unique_ptr<Connection> NewConnection(const ServerOptions& options);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_CONNECTION_H_
