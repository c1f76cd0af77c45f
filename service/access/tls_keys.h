// The server's certificate and key, which can change while it runs.
#ifndef STEPSCOPE_SERVICE_ACCESS_TLS_KEYS_H_
#define STEPSCOPE_SERVICE_ACCESS_TLS_KEYS_H_

#include <memory>
#include <string>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

// OpenSSL's SSL_CTX.
struct ssl_ctx_st;

namespace stepscope {

// The paths of PEM files, or their contents.
struct TlsFiles {
  bool operator==(const TlsFiles&) const = default;

  std::string certificate;  // With its chain. Empty for no TLS.
  std::string key;
  std::string client_ca;  // If not empty, clients need a certificate from it.
};

// Thread-safe.
class TlsKeys {
 public:
  // Holds nothing until Reload succeeds.
  explicit TlsKeys(TlsFiles paths = {});

  bool enabled() const { return !paths_.certificate.empty(); }
  bool mutual() const { return !paths_.client_ca.empty(); }

  // Reads the files, and says whether they had changed. If they do not belong
  // together, as halfway through a renewal, the former ones stay in use.
  absl::StatusOr<bool> Reload() ABSL_LOCKS_EXCLUDED(mutex_);

  // The same object until the files change.
  std::shared_ptr<const TlsFiles> contents() const ABSL_LOCKS_EXCLUDED(mutex_);

  // Has each handshake of an OpenSSL server use the files of that moment, and
  // ask for a client certificate if `mutual`. This must outlive `context`.
  void Install(ssl_ctx_st* context) const;

 private:
  struct Loaded;

  std::shared_ptr<const Loaded> loaded() const ABSL_LOCKS_EXCLUDED(mutex_);

  const TlsFiles paths_;
  mutable absl::Mutex mutex_;
  std::shared_ptr<const Loaded> loaded_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_ACCESS_TLS_KEYS_H_
