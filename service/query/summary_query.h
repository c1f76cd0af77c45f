#ifndef STEPSCOPE_SERVICE_QUERY_SUMMARY_QUERY_H_
#define STEPSCOPE_SERVICE_QUERY_SUMMARY_QUERY_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope {

absl::StatusOr<v1::GetSummaryResponse> GetSummary(
    Context& context, const v1::GetSummaryRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SUMMARY_QUERY_H_
