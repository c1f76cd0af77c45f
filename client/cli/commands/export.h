#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_EXPORT_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_EXPORT_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {

// Writes the op table as a pprof profile to `path`; if that is empty, to
// standard output.
absl::StatusOr<Output> Export(const Query& query,
                              const v1::GetOpTableRequest& request,
                              const std::string& path);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_EXPORT_H_
