#include "client/cli/connection.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cpp/channel.h"
#include "core/base/status_macros.h"
#include "google/protobuf/empty.pb.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/support/channel_arguments.h"
#include "grpcpp/support/proto_buffer_reader.h"

namespace stepscope::cli {
namespace {

using push_internal::Secrets;

constexpr int kConnectTimeoutMs = 5'000;

std::shared_ptr<grpc::Channel> Connect(const std::string& address,
                                       const Secrets& secrets) {
  grpc::ChannelArguments arguments;
  // Despite its name, this is how long one attempt to connect may take.
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kConnectTimeoutMs);
  return push_internal::NewChannel(address, secrets, arguments);
}

// gRPC's account of a failed connection ends with the part that matters.
std::string RootCause(std::string_view message, const Secrets& secrets) {
  if (absl::StrContains(message, "resolv") ||
      absl::StrContains(message, "DNS")) {
    return "its name does not resolve";
  }
  if (absl::StrContains(message, "CERTIFICATE_VERIFY_FAILED") ||
      absl::StrContains(message, "certificate verify failed")) {
    return "its certificate has expired, or is not from a trusted authority "
           "(see --tls-ca)";
  }
  if (absl::StrContains(message, "not in peer certificate"))
    return "its certificate is for another name";
  if (absl::StrContains(message, "wrong version number"))
    return "it does not use TLS";
  if (absl::StrContains(message, "http1.x server"))
    return "that is an HTTP port, and --server takes the one for gRPC";
  const size_t colon = message.rfind(": ");
  const std::string_view cause =
      colon == std::string_view::npos ? message : message.substr(colon + 2);
  // A TLS server hangs up on these without a word.
  const bool hung_up = std::ranges::any_of(
      std::array{"closed", "reset by peer", "Broken pipe", "alert"},
      [&](const char* sign) { return absl::StrContains(message, sign); });
  if (!hung_up) return std::string(cause);
  return absl::StrCat(
      cause, secrets.tls ? " (does it need another --tls-client-cert?)"
                         : " (does it need --tls-ca FILE, or for a public "
                           "authority --tls?)");
}

std::string PathOf(std::string_view method) {
  return absl::StrCat("/stepscope.v1.", method);
}

class GrpcConnection final : public Connection {
 public:
  explicit GrpcConnection(const ServerOptions& options) : options_(options) {}

  absl::Status Call(std::string_view method, const Message& request,
                    Message& reply) override {
    return Unary(PathOf(method), request, reply);
  }

  absl::Status Stream(std::string_view method, const Message& request,
                      Message& reply,
                      absl::FunctionRef<absl::Status()> on_reply) override {
    grpc::ClientContext context;
    return Exchange(context, PathOf(method), request, reply, on_reply);
  }

  absl::Status Reach() override {
    google::protobuf::Empty empty;
    return Unary("/grpc.health.v1.Health/Check", empty, empty);
  }

  const ServerOptions& options() const override { return options_; }

 private:
  absl::Status Unary(const std::string& path, const Message& request,
                     Message& reply) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + options_.timeout));
    return Exchange(context, path, request, reply,
                    [] { return absl::OkStatus(); });
  }

  // On the wire, a unary call is a stream with one reply.
  absl::Status Exchange(grpc::ClientContext& context, const std::string& path,
                        const Message& request, Message& reply,
                        absl::FunctionRef<absl::Status()> on_reply) {
    if (channel_ == nullptr) {
      ASSIGN_OR_RETURN(secrets_, Secrets::Read(options_.credentials));
      channel_ = Connect(options_.address, secrets_);
    }
    secrets_.AddTo(context);
    grpc::CompletionQueue queue;
    const auto succeeds = [&queue] {
      void* tag = nullptr;
      bool ok = false;
      return queue.Next(&tag, &ok) && ok;
    };
    const auto call =
        grpc::GenericStub(channel_).PrepareCall(&context, path, &queue);
    call->StartCall(this);
    const bool started = succeeds();
    if (started) {
      const grpc::Slice bytes(request.SerializeAsString());
      call->WriteLast(grpc::ByteBuffer(&bytes, 1), {}, this);
      succeeds();
    }

    absl::Status handled;
    while (started && handled.ok()) {
      grpc::ByteBuffer buffer;
      call->Read(&buffer, this);
      if (!succeeds()) break;
      grpc::ProtoBufferReader reader(&buffer);
      handled = reply.ParseFromZeroCopyStream(&reader)
                    ? on_reply()
                    : absl::DataLossError("the server's reply is malformed");
    }
    if (!handled.ok()) context.TryCancel();
    grpc::Status status;
    call->Finish(&status, this);
    succeeds();
    RETURN_IF_ERROR(handled);
    return Explain(status, started);
  }

  absl::Status Explain(const grpc::Status& status, bool started) const {
    const auto code = static_cast<absl::StatusCode>(status.error_code());
    const std::string message = status.error_message();
    // The server's own limits name their flags.
    if (code == absl::StatusCode::kDeadlineExceeded &&
        !absl::StrContains(message, "(--")) {
      return {code, absl::StrCat(options_.address, " did not answer within ",
                                 absl::FormatDuration(options_.timeout),
                                 " (see --timeout)")};
    }
    if (!started) {
      return absl::UnavailableError(absl::StrCat("cannot reach the server at ",
                                                 options_.address, ": ",
                                                 RootCause(message, secrets_)));
    }
    if (code == absl::StatusCode::kUnavailable) {
      return {code,
              absl::StrCat(options_.address, " is unavailable: ", message)};
    }
    if (message.empty()) {
      return {code, absl::StrCat(options_.address, " answered ",
                                 absl::StatusCodeToString(code))};
    }
    return {code, message};
  }

  const ServerOptions options_;
  Secrets secrets_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace

std::unique_ptr<Connection> NewConnection(const ServerOptions& options) {
  return std::make_unique<GrpcConnection>(options);
}

}  // namespace stepscope::cli
