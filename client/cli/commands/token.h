// `token`, which needs no server.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_TOKEN_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_TOKEN_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/terminal.h"
#include "service/access/token.h"

namespace stepscope::cli {

// Makes a secret for `token`, and adds its hash to the file at `path`. The
// secret is the output, and is kept nowhere.
absl::StatusOr<Output> AddToken(Token token, const std::string& path);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_TOKEN_H_
