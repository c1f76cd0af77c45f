#include "client/cli/commands/push_upload.h"

#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/render/units.h"
#include "client/cpp/channel.h"
#include "client/cpp/steady_clock.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"

namespace stepscope::cli {
namespace {

using push_internal::SteadyNow;

constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr size_t kQueueBytes = size_t{64} << 20;
constexpr absl::Duration kLastWait = absl::Seconds(2);

// The server remembers a stream of this kind for as long as its run.
PushOptions KnownAs(ContentId id, PushOptions options = {}) {
  options.stream_id = absl::StrFormat("content:%016x", id.digest);
  options.sequence = id.ordinal;
  return options;
}

}  // namespace

bool IsHopeless(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) ||
         push_internal::IsRefusal(status);
}

absl::StatusOr<Upload> Upload::Open(const ServerOptions& server,
                                    PusherOptions options, std::string what,
                                    ProgressLine& progress,
                                    const Interruption& interruption) {
  options.server = server.address;
  options.credentials = server.credentials;
  options.max_queued_bytes = kQueueBytes;
  // So an interruption has only to wait for what is on its way.
  options.max_queued_requests = options.max_in_flight;
  options.shutdown_timeout = absl::ZeroDuration();
  const bool has_labels = !options.labels.empty();
  ASSIGN_OR_RETURN(auto pusher, Pusher::Create(std::move(options)));
  return Upload(std::move(pusher), server.timeout, has_labels, std::move(what),
                progress, interruption);
}

Upload::Upload(std::unique_ptr<Pusher> pusher, absl::Duration timeout,
               bool has_labels, std::string what, ProgressLine& progress,
               const Interruption& interruption)
    : pusher_(std::move(pusher)),
      timeout_(timeout),
      has_labels_(has_labels),
      what_(std::move(what)),
      progress_(&progress),
      interruption_(&interruption) {}

absl::Status Upload::SetGraph(std::string graph, std::string_view path) {
  const ContentId id{HashBytes(graph)};
  pusher_->SetGraph(std::move(graph), KnownAs(id));
  return AwaitAcceptance(path);
}

absl::Status Upload::SetDevice(const v1::DeviceProperties& device,
                               std::optional<ContentId> id) {
  if (device.ByteSizeLong() == 0) return absl::OkStatus();
  pusher_->SetDevice(device, id ? KnownAs(*id) : PushOptions());
  return AwaitAcceptance("the device");
}

absl::Status Upload::Send(ProfileFile step, ContentId id, PushOptions options,
                          std::string name) {
  options = KnownAs(id, std::move(options));
  names_[{options.stream_id, id.ordinal}] = std::move(name);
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

absl::Status Upload::EnsureLabels(std::optional<absl::Time> time) {
  if (!has_labels_ || pusher_->stats().committed > 0) return absl::OkStatus();
  // The least that a request may bring.
  pusher_->SetGraph("", {.time = time});
  return AwaitAcceptance("a label");
}

const std::string& Upload::NameOf(const PusherStats::Rejection& step) const {
  return names_.at({step.stream_id, step.sequence});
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
  absl::Time deadline = SteadyNow() + timeout_;
  for (uint64_t pending = pusher_->stats().pending;;) {
    if (interruption_->is_pending()) {
      pusher_->Flush(kLastWait).IgnoreError();
      return absl::CancelledError("interrupted");
    }
    const bool finished = done();
    const PusherStats now = stats();
    progress_->Show(absl::StrCat(
        "Pushed ", FormatCount(now.committed + now.duplicate), " of ", what_,
        now.obstacle.ok() ? "" : "; waiting: ", now.obstacle.message()));
    if (finished) return absl::OkStatus();
    if (push_internal::IsRefusal(now.obstacle)) return now.obstacle;
    if (now.pending < pending) {
      pending = now.pending;
      deadline = SteadyNow() + timeout_;
    } else if (SteadyNow() > deadline) {
      return absl::DeadlineExceededError(absl::StrCat(
          "nothing was acknowledged for ", absl::FormatDuration(timeout_),
          now.obstacle.ok() ? "" : ": ", now.obstacle.message()));
    }
  }
}

}  // namespace stepscope::cli
