// The commands that diagnose. Each has a file; otherwise as in commands.h.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_DIAGNOSES_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_DIAGNOSES_H_

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope::cli {

// Where the base names no model, run or workers, it takes the query's. It never
// takes its times.
absl::StatusOr<Output> Diff(const Query& query, v1::CompareRequest request);
absl::StatusOr<Output> Stragglers(const Query& query,
                                  const v1::FindStragglersRequest& request);
absl::StatusOr<Output> Shifts(const Query& query,
                              const v1::FindShiftsRequest& request);
// Its message, and each finding with its next action.
void AddFindings(const v1::GetFindingsResponse& reply, Page& page);
absl::StatusOr<Output> Doctor(const Query& query,
                              const v1::GetFindingsRequest& request);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_DIAGNOSES_H_
