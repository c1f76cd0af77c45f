#include "service/http/connections.h"

#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <system_error>
#include <vector>

#include "absl/time/clock.h"
#include "service/base/log.h"

namespace stepscope {

bool HttpConnections::Connection::Await(int events, const ClientWait& wait) {
  {
    const absl::MutexLock lock(all_.mutex_);
    if (hung_up_ || (wait.is_idle && all_.draining_)) return false;
    wait_ = wait;
    if (wait.held_bytes > 0) all_.LimitHeldBytes(*this);
  }
  pollfd ready = {.fd = socket(), .events = static_cast<int16_t>(events)};
  int count = 0;
  do {
    const int64_t left_ms =
        absl::ToInt64Milliseconds(wait.deadline - absl::Now());
    count =
        left_ms <= 0 ? 0 : poll(&ready, 1, std::min<int64_t>(left_ms, INT_MAX));
  } while (count < 0 && errno == EINTR);
  const absl::MutexLock lock(all_.mutex_);
  wait_.reset();
  return count > 0 && !hung_up_;
}

bool HttpConnections::Connection::is_draining() const {
  const absl::MutexLock lock(all_.mutex_);
  return all_.draining_;
}

void HttpConnections::Connection::HangUp() {
  hung_up_ = true;
  wait_.reset();
  shutdown(socket(), SHUT_RDWR);
}

void HttpConnections::Add(FileDescriptor socket) {
  constexpr absl::Duration kRetryPeriod = absl::Milliseconds(50);
  const auto has_room = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return draining_ || open_.size() < max_count_;
  };
  const absl::MutexLock lock(mutex_);
  while (!has_room()) {
    MakeRoom();
    mutex_.AwaitWithTimeout(absl::Condition(&has_room), kRetryPeriod);
  }
  if (draining_) return;
  const auto connection = open_.emplace(open_.end(), *this, std::move(socket));
  try {
    connection->thread_ = std::thread([this, connection] { Run(connection); });
  } catch (const std::system_error& error) {
    open_.erase(connection);
    Log(LogLevel::kWarning, "dropped a connection", {{"cause", error.what()}});
  }
}

void HttpConnections::Run(std::list<Connection>::iterator connection) {
  pthread_setname_np(pthread_self(), "http");
  serve_(*connection);
  std::thread before;
  {
    const absl::MutexLock lock(mutex_);
    before = std::exchange(ended_, std::move(connection->thread_));
    open_.erase(connection);
  }
  if (before.joinable()) before.join();
}

void HttpConnections::MakeRoom() {
  // Time for a round trip, or a burst of good clients would push each other
  // out.
  constexpr absl::Duration kGrace = absl::Milliseconds(500);
  Connection* longest = nullptr;
  absl::Time since = absl::Now() - kGrace;
  for (Connection& connection : open_) {
    if (!connection.wait_ || connection.wait_->since >= since) continue;
    longest = &connection;
    since = connection.wait_->since;
  }
  if (longest != nullptr) longest->HangUp();
}

void HttpConnections::LimitHeldBytes(const Connection& spared) {
  std::vector<Connection*> holders;
  size_t held_bytes = 0;
  for (Connection& connection : open_) {
    if (!connection.wait_ || connection.wait_->held_bytes == 0) continue;
    held_bytes += connection.wait_->held_bytes;
    if (&connection != &spared) holders.push_back(&connection);
  }
  if (held_bytes <= max_held_bytes_) return;
  std::ranges::sort(holders, {}, [](const Connection* holder) {
    return holder->wait_->since;
  });
  for (Connection* holder : holders) {
    held_bytes -= holder->wait_->held_bytes;
    holder->HangUp();
    if (held_bytes <= max_held_bytes_) return;
  }
}

void HttpConnections::Drain(absl::Time deadline) {
  const auto all_ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return open_.empty();
  };
  std::thread last;
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
    for (Connection& connection : open_) {
      if (connection.wait_ && connection.wait_->is_idle) connection.HangUp();
    }
    mutex_.AwaitWithDeadline(absl::Condition(&all_ended), deadline);
    for (Connection& connection : open_) connection.HangUp();
    mutex_.Await(absl::Condition(&all_ended));
    last = std::move(ended_);
  }
  if (last.joinable()) last.join();
}

size_t HttpConnections::count() const {
  const absl::MutexLock lock(mutex_);
  return open_.size();
}

}  // namespace stepscope
