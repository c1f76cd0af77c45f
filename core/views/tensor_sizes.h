#ifndef STEPSCOPE_CORE_VIEWS_TENSOR_SIZES_H_
#define STEPSCOPE_CORE_VIEWS_TENSOR_SIZES_H_

#include "core/views/aggregate.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

// Histograms of output sizes by device and class, and of transfers by channel.
v1::GetTensorSizesResponse TensorSizes(const v1::GetTensorSizesRequest& request,
                                       const Aggregate& aggregate);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_TENSOR_SIZES_H_
