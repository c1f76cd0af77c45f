// The queries about single kept steps.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_QUERIES_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_QUERIES_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/kept_steps.pb.h"

namespace stepscope {

// step_query.cc
absl::StatusOr<v1::ListKeptStepsResponse> ListKeptSteps(
    Context& context, const v1::ListKeptStepsRequest& request);
absl::StatusOr<v1::GetStepResponse> GetStep(Context& context,
                                            const v1::GetStepRequest& request);

// timeline_query.cc
absl::StatusOr<v1::GetTimelineResponse> GetTimeline(
    Context& context, const v1::GetTimelineRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_QUERIES_H_
