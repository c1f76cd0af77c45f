// The open connections, each with a thread. A client that is slow or idle keeps
// its thread, and its memory, only until another needs them. Thread-safe.
#ifndef STEPSCOPE_SERVICE_HTTP_CONNECTIONS_H_
#define STEPSCOPE_SERVICE_HTTP_CONNECTIONS_H_

#include <cstddef>
#include <functional>
#include <list>
#include <optional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "service/store/file_descriptor.h"

namespace stepscope {

// What a connection waits for its client to do.
struct ClientWait {
  absl::Time since;
  absl::Time deadline;
  size_t held_bytes = 0;  // Of the request so far, or of the response.
  bool is_idle = false;   // No request is under way.
};

class HttpConnections {
 public:
  class Connection {
   public:
    Connection(HttpConnections& all, FileDescriptor socket)
        : all_(all), socket_(std::move(socket)) {}

    int socket() const { return socket_.get(); }
    // Waits for poll's `events`. False if it is time to give up.
    bool Await(int events, const ClientWait& wait);
    // Whether the response under way should be the last.
    bool is_draining() const;

   private:
    friend HttpConnections;

    // Wakes its thread, and fails all it does from then on.
    void HangUp();

    HttpConnections& all_;
    FileDescriptor socket_;
    // These are guarded by `all_.mutex_`.
    std::optional<ClientWait> wait_;
    bool hung_up_ = false;
    std::thread thread_;
  };

  HttpConnections(size_t max_count, size_t max_held_bytes,
                  std::function<void(Connection&)> serve)
      : max_count_(max_count),
        max_held_bytes_(max_held_bytes),
        serve_(std::move(serve)) {}
  ~HttpConnections() { Drain(absl::InfinitePast()); }

  // Serves `socket`. If there is no room, closes the connection that has waited
  // longest for its client, and blocks while there is none.
  void Add(FileDescriptor socket) ABSL_LOCKS_EXCLUDED(mutex_);

  // Closes idle connections, lets the others finish their request, and hangs up
  // on what is left at `deadline`.
  void Drain(absl::Time deadline) ABSL_LOCKS_EXCLUDED(mutex_);

  size_t count() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Run(std::list<Connection>::iterator connection)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void MakeRoom() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LimitHeldBytes(const Connection& spared)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_count_;
  const size_t max_held_bytes_;
  const std::function<void(Connection&)> serve_;

  mutable absl::Mutex mutex_;
  std::list<Connection> open_ ABSL_GUARDED_BY(mutex_);
  // The thread that ended last. It joined the one before it.
  std::thread ended_ ABSL_GUARDED_BY(mutex_);
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_CONNECTIONS_H_
