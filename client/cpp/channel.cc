#include "client/cpp/channel.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "grpcpp/client_context.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace stepscope::push_internal {
namespace {

// The server allows a ping every 5 s, and may leave a socket unread for a while
// when it is overloaded.
constexpr int kKeepaliveIntervalMs = 60'000;
constexpr int kKeepaliveTimeoutMs = 60'000;

void FillIn(std::string& value, const char* variable) {
  const char* given = std::getenv(variable);
  if (value.empty() && given != nullptr) value = given;
}

absl::Status ReadFile(const std::string& path, std::string& text) {
  constexpr size_t kMaxBytes = 4 << 20;
  std::ifstream file(path, std::ios::binary);
  for (char c = 0; text.size() < kMaxBytes && file.get(c);) text += c;
  if (file.eof() || text.size() == kMaxBytes) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, absl::StrCat("cannot read ", path));
}

absl::Status ReadPem(const std::string& path, std::string_view kind,
                     std::string& pem) {
  if (path.empty()) return absl::OkStatus();
  absl::Status status = ReadFile(path, pem);
  if (!status.ok() || absl::StrContains(pem, absl::StrCat(kind, "-----")))
    return status;
  return absl::InvalidArgumentError(
      absl::StrCat(path, " has no PEM ", absl::AsciiStrToLower(kind)));
}

absl::Status ReadToken(Credentials& given, std::string& token) {
  constexpr size_t kMaxTokenBytes = 4096;
  if (given.token.empty() && given.token_file.empty()) {
    FillIn(given.token, "STEPSCOPE_TOKEN");
    FillIn(given.token_file, "STEPSCOPE_TOKEN_FILE");
  }
  const bool from_file = given.token.empty();
  if (from_file) {
    if (given.token_file.empty()) return absl::OkStatus();
    if (auto read = ReadFile(given.token_file, given.token); !read.ok())
      return read;
  }
  token = absl::StripAsciiWhitespace(
      absl::StripPrefix(given.token, "\xEF\xBB\xBF"));
  if (!token.empty() && token.size() <= kMaxTokenBytes &&
      std::ranges::all_of(token, absl::ascii_isgraph))
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      from_file ? given.token_file : "the token",
      " should be one word of ASCII, as `stepscope token` printed it"));
}

}  // namespace

absl::StatusOr<Secrets> Secrets::Read(Credentials credentials) {
  std::string tls;
  FillIn(tls, "STEPSCOPE_TLS");
  FillIn(credentials.tls_ca, "STEPSCOPE_TLS_CA");
  FillIn(credentials.tls_client_cert, "STEPSCOPE_TLS_CLIENT_CERT");
  FillIn(credentials.tls_client_key, "STEPSCOPE_TLS_CLIENT_KEY");
  Secrets secrets;
  if (!tls.empty() && !absl::SimpleAtob(tls, &secrets.tls))
    return absl::InvalidArgumentError("STEPSCOPE_TLS should be 1 or 0");
  if (credentials.tls_client_cert.empty() !=
      credentials.tls_client_key.empty()) {
    return absl::InvalidArgumentError(
        "a client certificate and its key go together");
  }
  secrets.tls |= credentials.tls || !credentials.tls_ca.empty() ||
                 !credentials.tls_client_cert.empty();
  absl::Status status = ReadToken(credentials, secrets.token);
  status.Update(ReadPem(credentials.tls_ca, "CERTIFICATE", secrets.ca_pem));
  status.Update(ReadPem(credentials.tls_client_cert, "CERTIFICATE",
                        secrets.certificate_pem));
  status.Update(
      ReadPem(credentials.tls_client_key, "PRIVATE KEY", secrets.key_pem));
  // Not PERMISSION_DENIED, which would read as the server's refusal.
  if (!status.ok()) return absl::InvalidArgumentError(status.message());
  return secrets;
}

void Secrets::AddTo(grpc::ClientContext& call) const {
  if (!token.empty())
    call.AddMetadata("authorization", absl::StrCat("Bearer ", token));
}

std::shared_ptr<grpc::Channel> NewChannel(const std::string& server,
                                          const Secrets& secrets,
                                          grpc::ChannelArguments& arguments) {
  // A job's `http_proxy` is meant for its downloads.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  return grpc::CreateCustomChannel(
      server,
      secrets.tls ? grpc::SslCredentials({secrets.ca_pem, secrets.key_pem,
                                          secrets.certificate_pem})
                  : grpc::InsecureChannelCredentials(),
      arguments);
}

}  // namespace stepscope::push_internal
