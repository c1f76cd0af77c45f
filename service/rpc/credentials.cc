#include "service/rpc/credentials.h"

#include <memory>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpc/credentials.h"

namespace stepscope {
namespace {

class Fetcher {
 public:
  explicit Fetcher(const TlsKeys& keys) : keys_(keys) {}

  // Only gRPC's C API can be asked for new keys at each handshake.
  grpc_server_credentials* NewCredentials() {
    return grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(
            keys_.mutual()
                ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
            &Fetch, this));
  }

 private:
  static grpc_ssl_certificate_config_reload_status Fetch(
      void* fetcher, grpc_ssl_server_certificate_config** config) {
    Fetcher& self = *static_cast<Fetcher*>(fetcher);
    const absl::MutexLock lock(self.mutex_);
    const std::shared_ptr<const TlsFiles> pem = self.keys_.contents();
    if (std::exchange(self.given_, pem) == pem)
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    const grpc_ssl_pem_key_cert_pair pair = {pem->key.c_str(),
                                             pem->certificate.c_str()};
    *config = grpc_ssl_server_certificate_config_create(
        self.keys_.mutual() ? pem->client_ca.c_str() : nullptr, &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const TlsKeys& keys_;
  absl::Mutex mutex_;
  std::shared_ptr<const TlsFiles> given_ ABSL_GUARDED_BY(mutex_);
};

class Credentials : private Fetcher, public grpc::ServerCredentials {
 public:
  explicit Credentials(const TlsKeys& keys)
      : Fetcher(keys), ServerCredentials(NewCredentials()) {}
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const TlsKeys& keys) {
  if (!keys.enabled()) return grpc::InsecureServerCredentials();
  return std::make_shared<Credentials>(keys);
}

}  // namespace stepscope
