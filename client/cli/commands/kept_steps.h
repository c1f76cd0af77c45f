// The commands about single steps and their events; otherwise as in commands.h.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_KEPT_STEPS_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_KEPT_STEPS_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/kept_steps.pb.h"

namespace stepscope::cli {

absl::StatusOr<Output> KeptSteps(const Query& query);
absl::StatusOr<Output> OneStep(const Query& query,
                               const v1::GetStepRequest& request);
// To standard output if `path` is empty.
absl::StatusOr<Output> Timeline(const Query& query,
                                const v1::GetTimelineRequest& request,
                                const std::string& path);
// Waits until it is done.
absl::StatusOr<Output> Capture(const Query& query,
                               v1::RequestCaptureRequest request);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_KEPT_STEPS_H_
