#ifndef STEPSCOPE_CORE_VIEWS_OP_IN_DEPTH_H_
#define STEPSCOPE_CORE_VIEWS_OP_IN_DEPTH_H_

#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

// All that is known about one op. An op that never ran is NOT_FOUND, with the
// nearest names.
absl::StatusOr<v1::GetOpResponse> OpInDepth(const v1::GetOpRequest& request,
                                            const Aggregate& aggregate,
                                            WorkerAggregates workers);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_OP_IN_DEPTH_H_
