#include "client/cpp/channel.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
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

// The first object of its kind in `pem`, or null.
template <typename Object>
auto FromPem(const std::string& pem,
             Object* (*read)(BIO*, Object**, pem_password_cb*, void*),
             void (*free)(Object*)) {
  const std::unique_ptr<BIO, int (*)(BIO*)> text(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), &BIO_free);
  // With no password at all, OpenSSL would ask for one at the terminal.
  char password[] = "";
  return std::unique_ptr<Object, void (*)(Object*)>(
      read(text.get(), nullptr, nullptr, password), free);
}

// gRPC would say only that it has no address to connect to.
absl::Status ReadPems(const Credentials& paths, Secrets& secrets) {
  const auto problem = [](const auto&... words) {
    ERR_clear_error();
    return absl::InvalidArgumentError(absl::StrCat(words...));
  };
  absl::Status status;
  if (!paths.tls_ca.empty()) {
    status = ReadFile(paths.tls_ca, secrets.ca_pem);
    if (status.ok() && !FromPem(secrets.ca_pem, PEM_read_bio_X509, X509_free))
      return problem(paths.tls_ca, " has no PEM certificate");
  }
  if (paths.tls_client_cert.empty()) return status;
  status.Update(ReadFile(paths.tls_client_cert, secrets.certificate_pem));
  status.Update(ReadFile(paths.tls_client_key, secrets.key_pem));
  if (!status.ok()) return status;
  const auto certificate =
      FromPem(secrets.certificate_pem, PEM_read_bio_X509, X509_free);
  if (!certificate)
    return problem(paths.tls_client_cert, " has no PEM certificate");
  const auto key =
      FromPem(secrets.key_pem, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!key)
    return problem(paths.tls_client_key, " has no unencrypted PEM private key");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return problem(paths.tls_client_key, " is not the key of ",
                   paths.tls_client_cert);
  }
  return status;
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

absl::StatusOr<std::string> FindServer(std::string given) {
  const char* source = given.empty() ? "STEPSCOPE_SERVER" : "the server";
  FillIn(given, "STEPSCOPE_SERVER");
  absl::StripAsciiWhitespace(&given);
  if (given.empty()) return "127.0.0.1:7420";
  // gRPC would take a URL for a host's name, assume port 443, and wrap 65536.
  const size_t colon = given.rfind(':');
  if (int port = 0; colon != std::string::npos &&
                    !given.starts_with("http://") &&
                    !given.starts_with("https://") &&
                    absl::SimpleAtoi(given.substr(colon + 1), &port) &&
                    port > 0 && port <= UINT16_MAX) {
    return given;
  }
  return absl::InvalidArgumentError(absl::StrCat(
      source, " should be HOST:PORT, such as 127.0.0.1:7420, not '", given,
      "'"));
}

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
  status.Update(ReadPems(credentials, secrets));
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
