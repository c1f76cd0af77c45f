// `status` and `collectives`; otherwise as in commands.h.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_RANKS_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_RANKS_H_

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope::cli {

absl::StatusOr<Output> RunStatus(const Query& query,
                                 const v1::GetRunStatusRequest& request,
                                 bool all_threads);
absl::StatusOr<Output> Collectives(const Query& query);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_RANKS_H_
