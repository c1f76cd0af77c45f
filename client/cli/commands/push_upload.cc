#include "client/cli/commands/push_upload.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/cli/render/units.h"
#include "client/cpp/channel.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"

namespace stepscope::cli {
namespace {

constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr size_t kQueueBytes = size_t{64} << 20;

// Above every step's, and by content: a description that is sent again on the
// same stream is a duplicate, but one that was changed is not.
uint64_t DescriptionSequence(std::string_view bytes) {
  return uint64_t{1} << 62 | HashBytes(bytes) >> 2;
}

}  // namespace

bool IsHopeless(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || push_internal::IsRefusal(status);
}

absl::StatusOr<Upload> Upload::Open(const ServerOptions& server,
                                    PusherOptions options, std::string what,
                                    ProgressLine& progress) {
  options.server = server.address;
  options.credentials = server.credentials;
  options.max_queued_bytes = kQueueBytes;
  options.shutdown_timeout = absl::ZeroDuration();
  ASSIGN_OR_RETURN(auto pusher, Pusher::Create(std::move(options)));
  return Upload(std::move(pusher), server.timeout, std::move(what), progress);
}

Upload::Upload(std::unique_ptr<Pusher> pusher, absl::Duration timeout,
               std::string what, ProgressLine& progress)
    : pusher_(std::move(pusher)),
      timeout_(timeout),
      what_(std::move(what)),
      progress_(&progress) {}

absl::Status Upload::SetGraph(std::string graph, std::string_view path) {
  const uint64_t sequence = DescriptionSequence(graph);
  pusher_->SetGraph(std::move(graph), {.sequence = sequence});
  return AwaitAcceptance(path);
}

absl::Status Upload::SetDevice(const v1::DeviceProperties& device) {
  const std::string bytes = device.SerializeAsString();
  if (bytes.empty()) return absl::OkStatus();
  pusher_->SetDevice(device, {.sequence = DescriptionSequence(bytes)});
  return AwaitAcceptance("the device");
}

absl::Status Upload::Send(ProfileFile step, const PushOptions& options) {
  if (!descriptions_) descriptions_ = pusher_->stats();
  RETURN_IF_ERROR(Await([&] {
    return pusher_->WaitForRoom(step.payload.size(), kProgressInterval);
  }));
  switch (step.content) {
    case Content::kStepStats:
      pusher_->PushStepStats(std::move(step.payload), options);
      break;
    case Content::kRunMetadata:
      pusher_->PushRunMetadata(std::move(step.payload), options);
      break;
    case Content::kSteps:
      pusher_->PushSteps(std::move(step.payload), options);
      break;
    default:
      pusher_->PushTrace(std::move(step.payload), options);
  }
  return absl::OkStatus();
}

absl::Status Upload::Flush() {
  return Await([&] { return pusher_->Flush(kProgressInterval).ok(); });
}

PusherStats Upload::stats() const {
  PusherStats stats = pusher_->stats();
  const PusherStats& before = descriptions_ ? *descriptions_ : stats;
  stats.committed -= before.committed;
  stats.duplicate -= before.duplicate;
  // The server acknowledges all that it took before it refuses a token.
  if (push_internal::IsRefusal(stats.obstacle)) stats.pending = 0;
  return stats;
}

absl::Status Upload::AwaitAcceptance(std::string_view what) {
  RETURN_IF_ERROR(Flush());
  const PusherStats stats = pusher_->stats();
  if (stats.rejections.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(what, " was rejected: ", stats.rejections.back().reason));
}

// Polls `done`, which waits a little, for as long as the server makes progress.
absl::Status Upload::Await(absl::FunctionRef<bool()> done) {
  absl::Time deadline = absl::Now() + timeout_;
  for (uint64_t pending = pusher_->stats().pending;;) {
    const bool finished = done();
    const PusherStats now = stats();
    progress_->Show(absl::StrCat(
        "Pushed ", FormatCount(now.committed + now.duplicate), " of ", what_,
        now.obstacle.ok() ? "" : "; waiting: ", now.obstacle.message()));
    if (finished) return absl::OkStatus();
    if (push_internal::IsRefusal(now.obstacle)) return now.obstacle;
    if (now.pending < pending) {
      pending = now.pending;
      deadline = absl::Now() + timeout_;
    } else if (absl::Now() > deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          "nothing was acknowledged for ", absl::FormatDuration(timeout_),
          now.obstacle.ok() ? "" : ": ", now.obstacle.message()));
    }
  }
}

}  // namespace stepscope::cli
