#include "client/cpp/outbox.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope::push_internal {
namespace {

constexpr size_t kRejectionsKept = 32;
constexpr uint64_t kMaxTimingsPerRequest = 1000;
constexpr absl::Duration kMaxRetryDelay = absl::Minutes(5);
// Readings of the wall clock that differ by more may lie either side of a leap.
constexpr absl::Duration kClockLeap = absl::Minutes(1);
// A server that shuts down may end one stream cleanly, but hardly three in a
// row on the same request.
constexpr int kMaxStreamsEnded = 3;

// A message over the server's transport limit is never acknowledged. The server
// sees a half-close and ends the stream cleanly, unless gRPC gets there first.
bool MayMeanOversized(const absl::Status& status) {
  return status.ok() || (absl::IsResourceExhausted(status) &&
                         absl::StrContains(status.message(), "larger than"));
}

}  // namespace

Outbox::Outbox(const PusherOptions& options)
    : options_(options), max_header_bytes_(MaxHeaderBytes(options)) {}

bool Outbox::Add(Payload kind, std::string payload, const PushOptions& options,
                 absl::Time now, absl::Duration wall_offset) {
  const absl::Time wall_time = now + wall_offset;
  if (kind == Payload::kTimings && JoinTimings(payload, wall_time)) return true;
  const std::string& stream_id =
      options.stream_id.empty() ? options_.stream_id : options.stream_id;
  if (payload.size() + stream_id.size() + max_header_bytes_ >
      options_.max_request_bytes) {
    ++stats_.rejected;
    RecordRejection({options.sequence.value_or(0),
                     absl::StrCat("a payload of ", payload.size(),
                                  " bytes does not fit the request limit of ",
                                  options_.max_request_bytes, " bytes"),
                     stream_id});
    return false;
  }
  if (!Admits(kind, payload.size())) {
    ++stats_.dropped;
    return false;
  }

  Seal();
  const uint64_t ticket = ++last_ticket_;
  payload_bytes_ += payload.size();
  ++stats_.pending;
  Entry& entry = entries_[ticket];
  entry.graph_share = GraphShareOf(kind, payload);
  entry.request = {.kind = kind,
                   .payload = std::make_shared<std::string>(std::move(payload)),
                   .stream_id = stream_id,
                   .sequence = options.sequence.value_or(ticket),
                   .step = options.step,
                   .time = options.time.value_or(Stamp(wall_time))};
  if (kind == Payload::kTimings) {
    entry.open_until = now + options_.timings_delay;
  }
  unsent_.insert(ticket);
  return true;
}

// Steps keep their order even if the clock stands still or is set back a
// little. After a leap back, it is the last stamp that was wrong.
absl::Time Outbox::Stamp(absl::Time wall_time) {
  last_stamp_ = last_stamp_ - wall_time > kClockLeap
                    ? wall_time
                    : std::max(wall_time, last_stamp_ + absl::Microseconds(1));
  return last_stamp_;
}

bool Outbox::JoinTimings(const std::string& timing, absl::Time wall_time) {
  if (entries_.empty()) return false;
  Entry& newest = entries_.rbegin()->second;
  // One that is overdue has never left either, so it too can take more.
  const bool open = newest.open_until != absl::InfinitePast();
  // The server would reject all the timings that travel with a bad time.
  const bool leapt = absl::AbsDuration(wall_time - last_stamp_) > kClockLeap;
  if (!open || leapt ||
      payload_bytes_ + timing.size() > options_.max_queued_bytes ||
      newest.request.payload->size() + timing.size() +
              options_.stream_id.size() + max_header_bytes_ >
          options_.max_request_bytes) {
    return false;
  }
  last_stamp_ = std::max(last_stamp_, wall_time);
  newest.request.payload->append(timing);
  payload_bytes_ += timing.size();
  ++stats_.pending;
  if (++newest.pushes == kMaxTimingsPerRequest) Seal();
  return true;
}

bool Outbox::HasRoom(size_t payload_bytes) const {
  return entries_.empty() ||
         (entries_.size() < options_.max_queued_requests &&
          payload_bytes_ + payload_bytes <= options_.max_queued_bytes);
}

bool Outbox::Admits(Payload kind, size_t payload_bytes) const {
  if (HasRoom(payload_bytes)) return true;
  // More steps will come, but a description is given only once.
  return (kind == Payload::kGraph || kind == Payload::kDevice) &&
         std::ranges::none_of(entries_, [kind](const auto& queued) {
           return queued.second.request.kind == kind;
         });
}

