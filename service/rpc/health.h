// gRPC's health service, which needs no token. The library's own would refuse
// compressed requests here, and has no limits.
#ifndef STEPSCOPE_SERVICE_RPC_HEALTH_H_
#define STEPSCOPE_SERVICE_RPC_HEALTH_H_

#include <memory>
#include <span>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "service/rpc/call.h"

namespace stepscope {

// Thread-safe.
class Health {
 public:
  // `services` share the health of the whole server, and must outlive this.
  explicit Health(std::span<const std::string_view> services)
      : services_(services) {}

  void Set(bool serving) ABSL_LOCKS_EXCLUDED(mutex_);

  std::shared_ptr<RpcCall> Check();
  std::shared_ptr<RpcCall> Watch();

 private:
  class HealthCall;

  const std::span<const std::string_view> services_;
  absl::Mutex mutex_;
  bool serving_ ABSL_GUARDED_BY(mutex_) = true;
  absl::flat_hash_map<const RpcCall*, std::shared_ptr<HealthCall>> watchers_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_HEALTH_H_
