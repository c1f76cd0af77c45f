// One worker's connection in `push`.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/commands/push_interruption.h"
#include "client/cli/connection.h"
#include "client/cli/files/content_id.h"
#include "client/cli/files/profile_file.h"
#include "client/cli/terminal.h"
#include "client/cpp/pusher.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope::cli {

// Whether an error of an Upload leaves no hope for the next.
bool IsHopeless(const absl::Status& status);

// A Pusher that waits rather than drops. Every call gives DEADLINE_EXCEEDED if
// the server acknowledges nothing for its timeout, and fails at once if it
// refuses the token. After an interruption it sends no more, waits briefly for
// what is on its way, and gives CANCELLED.
class Upload {
 public:
  // `what` is to be sent, for the progress line: "5 steps".
  static absl::StatusOr<Upload> Open(const ServerOptions& server,
                                     PusherOptions options, std::string what,
                                     ProgressLine& progress,
                                     const Interruption& interruption);

  // Call these before any step, so that a rejection leaves the totals alone.
  absl::Status SetGraph(std::string graph, std::string_view path);
  // Does nothing if it is empty, or if it has an `id` that is stored.
  absl::Status SetDevice(const v1::DeviceProperties& device,
                         std::optional<ContentId> id = std::nullopt);

  // `name` is for NameOf.
  absl::Status Send(ProfileFile step, ContentId id, PushOptions options,
                    std::string name);
  absl::Status Flush();
  // A duplicate changes nothing, so if all were duplicates this sends the
  // labels by themselves. Call it last, after stats().
  absl::Status EnsureLabels(std::optional<absl::Time> time);

  // Of the steps alone.
  PusherStats stats() const;
  const std::string& NameOf(const PusherStats::Rejection& step) const;

 private:
  Upload(std::unique_ptr<Pusher> pusher, absl::Duration timeout,
         bool has_labels, std::string what, ProgressLine& progress,
         const Interruption& interruption);

  absl::Status AwaitAcceptance(std::string_view what);
  absl::Status Await(absl::FunctionRef<bool()> done);

  std::unique_ptr<Pusher> pusher_;
  absl::Duration timeout_;
  bool has_labels_;
  std::string what_;
  ProgressLine* progress_;
  const Interruption* interruption_;
  // By stream and sequence.
  std::map<std::pair<std::string, uint64_t>, std::string> names_;
  // The counts when the first step was sent.
  std::optional<PusherStats> descriptions_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_