uint64_t Outbox::Seal() {
  if (!entries_.empty()) {
    entries_.rbegin()->second.open_until = absl::InfinitePast();
  }
  return last_ticket_;
}

bool Outbox::SettledThrough(uint64_t ticket) const {
  return entries_.empty() || entries_.begin()->first > ticket;
}

absl::Time Outbox::NextSendTime() const {
  if (unsent_.empty() || in_flight_.size() >= options_.max_in_flight) {
    return absl::InfiniteFuture();
  }
  // A suspect travels alone, so that it is not blamed for what follows it.
  if (!in_flight_.empty() &&
      entries_.at(in_flight_.front()).streams_ended > 0) {
    return absl::InfiniteFuture();
  }
  // A stream keeps its order, but a graph may yet be sent back for a retry.
  const Entry& next = entries_.at(*unsent_.begin());
  if (std::ranges::any_of(in_flight_, [&](uint64_t ticket) {
        return entries_.at(ticket).graph_share > next.graph_share;
      })) {
    return absl::InfiniteFuture();
  }
  return std::max(paused_until_, next.open_until);
}

Request Outbox::TakeNext(absl::Time now) {
  const uint64_t ticket = unsent_.extract(unsent_.begin()).value();
  if (in_flight_.empty()) last_progress_ = now;
  in_flight_.push_back(ticket);
  Entry& entry = entries_.at(ticket);
  entry.open_until = absl::InfinitePast();
  entry.request.with_labels = !labels_stored_;
  return entry.request;
}

absl::Time Outbox::AckDeadline() const {
  return in_flight_.empty() ? absl::InfiniteFuture()
                            : last_progress_ + options_.ack_timeout;
}

void Outbox::Acknowledge(const v1::PushResponse& response, absl::Time now) {
  if (in_flight_.empty()) return;
  const uint64_t ticket = in_flight_.front();
  in_flight_.pop_front();
  last_progress_ = now;
  stats_.obstacle = absl::OkStatus();
  switch (response.outcome()) {
    case v1::OUTCOME_COMMITTED:
      labels_stored_ = true;
      Settle(ticket, stats_.committed);
      break;
    case v1::OUTCOME_DUPLICATE:
      Settle(ticket, stats_.duplicate);
      break;
    case v1::OUTCOME_REJECTED:
      Reject(ticket, response.reason());
      break;
    default: {
      const absl::Duration delay =
          absl::Seconds(response.retry_delay().seconds()) +
          absl::Nanoseconds(response.retry_delay().nanos());
      paused_until_ = std::max({paused_until_, now + options_.min_backoff,
                                now + std::min(delay, kMaxRetryDelay)});
      stats_.obstacle = absl::UnavailableError(
          absl::StrCat("the server asks for a retry: ", response.reason()));
      entries_.at(ticket).streams_ended = 0;
      unsent_.insert(ticket);
    }
  }
}

void Outbox::EndStream(const absl::Status& status) {
  if (in_flight_.empty()) {
    // It may have failed before anything could be written.
    if (!status.ok() && !entries_.empty()) stats_.obstacle = status;
    return;
  }
  stats_.obstacle = status.ok()
                        ? absl::UnavailableError("the server ended the stream")
                        : status;
  const uint64_t oldest = in_flight_.front();
  Entry& entry = entries_.at(oldest);
  if (MayMeanOversized(status) && ++entry.streams_ended == kMaxStreamsEnded) {
    in_flight_.pop_front();
    Reject(oldest, absl::StrCat("the server ends every stream at this request: "
                                "its ",
                                entry.request.payload->size(),
                                " bytes seem to be over the server's limit"));
  }
  unsent_.insert(in_flight_.begin(), in_flight_.end());
  in_flight_.clear();
}

void Outbox::Settle(uint64_t ticket, uint64_t& counter) {
  const Entry entry = std::move(entries_.extract(ticket).mapped());
  counter += entry.pushes;
  stats_.pending -= entry.pushes;
  payload_bytes_ -= entry.request.payload->size();
}

void Outbox::Reject(uint64_t ticket, std::string reason) {
  const Request& request = entries_.at(ticket).request;
  RecordRejection({request.sequence, std::move(reason), request.stream_id});
  Settle(ticket, stats_.rejected);
}

void Outbox::RecordRejection(PusherStats::Rejection rejection) {
  if (stats_.rejections.size() == kRejectionsKept) {
    stats_.rejections.erase(stats_.rejections.begin());
  }
  stats_.rejections.push_back(std::move(rejection));
}

}  // namespace stepscope::push_internal
