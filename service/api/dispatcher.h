// Where every door brings its queries: the access check, and the bounded
// pools that answer them.
#ifndef STEPSCOPE_SERVICE_API_DISPATCHER_H_
#define STEPSCOPE_SERVICE_API_DISPATCHER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message.h"
#include "service/access/guard.h"
#include "service/api/methods.h"
#include "service/base/large_work.h"
#include "service/base/worker_pool.h"
#include "service/registry/context.h"

namespace stepscope {

struct Call {
  Caller caller;  // From Guard::Authenticate.
  // --query-timeout applies too, from the moment that the work starts.
  absl::Time deadline = absl::InfiniteFuture();
  // Whether the client has gone. Asked on a pool, at most once a millisecond.
  std::function<bool()> cancelled = [] { return false; };

  // The rest is the dispatcher's.
  enum class Stage : uint8_t { kSorting, kSmall, kLarge };
  Stage stage = Stage::kLarge;
  std::optional<Stage> starts_again_at = std::nullopt;
  // As a small one, it must be done by this CPU time of its thread.
  absl::Duration small_until = absl::ZeroDuration();
  std::string model = {};  // Once it is known.
  // It lasts as long as the work, to cover the door's rendering too.
  LargeWork::Lease memory = {};
};

// Every query starts on the threads for small ones. If it needs more time or
// memory than those allow, it starts again on the threads for large ones. So no
// number of slow queries keeps a quick one waiting. Tokens take turns at both,
// and so do a token's models: a query that has to wait is first parsed, to
// learn its model. Thread-safe.
//
// Besides a method's own errors, a call can end UNAUTHENTICATED (revoked
// meanwhile), PERMISSION_DENIED, UNAVAILABLE (too many are waiting),
// RESOURCE_EXHAUSTED, DEADLINE_EXCEEDED or CANCELLED.
class Dispatcher {
 public:
  // A request of a query may be this large.
  static constexpr size_t kMaxRequestBytes = 4 << 20;

  // A door's part in a call.
  struct Job {
    std::unique_ptr<Call> call;
    size_t held_bytes = 0;  // While it waits.
    // Calls Answer and renders the reply. It may be run several times.
    absl::AnyInvocable<absl::Status(Call&)> work;
    absl::AnyInvocable<void(absl::Status) &&> done;
  };

  explicit Dispatcher(Context& context);

  // After an error, nothing of `job` runs.
  absl::Status Post(Job job);
  // The work calls this before it parses a request of `bytes`.
  absl::Status AwaitRoomToParse(Call& call, size_t bytes);
  // The method gets a context that sees only the caller's models, and stops
  // reading the store when the call is over. A large query waits for memory.
  Method::Reply Answer(Call& call, const Method& method,
                       const google::protobuf::Message& request);

  size_t queued() const {
    return sorting_pool_.queued() + small_pool_.queued() + large_pool_.queued();
  }
  size_t large_work_bytes() const { return context_.large_work.held_bytes(); }

 private:
  void Enqueue(Job job, Call::Stage stage);
  void Run(Job job);

  Context& context_;
  std::atomic<size_t> held_bytes_ = 0;
  std::atomic<size_t> small_jobs_ = 0;  // Waiting or running.
  // Each feeds those before it, and so stops before them.
  WorkerPool large_pool_;
  WorkerPool small_pool_;
  WorkerPool sorting_pool_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_DISPATCHER_H_
