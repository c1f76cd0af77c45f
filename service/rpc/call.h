// What every gRPC call has in common: its token, the order of its replies, and
// limits on what its client can make the server hold. No call has a thread, and
// nothing blocks in a reaction.
#ifndef STEPSCOPE_SERVICE_RPC_CALL_H_
#define STEPSCOPE_SERVICE_RPC_CALL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"
#include "service/access/guard.h"
#include "service/base/options.h"
#include "service/rpc/connections.h"

namespace stepscope {

class Calls;

// To gRPC every method is a stream both ways, which looks the same on the wire.
// That way a call is seen, and can be refused, before its request is taken in.
using Reactor = grpc::ServerGenericBidiReactor;

// The methods that it implements are called with no lock held, and those that
// it is given are thread-safe.
class RpcCall : public Reactor, public std::enable_shared_from_this<RpcCall> {
 public:
  enum class Shape : uint8_t {
    kUnary,     // One request, answered with Reply.
    kPipeline,  // Many, each answered with Reply, and followed by TakeNext.
    kDownload,  // One, answered with Send until Stop.
    kWatch,     // The same, but it never ends by itself.
  };

  struct Request {
    uint64_t index = 0;
    std::unique_ptr<grpc::ByteBuffer> message;  // It cannot be moved itself.
    Connections::Receipt receipt;
    Caller caller;
  };

  explicit RpcCall(Shape shape) : shape_(shape) {}

  // Takes no more requests, sends the replies that are owed, and ends with
  // `why`, unless it was stopped before.
  void Stop(absl::Status why) ABSL_LOCKS_EXCLUDED(mutex_);

 protected:
  // Whether it may start without a token.
  virtual bool IsPublic() const { return false; }
  // Asked at the start, for each message, and when the tokens change.
  virtual absl::Status Permit(const Caller& /*caller*/) const {
    return absl::OkStatus();
  }
  virtual void OnRequest(Request request) = 0;
  // A reply has left.
  virtual void OnSent() {}
  // It is over. By default this counts it among the requests of /metrics.
  virtual void OnEnded(const absl::Status& status, absl::Duration took);
  // With this many replies unsent, no request is read.
  virtual size_t window() const { return 1; }

  // An error ends the call, after the earlier replies. Only the newest request
  // may have one.
  void Reply(uint64_t index, absl::StatusOr<grpc::Slice> reply)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void TakeNext() ABSL_LOCKS_EXCLUDED(mutex_);
  void Send(grpc::Slice reply) ABSL_LOCKS_EXCLUDED(mutex_);

  template <typename Derived>
  std::shared_ptr<Derived> Share(Derived* self) {
    return {shared_from_this(), self};
  }
  Calls& calls() const { return *calls_; }
  Connection& connection() const { return *connection_; }
  absl::Time deadline() const { return deadline_; }
  bool cancelled() const { return cancelled_; }

 private:
  friend class Calls;

  void OnReadDone(bool ok) final;
  void OnWriteDone(bool ok) final;
  void OnCancel() final;
  void OnDone() final;

  bool endless() const {
    return shape_ == Shape::kPipeline || shape_ == Shape::kWatch;
  }
  void Start(absl::StatusOr<Caller> caller) ABSL_LOCKS_EXCLUDED(mutex_);
  void Recheck() ABSL_LOCKS_EXCLUDED(mutex_);
  void Sweep(absl::Duration elapsed) ABSL_LOCKS_EXCLUDED(mutex_);
  // Stops the call if its caller is no longer permitted.
  bool IsPermitted() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Starts whatever can be started.
  void Advance() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetUnsentBytes(size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Shape shape_;
  // Set before it starts.
  std::shared_ptr<Calls> calls_;  // A query may outlast the server.
  std::string_view method_;
  std::shared_ptr<Connection> connection_;
  absl::Time deadline_;
  absl::Time start_time_;

  std::atomic<bool> cancelled_ = false;
  // gRPC's, while it reads or writes.
  grpc::ByteBuffer request_;
  grpc::ByteBuffer response_;

  absl::Mutex mutex_;
  grpc::CallbackServerContext* context_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Caller caller_ ABSL_GUARDED_BY(mutex_);
  // Those not yet sent, from `first_index_` on. Unset while being worked on.
  std::deque<std::optional<grpc::Slice>> replies_ ABSL_GUARDED_BY(mutex_);
  uint64_t first_index_ ABSL_GUARDED_BY(mutex_) = 0;
  bool wants_request_ ABSL_GUARDED_BY(mutex_) = false;
  bool reading_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  size_t unsent_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Duration waited_for_client_ ABSL_GUARDED_BY(mutex_);
  // Set once no more requests are taken.
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
  bool finished_ ABSL_GUARDED_BY(mutex_) = false;
};

// The calls under way. Thread-safe.
class Calls : public std::enable_shared_from_this<Calls> {
 public:
  Calls(const Options& options, const Guard& guard,
        std::shared_ptr<Connections> connections)
      : options_(options),
        guard_(guard),
        connections_(std::move(connections)) {}

  // Keeps `call` until it is done. `method` must outlive it.
  Reactor* Start(std::string_view method, grpc::CallbackServerContext& context,
                 const std::shared_ptr<RpcCall>& call)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Stops the calls that their tokens no longer permit.
  void Recheck();
  // Call it regularly. Lets go of clients that neither send nor read.
  void Sweep(absl::Duration elapsed);
  // Stops every endless call, present or future. Returns once none is left, or
  // at `deadline`.
  void Drain(absl::Time deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  // Whether replies that clients have yet to take fill their share of memory.
  bool unsent_replies_pile_up() const {
    return unsent_bytes_ > UnsentShareBytes();
  }
  // Whether they take twice that, as many connections with one each can.
  bool unsent_replies_overflow() const {
    return unsent_bytes_ > 2 * UnsentShareBytes();
  }
  Connections& connections() const { return *connections_; }

 private:
  friend class RpcCall;

  size_t UnsentShareBytes() const;
  std::vector<std::shared_ptr<RpcCall>> Snapshot() ABSL_LOCKS_EXCLUDED(mutex_);
  void End(const std::shared_ptr<RpcCall>& call, const absl::Status& status)
      ABSL_LOCKS_EXCLUDED(mutex_);

  const Options& options_;
  const Guard& guard_;
  const std::shared_ptr<Connections> connections_;
  std::atomic<size_t> unsent_bytes_ = 0;

  absl::Mutex mutex_;
  absl::flat_hash_set<std::shared_ptr<RpcCall>> open_ ABSL_GUARDED_BY(mutex_);
  size_t public_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t endless_calls_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_CALL_H_
