// The requests that are not yet acknowledged, and the rules for sending them.
#ifndef STEPSCOPE_CLIENT_CPP_OUTBOX_H_
#define STEPSCOPE_CLIENT_CPP_OUTBOX_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/pusher.h"
#include "client/cpp/request.h"

namespace stepscope {
namespace v1 {
class PushResponse;
}  // namespace v1

namespace push_internal {

// Has no lock, clock or network of its own. Requests are known by ticket, which
// counts up in the order queued. `now` is of a clock that never leaps.
class Outbox {
 public:
  // `options` must outlive this.
  explicit Outbox(const PusherOptions& options);

  // Queues a request, or counts it as dropped or rejected and returns false.
  // The wall clock, which only stamps it, reads `now + wall_offset`.
  bool Add(Payload kind, std::string payload, const PushOptions& options,
           absl::Time now, absl::Duration wall_offset = absl::ZeroDuration());
  bool HasRoom(size_t payload_bytes) const;

  // Ends the wait of timings for more of their kind, and returns the ticket of
  // the newest request.
  uint64_t Seal();
  // Whether every request up to `ticket` is acknowledged for good.
  bool SettledThrough(uint64_t ticket) const;

  // When TakeNext may be called; the infinite future while nothing can go.
  absl::Time NextSendTime() const;
  // The oldest request that is not on its way, which it is from now on.
  Request TakeNext(absl::Time now);
  // When the stream counts as stuck; the infinite future if nothing is due.
  absl::Time AckDeadline() const;

  // Applies to the oldest request on its way.
  void Acknowledge(const v1::PushResponse& response, absl::Time now);
  // What was on its way is to be sent again.
  void EndStream(const absl::Status& status);

  const PusherStats& stats() const { return stats_; }

 private:
  struct Entry {
    Request request;
    GraphShare graph_share = GraphShare::kNone;
    // How many calls it stands for: timings share a request.
    uint64_t pushes = 1;
    // Until then it is held back, and later timings may join it.
    absl::Time open_until = absl::InfinitePast();
    // How many streams have ended on it as they do on an oversized message.
    int streams_ended = 0;
  };

  absl::Time Stamp(absl::Time wall_time);
  bool JoinTimings(const std::string& timing, absl::Time wall_time);
  bool Admits(Payload kind, size_t payload_bytes) const;
  void Settle(uint64_t ticket, uint64_t& counter);
  void Reject(uint64_t ticket, std::string reason);
  void RecordRejection(PusherStats::Rejection rejection);

  const PusherOptions& options_;
  const size_t max_header_bytes_;

  std::map<uint64_t, Entry> entries_;
  // Every entry's ticket is in one of these two.
  std::set<uint64_t> unsent_;
  std::deque<uint64_t> in_flight_;

  uint64_t last_ticket_ = 0;
  size_t payload_bytes_ = 0;
  bool labels_stored_ = false;
  absl::Time last_stamp_ = absl::InfinitePast();
  absl::Time paused_until_ = absl::InfinitePast();
  absl::Time last_progress_;
  PusherStats stats_;
};

}  // namespace push_internal
}  // namespace stepscope

#endif  // STEPSCOPE_CLIENT_CPP_OUTBOX_H_
