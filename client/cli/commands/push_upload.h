// One stream of `push`.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/connection.h"
#include "client/cli/files/profile_file.h"
#include "client/cli/terminal.h"
#include "client/cpp/pusher.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope::cli {

// Whether an error of an Upload leaves no hope for the next.
bool IsHopeless(const absl::Status& status);

// A Pusher that waits rather than drops. Every call gives DEADLINE_EXCEEDED if
// the server acknowledges nothing for its timeout, and fails at once if it
// refuses the token.
class Upload {
 public:
  // `what` is to be sent, for the progress line: "5 steps".
  static absl::StatusOr<Upload> Open(const ServerOptions& server,
                                     PusherOptions options, std::string what,
                                     ProgressLine& progress);

  // Call these before any step, so that a rejection leaves the totals alone.
  absl::Status SetGraph(std::string graph, std::string_view path);
  // Does nothing if it is empty.
  absl::Status SetDevice(const v1::DeviceProperties& device);

  // `options.sequence` must be below 2^62.
  absl::Status Send(ProfileFile step, const PushOptions& options);
  absl::Status Flush();

  // Of the steps alone.
  PusherStats stats() const;

 private:
  Upload(std::unique_ptr<Pusher> pusher, absl::Duration timeout,
         std::string what, ProgressLine& progress);

  absl::Status AwaitAcceptance(std::string_view what);
  absl::Status Await(absl::FunctionRef<bool()> done);

  std::unique_ptr<Pusher> pusher_;
  absl::Duration timeout_;
  std::string what_;
  ProgressLine* progress_;
  // The counts when the first step was sent.
  std::optional<PusherStats> descriptions_;
};

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_PUSH_UPLOAD_H_
