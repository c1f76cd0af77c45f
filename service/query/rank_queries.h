#ifndef STEPSCOPE_SERVICE_QUERY_RANK_QUERIES_H_
#define STEPSCOPE_SERVICE_QUERY_RANK_QUERIES_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

absl::StatusOr<v1::GetRunStatusResponse> GetRunStatus(
    Context& context, const v1::GetRunStatusRequest& request);
absl::StatusOr<v1::GetCollectivesResponse> GetCollectives(
    Context& context, const v1::GetCollectivesRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_RANK_QUERIES_H_
