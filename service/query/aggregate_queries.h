// The queries that a view of an Aggregate answers. Views run after the store's
// snapshot is released, unless they read workers' aggregates from it.
#ifndef STEPSCOPE_SERVICE_QUERY_AGGREGATE_QUERIES_H_
#define STEPSCOPE_SERVICE_QUERY_AGGREGATE_QUERIES_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/compat.pb.h"
#include "stepscope/v1/op_detail.pb.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

absl::StatusOr<v1::GetOpTableResponse> GetOpTable(
    Context& context, const v1::GetOpTableRequest& request);
absl::StatusOr<v1::GetOpResponse> GetOp(Context& context,
                                        const v1::GetOpRequest& request);
absl::StatusOr<v1::GetKernelTableResponse> GetKernelTable(
    Context& context, const v1::GetKernelTableRequest& request);
absl::StatusOr<v1::GetTensorSizesResponse> GetTensorSizes(
    Context& context, const v1::GetTensorSizesRequest& request);
absl::StatusOr<v1::ListOutputsResponse> GetOutputs(
    Context& context, const v1::ListOutputsRequest& request);
absl::StatusOr<v1::GetTfStatsResponse> GetTfStats(
    Context& context, const v1::GetTfStatsRequest& request);
absl::StatusOr<v1::GetReportResponse> GetReport(
    Context& context, const v1::GetReportRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_AGGREGATE_QUERIES_H_
