// QueryService and AdminService.
#ifndef STEPSCOPE_SERVICE_RPC_QUERY_DOOR_H_
#define STEPSCOPE_SERVICE_RPC_QUERY_DOOR_H_

#include <memory>

#include "service/api/dispatcher.h"
#include "service/api/methods.h"
#include "service/base/worker_pool.h"
#include "service/registry/context.h"
#include "service/rpc/call.h"

namespace stepscope {

std::shared_ptr<RpcCall> NewQueryCall(Dispatcher& dispatcher,
                                      const Method& method);

// The copy is made and read on `pool`.
std::shared_ptr<RpcCall> NewBackupCall(Context& context, WorkerPool& pool);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_QUERY_DOOR_H_
