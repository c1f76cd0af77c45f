#ifndef STEPSCOPE_CORE_VIEWS_OUTPUTS_H_
#define STEPSCOPE_CORE_VIEWS_OUTPUTS_H_

#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "core/views/paging.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

// The outputs of each op's first execution, in run order.
absl::StatusOr<v1::ListOutputsResponse> ListOutputs(
    const v1::ListOutputsRequest& request, const Aggregate& aggregate,
    TableObserver* observer = nullptr);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_OUTPUTS_H_
