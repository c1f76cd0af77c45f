#include "service/rpc/listener.h"

#include <netdb.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "grpc/event_engine/endpoint_config.h"
#include "grpc/event_engine/memory_allocator.h"
#include "grpc/impl/channel_arg_names.h"
#include "service/base/log.h"
#include "service/rpc/metered_endpoint.h"

namespace stepscope {
namespace {

namespace engine = grpc_event_engine::experimental;

class Config : public engine::EndpointConfig {
 public:
  explicit Config(grpc::ResourceQuota& quota) : quota_(quota) {}

  std::optional<int> GetInt(std::string_view key) const override {
    // Or a second server would share the port, unnoticed.
    return key == GRPC_ARG_ALLOW_REUSEPORT ? std::optional(0) : std::nullopt;
  }
  std::optional<std::string_view> GetString(
      std::string_view /*key*/) const override {
    return std::nullopt;
  }
  void* GetVoidPointer(std::string_view key) const override {
    return key == GRPC_ARG_RESOURCE_QUOTA ? quota_.c_resource_quota() : nullptr;
  }

 private:
  grpc::ResourceQuota& quota_;
};

// Required, though connections allocate from the quota instead.
class NoAllocators : public engine::MemoryAllocatorFactory {
 public:
  engine::MemoryAllocator CreateMemoryAllocator(
      std::string_view /*name*/) override {
    return {};
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(
    const ListenAddress& address, bool carries_tls,
    std::shared_ptr<Connections> connections,
    std::shared_ptr<grpc::experimental::PassiveListener> server) {
  std::unique_ptr<Listener> self(new Listener);
  // Overdrawn, not 0: gRPC counts free bytes as a signed number, and starts to
  // reclaim memory whenever that turns negative. This way it never turns.
  constexpr int64_t kOverdraftBytes = int64_t{1} << 40;
  self->quota_.Resize(static_cast<size_t>(-kOverdraftBytes));
  ASSIGN_OR_RETURN(
      self->listener_,
      self->engine_->CreateListener(
          [server = std::move(server), carries_tls,
           connections = std::move(connections), engine = self->engine_](
              std::unique_ptr<engine::EventEngine::Endpoint> endpoint,
              engine::MemoryAllocator /*unused*/) {
            endpoint =
                Meter(std::move(endpoint), carries_tls, connections, engine);
            if (endpoint == nullptr) return;
            const absl::Status status =
                server->AcceptConnectedEndpoint(std::move(endpoint));
            if (!status.ok())
              Log(LogLevel::kWarning, "dropped a connection",
                  {{"cause", status.message()}});
          },
          [&stopped = self->stopped_](const absl::Status& /*status*/) {
            stopped.Notify();
          },
          Config(self->quota_), std::make_unique<NoAllocators>()));
  ASSIGN_OR_RETURN(const SocketAddresses found,
                   LookUp(address.host, address.port));
  ASSIGN_OR_RETURN(self->port_,
                   self->listener_->Bind({found->ai_addr, found->ai_addrlen}));
  RETURN_IF_ERROR(self->listener_->Start());
  return self;
}

Listener::~Listener() {
  if (!listener_) return;
  listener_.reset();
  stopped_.WaitForNotification();
}

}  // namespace stepscope
