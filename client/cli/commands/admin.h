// `delete` and `backup`.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_ADMIN_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_ADMIN_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/connection.h"
#include "client/cli/terminal.h"

namespace stepscope::cli {

struct DeleteOptions {
  std::string model;
  // The whole model when empty.
  std::string run;
  // Do not ask first.
  bool yes = false;
};

absl::StatusOr<Output> Delete(Connection& server, const DeleteOptions& options);

// After a failure, whatever was at `path` is still there. Refuses a store's own
// files.
absl::StatusOr<Output> Backup(Connection& server, const std::string& path);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_ADMIN_H_
