// The commands that ask a server a question. Each takes the parts of its
// request that are its own; the selector and the paging come from the Query.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_COMMANDS_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_COMMANDS_H_

#include <string>

#include "absl/status/statusor.h"
#include "client/cli/commands/query.h"
#include "client/cli/render/table.h"
#include "client/cli/terminal.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {
namespace v1 {
class GetReportRequest;
class GetTimeSeriesRequest;
class ListStepsRequest;
class StepRow;
class WallTime;
}  // namespace v1

namespace cli {

// listings.cc
absl::StatusOr<Output> Models(const Query& query);
absl::StatusOr<Output> Runs(const Query& query);
absl::StatusOr<Output> Workers(const Query& query);

// summary.cc
Table WallTimeTable(const v1::WallTime& wall);
absl::StatusOr<Output> Summary(const Query& query);

// top.cc. `of_ops` is the title for rows that are not grouped.
const char* GroupTitle(v1::GroupBy group_by, const char* of_ops);
absl::StatusOr<Output> Top(const Query& query,
                           const v1::GetOpTableRequest& request);

// op.cc
absl::StatusOr<Output> Op(const Query& query, const std::string& name);
absl::StatusOr<Output> Kernels(const Query& query, const std::string& filter);
absl::StatusOr<Output> Outputs(const Query& query);

// tensors.cc
absl::StatusOr<Output> Tensors(const Query& query, bool verbose);

// history.cc. With `slowest`, a step's own parts matter more than its trace.
Table StepTable(const google::protobuf::RepeatedPtrField<v1::StepRow>& steps,
                bool slowest);
absl::StatusOr<Output> Steps(const Query& query, v1::ListStepsRequest request);
absl::StatusOr<Output> Series(const Query& query,
                              v1::GetTimeSeriesRequest request);

// compat.cc
absl::StatusOr<Output> TfStats(const Query& query, bool exclude_idle);
absl::StatusOr<Output> Report(const Query& query, v1::GetReportRequest request);
absl::StatusOr<Output> Costs(const Query& query);

}  // namespace cli
}  // namespace stepscope

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_COMMANDS_H_
