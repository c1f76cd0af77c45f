// Where every door brings its queries: the access check, and the one bounded
// pool that answers them.
#ifndef STEPSCOPE_SERVICE_API_DISPATCHER_H_
#define STEPSCOPE_SERVICE_API_DISPATCHER_H_

#include <atomic>
#include <cstddef>
#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message.h"
#include "service/access/guard.h"
#include "service/api/methods.h"
#include "service/api/query_memory.h"
#include "service/base/worker_pool.h"
#include "service/registry/context.h"

namespace stepscope {

struct Call {
  Caller caller;  // From Guard::Authenticate.
  // --query-timeout applies too, from the moment that the work starts.
  absl::Time deadline = absl::InfiniteFuture();
  // Whether the client has gone. Asked on the pool, at most once a millisecond.
  std::function<bool()> cancelled = [] { return false; };
  // It lasts as long as the call, to cover the door's rendering too.
  QueryMemory::Lease memory = {};
};

// Thread-safe. Besides a method's own errors, a call can end UNAUTHENTICATED
// (revoked meanwhile), PERMISSION_DENIED, UNAVAILABLE (too many are waiting),
// DEADLINE_EXCEEDED or CANCELLED.
class Dispatcher {
 public:
  // A request of a query may be this large.
  static constexpr size_t kMaxRequestBytes = 4 << 20;

  explicit Dispatcher(Context& context);

  // A door posts a task, which calls Answer. The task holds `held_bytes` while
  // it waits, and never runs after an error.
  absl::Status Post(const Caller& caller, size_t held_bytes,
                    WorkerPool::Task task);
  // The task calls this before it parses a request of `bytes`.
  absl::Status AwaitRoomToParse(Call& call, size_t bytes);
  // The method gets a context that sees only the caller's models, and stops
  // reading the store when the call is over. A large query waits for memory.
  Method::Reply Answer(Call& call, const Method& method,
                       const google::protobuf::Message& request);

  size_t queued() const { return pool_.queued(); }
  size_t reserved_bytes() const { return memory_.held_bytes(); }

 private:
  Context& context_;
  std::atomic<size_t> held_bytes_ = 0;
  QueryMemory memory_;
  WorkerPool pool_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_DISPATCHER_H_
