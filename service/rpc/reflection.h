// gRPC's reflection service, for any token. The library's own cannot be
// guarded, takes a thread for each stream, and would refuse compressed
// requests.
#ifndef STEPSCOPE_SERVICE_RPC_REFLECTION_H_
#define STEPSCOPE_SERVICE_RPC_REFLECTION_H_

#include <memory>
#include <span>
#include <string_view>

#include "service/rpc/call.h"

namespace stepscope {

// ServerReflectionInfo, of v1 or v1alpha. It lists `services`.
std::shared_ptr<RpcCall> NewReflectionCall(
    std::span<const std::string_view> services);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_REFLECTION_H_
