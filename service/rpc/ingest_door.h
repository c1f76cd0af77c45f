// IngestService: the queues that requests wait in, and the threads that decode
// them.
#ifndef STEPSCOPE_SERVICE_RPC_INGEST_DOOR_H_
#define STEPSCOPE_SERVICE_RPC_INGEST_DOOR_H_

#include <atomic>
#include <cstddef>
#include <memory>

#include "service/base/counters.h"
#include "service/base/worker_pool.h"
#include "service/ingest/ingestor.h"
#include "service/ingest/rate_limiter.h"
#include "service/registry/context.h"
#include "service/rpc/call.h"

namespace stepscope {

class IngestDoor {
 public:
  IngestDoor(Context& context, Ingestor& ingestor);

  std::shared_ptr<RpcCall> Push();
  std::shared_ptr<RpcCall> PushStream();

 private:
  class PushCall;

  Context& context_;
  Ingestor& ingestor_;
  RateLimiter rates_{context_.options};
  std::atomic<size_t> streams_ = 0;
  std::atomic<size_t> large_requests_ = 0;  // Waiting or being decoded.

  // Large requests have a queue of their own, so that they stall no others.
  // The other pool feeds it, so it is the last to stop.
  WorkerPool large_pool_;
  WorkerPool pool_;

  GaugeWatch gauges_[4];
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_INGEST_DOOR_H_
