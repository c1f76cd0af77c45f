// Bounds the memory of requests that are still arriving.
//
// gRPC buffers whatever its clients send, and shows a message only once it is
// whole. So each connection's bytes are counted as they leave its socket, and
// counted off as its messages turn up. When too many are in between, sockets
// are read in turns, and the rest waits in the kernel and in the clients.
//
// gRPC's own controls cannot do this. A fixed HTTP/2 window does not bound a
// message that is being read. A ResourceQuota bounds memory by resetting
// streams, where the server promises only to slow them down, and idle
// connections use it up. The benchmark `arrivals` has the loads that show it.
#ifndef STEPSCOPE_SERVICE_RPC_CONNECTIONS_H_
#define STEPSCOPE_SERVICE_RPC_CONNECTIONS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "service/base/fair_queue.h"
#include "service/base/log_throttle.h"

namespace stepscope {

// Called under a lock, so they only schedule their work.
class Socket {
 public:
  virtual ~Socket() = default;
  // After MayRead has said no: it is time to ask again, after `delay`.
  virtual void Resume(absl::Duration delay) = 0;
  virtual void Close() = 0;
};

// One client's connection. Only Connections looks inside, under its lock.
class Connection {
 public:
  uint64_t id() const { return id_; }
  const std::string& peer() const { return peer_; }

  // Of replies that its client has yet to take.
  std::atomic<size_t> unsent_bytes = 0;

 private:
  friend class Connections;

  size_t needed_bytes() const { return unclaimed_bytes_ + next_read_bytes_; }

  uint64_t id_ = 0;
  std::string peer_;
  Socket* socket_ = nullptr;  // Null once it is gone.
  std::string model_;         // That it last pushed to.
  size_t calls_ = 0;

  size_t unclaimed_bytes_ = 0;     // Read, and in no whole message yet.
  size_t next_read_bytes_ = 0;     // Of the read that is wanted or under way.
  size_t allowance_bytes_ = 0;     // What its turn lets it hold.
  size_t last_message_bytes_ = 0;  // Of those that need a turn.
  size_t counted_bytes_ = 0;       // Its part of Connections::arriving_bytes_.
  bool paused_ = false;
  bool in_line_ = false;

  size_t progress_bytes_ = 0;  // Since it last counted as moving.
  absl::Duration quiet_for_;
};

// Thread-safe.
class Connections {
 public:
  struct Limits {
    size_t connections = 0;
    // For messages that are arriving or wait to be decoded. One connection at
    // a time may go beyond, or no message might ever be completed.
    size_t memory_bytes = 0;
    size_t connection_bytes = 0;
    absl::Duration stall_timeout;
  };

  // A whole message's place in `memory_bytes`.
  struct Releaser {
    void operator()(Connections* all) const { all->Release(bytes); }
    size_t bytes;
  };
  using Receipt = std::unique_ptr<Connections, Releaser>;

  // While others wait for memory, a client that holds some may be silent for no
  // longer than this.
  static constexpr absl::Duration kPatienceWhenFull = absl::Seconds(3);

  explicit Connections(const Limits& limits) : limits_(limits) {}

  // From the socket's side. Add gives null if there are too many.
  std::shared_ptr<Connection> Add(std::string peer, Socket& socket);
  bool MayRead(const std::shared_ptr<Connection>& connection, size_t bytes);
  void DidRead(Connection& connection, size_t bytes);
  void Remove(Connection& connection);

  // From the calls' side. StartCall gives null if the connection is gone.
  std::shared_ptr<Connection> StartCall(uint64_t id);
  void EndCall(Connection& connection);
  // A message of `bytes` has turned up.
  Receipt Claim(Connection& connection, size_t bytes);
  // Connections take turns by model, so that no job crowds out another.
  void SetModel(Connection& connection, std::string_view model);
  std::string ModelOf(const Connection& connection) const;

  // The client is waiting for the server, so its silence is no stall.
  void Excuse(Connection& connection);
  absl::Duration QuietFor(const Connection& connection) const;
  // Whether it holds `connection_bytes`, with no end of a message in sight.
  bool Overflows(const Connection& connection) const;
  // Call it regularly. Closes the connections that hold memory and stall.
  void Sweep(absl::Duration elapsed);

  size_t size() const;
  size_t held_bytes() const;

 private:
  bool IsCovered(const Connection& connection) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  size_t UsualMessageBytes(const Connection& connection) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Grant(Connection& connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Recount(Connection& connection) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Resume(Connection& connection, absl::Duration delay = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndTurn(Connection& connection, size_t freed_bytes)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GiveTurns() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Release(size_t bytes);

  const Limits limits_;
  LogThrottle refusals_;
  LogThrottle stalls_;

  mutable absl::Mutex mutex_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Connection>> open_
      ABSL_GUARDED_BY(mutex_);
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
  FairQueue<std::shared_ptr<Connection>> line_ ABSL_GUARDED_BY(mutex_);
  size_t arriving_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t received_bytes_ ABSL_GUARDED_BY(mutex_) = 0;  // In receipts.
  size_t last_message_bytes_ ABSL_GUARDED_BY(mutex_) = 1 << 20;
  const Connection* overdrawn_ ABSL_GUARDED_BY(mutex_) = nullptr;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_CONNECTIONS_H_
