// What exists.
#ifndef STEPSCOPE_SERVICE_QUERY_LISTINGS_H_
#define STEPSCOPE_SERVICE_QUERY_LISTINGS_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope {

absl::StatusOr<v1::GetServerResponse> GetServer(
    Context& context, const v1::GetServerRequest& request);
absl::StatusOr<v1::ListModelsResponse> GetModels(
    Context& context, const v1::ListModelsRequest& request);
absl::StatusOr<v1::ListRunsResponse> GetRuns(
    Context& context, const v1::ListRunsRequest& request);
absl::StatusOr<v1::ListWorkersResponse> GetWorkers(
    Context& context, const v1::ListWorkersRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_LISTINGS_H_
