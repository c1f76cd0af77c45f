#include "service/ingest/heartbeat.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/import/flight_recorder.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

constexpr int kMostThreads = 16;
constexpr int kMostFrames = 64;
constexpr size_t kMostGroups = 64;
constexpr size_t kMaxNameBytes = 160;
constexpr size_t kMaxExceptionBytes = 1000;

void Cut(std::string& text, size_t max_bytes = kMaxNameBytes) {
  text = CleanUpName(text, max_bytes).text;
}

void CutList(int most, auto& list) {
  if (list.size() > most) list.DeleteSubrange(most, list.size() - most);
}

void CutFrames(google::protobuf::RepeatedPtrField<v1::StackFrame>& frames) {
  // The job's own line must stay, however deep in libraries the stack ends.
  const auto own =
      std::ranges::find(frames, false, &v1::StackFrame::is_library);
  if (own != frames.end() && own - frames.begin() >= kMostFrames)
    frames.SwapElements(static_cast<int>(own - frames.begin()),
                        kMostFrames - 1);
  CutList(kMostFrames, frames);
  for (v1::StackFrame& frame : frames) {
    Cut(*frame.mutable_function());
    Cut(*frame.mutable_file());
  }
}

// Only the oldest of each group tell who waits for whom.
void CutRecorder(v1::Recorder& recorder) {
  absl::flat_hash_set<std::pair<std::string, bool>> groups;
  v1::Recorder kept;
  for (v1::PendingCollective& pending : *recorder.mutable_pending()) {
    if (groups.size() == kMostGroups) break;
    for (std::string* text :
         {pending.mutable_group_id(), pending.mutable_group(),
          pending.mutable_name(), pending.mutable_inputs()})
      Cut(*text);
    if (groups.emplace(pending.group_id(), pending.is_point_to_point()).second)
      *kept.add_pending() = std::move(pending);
  }
  recorder = std::move(kept);
}

absl::Status Prepare(v1::Stall& stall) {
  for (const std::string& dump : stall.recorder_dumps())
    RETURN_IF_ERROR(ReadFlightRecorder(dump, *stall.mutable_recorder()));
  stall.clear_recorder_dumps();
  if (stall.has_recorder()) CutRecorder(*stall.mutable_recorder());
  CutList(kMostThreads, *stall.mutable_threads());
  for (v1::ThreadStack& thread : *stall.mutable_threads()) {
    Cut(*thread.mutable_name());
    CutFrames(*thread.mutable_frames());
  }
  return absl::OkStatus();
}

absl::Status Check(const v1::Heartbeat& message) {
  // Thirty years, and far from any overflow.
  constexpr double kMostUs = 1e15;
  for (const double time_us :
       {message.uptime_us(), message.age_us(), message.stall().still_us(),
        message.stall().limit_us(), message.ending().age_us()}) {
    if (!(time_us >= 0 && time_us <= kMostUs)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the heartbeat has a time of ", time_us, " us"));
    }
  }
  if (!(message.period_us() >= kUsPerSecond &&
        message.period_us() <= kUsPerHour)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the heartbeat's period_us is ", message.period_us(),
                     ", not from a second to an hour"));
  }
  const v1::Ending& ending = message.ending();
  if (message.has_ending() && (ending.state() < v1::RUN_STATE_FINISHED ||
                               ending.state() > v1::RUN_STATE_KILLED ||
                               !v1::PeerFault_IsValid(ending.peer_fault()))) {
    return absl::InvalidArgumentError(
        "the heartbeat's ending is not finished, failed or killed");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Heartbeat> Heartbeat::Read(v1::Heartbeat message,
                                          int64_t now_us) {
  RETURN_IF_ERROR(Check(message));
  message.DiscardUnknownFields();
  Heartbeat beat;
  Pulse& pulse =
      beat.pulse = {.uptime_us = std::llround(message.uptime_us()),
                    .first_heard_us = now_us,
                    .heard_us = now_us,
                    .period_us = std::llround(message.period_us()),
                    .steps = message.steps(),
                    .stepped_us = now_us - std::llround(message.age_us()),
                    .phase = CleanUpName(message.phase(), kMaxNameBytes).text};
  if (message.has_step()) pulse.step = message.step();
  if (message.has_stall()) {
    v1::Stall& stall = *message.mutable_stall();
    RETURN_IF_ERROR(Prepare(stall));
    pulse.stall = {
        std::llround(stall.still_us()), std::llround(stall.limit_us()),
        stall.waits_for_peers() || !stall.recorder().pending().empty()};
    beat.stall = stall.SerializeAsString();
  }
  if (message.has_ending()) {
    v1::Ending& ending = *message.mutable_ending();
    Cut(*ending.mutable_exception(), kMaxExceptionBytes);
    CutFrames(*ending.mutable_frames());
    pulse.ending = {static_cast<RunState>(ending.state()),
                    now_us - std::llround(ending.age_us()), ending.signal(),
                    static_cast<PeerFault>(ending.peer_fault())};
    beat.ending = ending.SerializeAsString();
  }
  return beat;
}

void Heartbeat::Apply(Transaction& transaction, const LastWordsOwner& owner,
                      Stint& stint) const {
  const std::optional<Pulse> before = stint.pulse;
  if (before && before->uptime_us > pulse.uptime_us) return;
  Pulse& now = stint.pulse.emplace(pulse);
  if (before) {
    now.first_heard_us = before->first_heard_us;
    now.recovered_us = before->stall && !now.stall && !now.ending
                           ? now.heard_us
                           : before->recovered_us;
  }
  if (now.ending && now.ending->state != RunState::kFinished) {
    PutLastWords(transaction, owner, LastWords::kEnding, now.heard_us, ending);
    // Where it was stuck says more than where it then gave up.
    if (before && before->stall && before->steps == now.steps &&
        (before->stall->is_past_limit() || !now.stall)) {
      now.stall = before->stall;
      return;
    }
  } else if (now.ending) {
    now.stall.reset();
  }
  if (now.stall) {
    PutLastWords(transaction, owner, LastWords::kStall, now.heard_us, stall);
  } else if (before && before->stall) {
    DeleteLastWords(transaction, owner, LastWords::kStall);
  }
}

}  // namespace stepscope
