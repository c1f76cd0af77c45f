// Accepts the server's connections, so that their buffers can be kept small.
//
// Left to itself, gRPC has each connection allocate its next read ahead of
// time, twice as large as its last. A thousand workers that send half a
// megabyte a step then hold 700 MB while idle. Under memory pressure it
// allocates only what has been announced, but it also refuses calls. So
// connections, and nothing else, get a quota that is always spent.
#ifndef STEPSCOPE_SERVICE_RPC_LISTENER_H_
#define STEPSCOPE_SERVICE_RPC_LISTENER_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/synchronization/notification.h"
#include "grpc/event_engine/event_engine.h"
#include "grpcpp/passive_listener.h"
#include "grpcpp/resource_quota.h"
#include "service/api/listen_address.h"
#include "service/rpc/connections.h"

namespace stepscope {

class Listener {
 public:
  // Hands each connection to `server`, which has started.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(
      const ListenAddress& address, bool carries_tls,
      std::shared_ptr<Connections> connections,
      std::shared_ptr<grpc::experimental::PassiveListener> server);
  // Once it returns, no connection is handed over any more.
  ~Listener();

  int port() const { return port_; }

 private:
  Listener() = default;

  std::shared_ptr<grpc_event_engine::experimental::EventEngine> engine_ =
      grpc_event_engine::experimental::GetDefaultEventEngine();
  grpc::ResourceQuota quota_{"connections"};
  absl::Notification stopped_;
  std::unique_ptr<grpc_event_engine::experimental::EventEngine::Listener>
      listener_;
  int port_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_LISTENER_H_
