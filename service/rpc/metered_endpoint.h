#ifndef STEPSCOPE_SERVICE_RPC_METERED_ENDPOINT_H_
#define STEPSCOPE_SERVICE_RPC_METERED_ENDPOINT_H_

#include <cstdint>
#include <memory>
#include <string_view>

#include "grpc/event_engine/event_engine.h"
#include "service/rpc/connections.h"

namespace stepscope {

using grpc_event_engine::experimental::EventEngine;

// `endpoint`, reading only when `connections` lets it. Null if there are too
// many connections.
std::unique_ptr<EventEngine::Endpoint> Meter(
    std::unique_ptr<EventEngine::Endpoint> endpoint, bool carries_tls,
    std::shared_ptr<Connections> connections,
    std::shared_ptr<EventEngine> engine);

// gRPC tells a call nothing of its connection but the peer's address. So a
// metered endpoint gives its connection's id as that, and this reads it back.
uint64_t ConnectionIdOf(std::string_view peer);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_METERED_ENDPOINT_H_
