#include "service/access/tls_keys.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"
#include "service/access/small_file.h"

namespace stepscope {
namespace {

template <auto kFree>
struct Freer {
  void operator()(auto* object) const { kFree(object); }
};
template <typename Object, auto kFree>
using Owned = std::unique_ptr<Object, Freer<kFree>>;
using Certificates = std::vector<Owned<X509, X509_free>>;

Owned<BIO, BIO_free> Open(const std::string& pem) {
  return Owned<BIO, BIO_free>(
      BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
}

absl::Status Problem(const std::string& path, const char* what) {
  ERR_clear_error();
  return absl::InvalidArgumentError(absl::StrCat(path, " ", what));
}

absl::StatusOr<Certificates> ReadCertificates(const std::string& path,
                                              const std::string& pem) {
  const auto text = Open(pem);
  Certificates certificates;
  while (X509* next = PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr))
    certificates.emplace_back(next);
  if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
    return Problem(path, "has a damaged certificate");
  if (certificates.empty()) return Problem(path, "has no PEM certificate");
  ERR_clear_error();
  return certificates;
}

// An authority that has signed nothing, and whose key is gone. Given none at
// all, gRPC would go on with the former ones.
std::string MakeIdleAuthority() {
  const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_EC_gen("P-256"));
  const Owned<X509, X509_free> certificate(X509_new());
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 0);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), EVP_sha256());
  const Owned<BIO, BIO_free> pem(BIO_new(BIO_s_mem()));
  PEM_write_bio_X509(pem.get(), certificate.get());
  std::string text(BIO_ctrl_pending(pem.get()), '\0');
  BIO_read(pem.get(), text.data(), static_cast<int>(text.size()));
  return text;
}

// Each stands alone, as a token's line does.
std::string SoundAuthorities(std::string_view pem) {
  static const absl::NoDestructor<std::string> kIdle(MakeIdleAuthority());
  std::string sound;
  while (!pem.empty()) {
    const std::string block(pem.substr(0, pem.find("\n-----BEGIN ", 1)));
    if (ReadCertificates("", block).ok()) absl::StrAppend(&sound, block, "\n");
    pem.remove_prefix(block.size());
  }
  return sound.empty() ? *kIdle : sound;
}

}  // namespace

struct TlsKeys::Loaded {
  absl::Status ReadOwn(const TlsFiles& paths) {
    ASSIGN_OR_RETURN(pem.certificate, ReadSmallFile(paths.certificate));
    ASSIGN_OR_RETURN(pem.key, ReadSmallFile(paths.key));
    return Parse(paths);
  }

  absl::Status Parse(const TlsFiles& paths) {
    ASSIGN_OR_RETURN(chain,
                     ReadCertificates(paths.certificate, pem.certificate));
    // With no password at all, OpenSSL would ask for one at the terminal.
    char password[] = "";
    key.reset(PEM_read_bio_PrivateKey(Open(pem.key).get(), nullptr, nullptr,
                                      password));
    if (!key) return Problem(paths.key, "has no unencrypted PEM private key");
    if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
      return Problem(
          paths.key,
          absl::StrCat("is not the key of ", paths.certificate).c_str());
    }
    if (!paths.client_ca.empty()) {
      ASSIGN_OR_RETURN(const Certificates authorities,
                       ReadCertificates(paths.client_ca, pem.client_ca));
      client_ca.reset(X509_STORE_new());
      // As on the gRPC port, an authority need not be a root.
      X509_STORE_set_flags(client_ca.get(), X509_V_FLAG_PARTIAL_CHAIN);
      for (const auto& authority : authorities)
        X509_STORE_add_cert(client_ca.get(), authority.get());
    }
    // What OpenSSL would refuse at every handshake, it refuses here.
    const Owned<SSL_CTX, SSL_CTX_free> context(
        SSL_CTX_new(TLS_server_method()));
    const Owned<SSL, SSL_free> trial(SSL_new(context.get()));
    if (!trial || !Use(trial.get()))
      return Problem(paths.certificate, "has too weak a key or signature");
    return absl::OkStatus();
  }

  bool Use(SSL* connection) const {
    SSL_certs_clear(connection);
    bool ok = SSL_use_cert_and_key(connection, chain.front().get(), key.get(),
                                   nullptr, /*override=*/1) == 1;
    for (size_t i = 1; i < chain.size(); ++i)
      ok = ok && SSL_add1_chain_cert(connection, chain[i].get()) == 1;
    return ok && (!client_ca ||
                  SSL_set1_verify_cert_store(connection, client_ca.get()) == 1);
  }

  TlsFiles pem;
  Certificates chain;
  Owned<EVP_PKEY, EVP_PKEY_free> key;
  Owned<X509_STORE, X509_STORE_free> client_ca;
};

TlsKeys::TlsKeys(TlsFiles paths) : paths_(std::move(paths)) {}

absl::StatusOr<bool> TlsKeys::Reload() {
  if (!enabled()) return false;
  const std::shared_ptr<const Loaded> now = loaded();
  auto next = std::make_shared<Loaded>();
  // No error may keep an authority that was removed.
  absl::Status status;
  if (mutual()) {
    const absl::StatusOr<std::string> file = ReadSmallFile(paths_.client_ca);
    status = file.ok() ? ReadCertificates(paths_.client_ca, *file).status()
                       : file.status();
    next->pem.client_ca = SoundAuthorities(file.value_or(""));
  }
  if (absl::Status own = next->ReadOwn(paths_); !own.ok()) {
    if (!now) return own;
    status.Update(own);
    next->pem.certificate = now->pem.certificate;
    next->pem.key = now->pem.key;
    RETURN_IF_ERROR(next->Parse(paths_));
  }
  const bool changed = !now || now->pem != next->pem;
  if (changed) {
    const absl::MutexLock lock(mutex_);
    loaded_ = std::move(next);
  }
  RETURN_IF_ERROR(status);
  return changed;
}

std::shared_ptr<const TlsFiles> TlsKeys::contents() const {
  const std::shared_ptr<const Loaded> now = loaded();
  if (!now) return nullptr;
  return {now, &now->pem};
}

void TlsKeys::Install(SSL_CTX* context) const {
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  // A resumed session would skip the check against a renewed client CA.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_num_tickets(context, 0);
  if (mutual()) {
    SSL_CTX_set_verify(
        context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  }
  SSL_CTX_set_cert_cb(
      context,
      [](SSL* connection, void* self) {
        const auto now = static_cast<const TlsKeys*>(self)->loaded();
        return now && now->Use(connection) ? 1 : 0;
      },
      const_cast<TlsKeys*>(this));
}

std::shared_ptr<const TlsKeys::Loaded> TlsKeys::loaded() const {
  const absl::MutexLock lock(mutex_);
  return loaded_;
}

}  // namespace stepscope
