// One run of the program, as the command line gives it.
#ifndef STEPSCOPE_CLIENT_CLI_INVOCATION_H_
#define STEPSCOPE_CLIENT_CLI_INVOCATION_H_

#include <cstdint>
#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/arguments.h"
#include "client/cli/commands/query.h"
#include "client/cli/connection.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope::cli {

struct Invocation {
  ServerOptions server;
  // Without its times, which move on under --watch.
  v1::Selector selector;
  std::optional<Moment> since;
  std::optional<Moment> until;
  Format format = Format::kTable;
  std::optional<int32_t> limit;
  bool watch = false;
  absl::Duration watch_interval = absl::Seconds(2);

  std::function<absl::StatusOr<Output>(const Query&)> command;
};

// Runs the command and prints its output: once, or under --watch for ever.
absl::StatusOr<ExitStatus> Run(const Invocation& invocation);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_INVOCATION_H_
