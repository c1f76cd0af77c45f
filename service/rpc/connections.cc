#include "service/rpc/connections.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "service/base/log.h"

namespace stepscope {
namespace {

// Any connection may hold this much without a turn, so that pings, queries and
// timings never wait. It must also move this much to count as moving.
constexpr size_t kFreeBytes = 32 << 10;
// A turn ends some way into the next message. If those remains counted, a
// thousand connections in line would leave room for none to read.
constexpr size_t kUncountedWhilePausedBytes = 96 << 10;
// More than the pings of an idle connection come to in one sweep.
constexpr size_t kChatterBytes = 64;
// A whole message turns up a moment after its last byte was read. A turn that
// went on meanwhile would leave half of the next one, and such halves add up.
constexpr absl::Duration kClaimDelay = absl::Milliseconds(10);

// More than a message takes on the wire, with its headers, frames and TLS.
size_t WithOverhead(size_t bytes) { return bytes + bytes / 128 + 512; }

size_t Less(size_t bytes, size_t less) { return bytes - std::min(bytes, less); }

}  // namespace

std::shared_ptr<Connection> Connections::Add(std::string peer, Socket& socket) {
  {
    const absl::MutexLock lock(mutex_);
    if (open_.size() < limits_.connections) {
      const auto connection = std::make_shared<Connection>();
      connection->id_ = ++last_id_;
      connection->peer_ = std::move(peer);
      connection->socket_ = &socket;
      return open_[last_id_] = connection;
    }
  }
  if (const int64_t count = refusals_.Count()) {
    Log(LogLevel::kWarning, "refused a connection past --max-connections",
        {{"peer", peer}, {"limit", limits_.connections}, {"refusals", count}});
  }
  return nullptr;
}

bool Connections::MayRead(const std::shared_ptr<Connection>& connection,
                          size_t bytes) {
  const absl::MutexLock lock(mutex_);
  if (connection->socket_ == nullptr) return true;
  connection->next_read_bytes_ = bytes;
  if (IsCovered(*connection) || (line_.empty() && Grant(*connection))) {
    Recount(*connection);
    return true;
  }
  connection->paused_ = true;
  connection->allowance_bytes_ = 0;
  Recount(*connection);
  if (overdrawn_ == connection.get() && Grant(*connection)) {
    const size_t usual = UsualMessageBytes(*connection);
    const bool may_be_whole =
        connection->unclaimed_bytes_ >= usual - usual / 64 &&
        connection->unclaimed_bytes_ <= usual + usual / 8;
    Resume(*connection, may_be_whole ? kClaimDelay : absl::ZeroDuration());
    return false;
  }
  if (overdrawn_ == connection.get()) overdrawn_ = nullptr;
  if (!std::exchange(connection->in_line_, true))
    line_.Push(connection->model_, connection);
  GiveTurns();
  return false;
}

void Connections::DidRead(Connection& connection, size_t bytes) {
  const absl::MutexLock lock(mutex_);
  connection.next_read_bytes_ = 0;
  connection.unclaimed_bytes_ += bytes;
  connection.progress_bytes_ += bytes;
  Recount(connection);
}

void Connections::Remove(Connection& connection) {
  const absl::MutexLock lock(mutex_);
  connection.socket_ = nullptr;
  connection.paused_ = false;
  EndTurn(connection, SIZE_MAX);
  open_.erase(connection.id_);
}

std::shared_ptr<Connection> Connections::StartCall(uint64_t id) {
  const absl::MutexLock lock(mutex_);
  const auto found = open_.find(id);
  if (found == open_.end()) return nullptr;
  ++found->second->calls_;
  return found->second;
}

void Connections::EndCall(Connection& connection) {
  const absl::MutexLock lock(mutex_);
  // gRPC has dropped whatever was left unread.
  if (--connection.calls_ == 0) EndTurn(connection, SIZE_MAX);
}

Connections::Receipt Connections::Claim(Connection& connection, size_t bytes) {
  const absl::MutexLock lock(mutex_);
  received_bytes_ += bytes;
  if (bytes > kFreeBytes)
    last_message_bytes_ = connection.last_message_bytes_ = bytes;
  connection.progress_bytes_ = kFreeBytes;
  EndTurn(connection, WithOverhead(bytes));
  return {this, {bytes}};
}

void Connections::SetModel(Connection& connection, std::string_view model) {
  const absl::MutexLock lock(mutex_);
  connection.model_ = model;
}

std::string Connections::ModelOf(const Connection& connection) const {
  const absl::MutexLock lock(mutex_);
  return connection.model_;
}

void Connections::Excuse(Connection& connection) {
  const absl::MutexLock lock(mutex_);
  connection.quiet_for_ = absl::ZeroDuration();
}

absl::Duration Connections::QuietFor(const Connection& connection) const {
  const absl::MutexLock lock(mutex_);
  return connection.quiet_for_;
}

bool Connections::Overflows(const Connection& connection) const {
  const absl::MutexLock lock(mutex_);
  return connection.needed_bytes() > limits_.connection_bytes &&
         connection.quiet_for_ >= absl::Seconds(1);
}

void Connections::Sweep(absl::Duration elapsed) {
  std::string stalled_peer;
  int64_t stalls = 0;
  {
    const absl::MutexLock lock(mutex_);
    const absl::Duration patience =
        line_.empty() ? limits_.stall_timeout
                      : std::min(limits_.stall_timeout, kPatienceWhenFull);
    for (const auto& [id, connection] : open_) {
      const bool moved = connection->progress_bytes_ >= kFreeBytes;
      if (moved) connection->progress_bytes_ = 0;
      const bool innocent =
          moved || (connection->paused_ && connection->in_line_);
      connection->quiet_for_ =
          innocent ? absl::ZeroDuration() : connection->quiet_for_ + elapsed;
      if (!moved && overdrawn_ == connection.get()) overdrawn_ = nullptr;
      if (connection->calls_ == 0) {
        connection->unclaimed_bytes_ = 0;
        connection->allowance_bytes_ = 0;
      }
      connection->unclaimed_bytes_ =
          Less(connection->unclaimed_bytes_, kChatterBytes);
      Recount(*connection);
      if (connection->counted_bytes_ == 0) continue;
      if (connection->quiet_for_ > patience) {
        connection->socket_->Close();
        if (const int64_t count = stalls_.Count()) {
          stalled_peer = connection->peer_;
          stalls += count;
        }
      }
    }
    GiveTurns();
  }
  if (stalls == 0) return;
  Log(LogLevel::kWarning, "closed a connection that stalled",
      {{"peer", stalled_peer}, {"connections", stalls}});
}

size_t Connections::size() const {
  const absl::MutexLock lock(mutex_);
  return open_.size();
}

size_t Connections::held_bytes() const {
  const absl::MutexLock lock(mutex_);
  return arriving_bytes_ + received_bytes_;
}

bool Connections::IsCovered(const Connection& connection) const {
  return connection.needed_bytes() <=
         std::max(kFreeBytes, connection.allowance_bytes_);
}

size_t Connections::UsualMessageBytes(const Connection& connection) const {
  // Steps repeat. A new connection is taken to be like the last that sent one,
  // because memory is short when a job's workers all send at once.
  return connection.last_message_bytes_ > 0 ? connection.last_message_bytes_
                                            : last_message_bytes_;
}

bool Connections::Grant(Connection& connection) {
  const size_t needed = connection.needed_bytes();
  if (needed > limits_.connection_bytes) return false;
  // One turn is nearly always enough for one message.
  const size_t usual =
      std::min(UsualMessageBytes(connection), limits_.memory_bytes / 8);
  const size_t allowance =
      std::min(std::max(needed + needed / 8, usual + usual / 16),
               limits_.connection_bytes);
  const size_t others =
      arriving_bytes_ - connection.counted_bytes_ + received_bytes_;
  if (others + allowance > limits_.memory_bytes && overdrawn_ != &connection) {
    // Receipts come back by themselves, and are worth waiting for.
    if (overdrawn_ != nullptr || received_bytes_ > limits_.memory_bytes / 2)
      return false;
    overdrawn_ = &connection;
  }
  connection.allowance_bytes_ = allowance;
  return true;
}

void Connections::Recount(Connection& connection) {
  size_t bytes = 0;
  if (connection.paused_) {
    bytes = Less(connection.unclaimed_bytes_, kUncountedWhilePausedBytes);
  } else if (connection.socket_ != nullptr) {
    bytes = std::max(connection.needed_bytes(), connection.allowance_bytes_);
    if (bytes <= kFreeBytes) bytes = 0;
  }
  // Silence counts from when there is something to be silent about.
  if (connection.counted_bytes_ == 0 && bytes > 0)
    connection.quiet_for_ = absl::ZeroDuration();
  arriving_bytes_ += bytes - std::exchange(connection.counted_bytes_, bytes);
}

void Connections::Resume(Connection& connection, absl::Duration delay) {
  connection.paused_ = false;
  Recount(connection);
  connection.socket_->Resume(delay);
}

void Connections::EndTurn(Connection& connection, size_t freed_bytes) {
  const bool overflowed = connection.paused_ && !connection.in_line_;
  connection.unclaimed_bytes_ = Less(connection.unclaimed_bytes_, freed_bytes);
  connection.allowance_bytes_ = 0;
  if (overdrawn_ == &connection) overdrawn_ = nullptr;
  Recount(connection);
  if (overflowed || (connection.paused_ && IsCovered(connection)))
    Resume(connection);
  GiveTurns();
}

void Connections::GiveTurns() {
  while (!line_.empty()) {
    Connection& next = *line_.front();
    // One that overflows leaves the line, until it holds less.
    if (next.paused_ && next.needed_bytes() <= limits_.connection_bytes) {
      if (!IsCovered(next) && !Grant(next)) return;
      Resume(next);
    }
    next.in_line_ = false;
    line_.Pop();
  }
}

void Connections::Release(size_t bytes) {
  const absl::MutexLock lock(mutex_);
  received_bytes_ -= bytes;
  GiveTurns();
}

}  // namespace stepscope
