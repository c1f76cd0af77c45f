#include "client/cli/invocation.h"

#include <memory>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"

namespace stepscope::cli {
namespace {

absl::StatusOr<Output> RunOnce(const Invocation& invocation,
                               Connection& server) {
  const auto terminal = SizeOfTerminal(stdout);
  Query query{.server = server,
              .selector = invocation.selector,
              .format = invocation.format,
              .limit = invocation.limit,
              .width = terminal ? terminal->columns : kUnlimitedWidth,
              .now = absl::Now()};
  if (invocation.since) {
    SetTimestamp(invocation.since->At(query.now),
                 *query.selector.mutable_start_time());
  }
  if (invocation.until) {
    SetTimestamp(invocation.until->At(query.now),
                 *query.selector.mutable_end_time());
  }
  return invocation.command(query);
}

absl::Status ShowFrame(const absl::StatusOr<Output>& frame) {
  if (const auto terminal = SizeOfTerminal(stdout)) {
    return Redraw(frame.ok() ? frame->text + frame->remarks
                             : Wrap(Printable(frame.status().message()),
                                    terminal->columns),
                  *terminal);
  }
  if (frame.ok()) return Print({frame->text + '\n', frame->remarks});
  PrintError(frame.status().message());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ExitStatus> Run(const Invocation& invocation) {
  const std::unique_ptr<Connection> server = NewConnection(invocation.server);
  ASSIGN_OR_RETURN(const Output first, RunOnce(invocation, *server));
  if (!invocation.watch) {
    RETURN_IF_ERROR(Print(first));
    return first.status;
  }

  // Once it has worked, a watch sits out errors: the server may be restarting.
  RETURN_IF_ERROR(ShowFrame(first));
  while (true) {
    absl::SleepFor(invocation.watch_interval);
    RETURN_IF_ERROR(ShowFrame(RunOnce(invocation, *server)));
  }
}

}  // namespace stepscope::cli
