#ifndef STEPSCOPE_SERVICE_RPC_SERVER_H_
#define STEPSCOPE_SERVICE_RPC_SERVER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/access/guard.h"
#include "service/access/tls_keys.h"
#include "service/api/dispatcher.h"
#include "service/api/listen_address.h"
#include "service/ingest/ingestor.h"
#include "service/registry/context.h"

namespace stepscope {

// The gRPC door to the service, with reflection and health.
class RpcServer {
 public:
  // All but `address` must outlive the server.
  static absl::StatusOr<std::unique_ptr<RpcServer>> Start(
      const ListenAddress& address, Context& context, const Guard& guard,
      const TlsKeys& tls, Dispatcher& dispatcher, Ingestor& ingestor);
  virtual ~RpcServer() = default;

  virtual int port() const = 0;

  // Ends the calls, idle ones too, that the tokens no longer permit.
  virtual void OnTokensChanged() = 0;

  // Takes no more calls, and lets those under way end. Cancels what is left at
  // `deadline`.
  virtual void Drain(absl::Time deadline) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_SERVER_H_
