#ifndef STEPSCOPE_SERVICE_HTTP_SERVER_H_
#define STEPSCOPE_SERVICE_HTTP_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/access/guard.h"
#include "service/access/tls_keys.h"
#include "service/api/dispatcher.h"
#include "service/api/listen_address.h"
#include "service/http/options.h"
#include "service/registry/context.h"

namespace stepscope {

// The HTTP door to the service: see docs/http.md.
class HttpServer {
 public:
  // The last four must outlive the server.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(
      const ListenAddress& address, const HttpOptions& options,
      Context& context, const Guard& guard, const TlsKeys& tls,
      Dispatcher& dispatcher);
  virtual ~HttpServer() = default;

  virtual int port() const = 0;

  // /readyz fails from now on, and the rest is still served.
  virtual void SetDraining() = 0;
  // Takes no more requests, and lets those under way end. Cancels what is left
  // at `deadline`.
  virtual void Drain(absl::Time deadline) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_SERVER_H_
