// The API's forms of what an op reads and puts out.
#ifndef STEPSCOPE_CORE_VIEWS_OP_TENSORS_H_
#define STEPSCOPE_CORE_VIEWS_OP_TENSORS_H_

#include <span>
#include <string_view>

#include "core/model/op.h"
#include "core/views/aggregate.h"
#include "core/views/paging.h"
#include "google/protobuf/repeated_ptr_field.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

void AddTensorInfos(std::span<const Shape> shapes,
                    google::protobuf::RepeatedPtrField<v1::TensorInfo>& out);

// Sets the description, inputs, shapes and shape changes of the op `name`,
// which must be in the aggregate's tables, as far as `budget` allows.
void FillOpTensors(std::string_view name, const Aggregate& aggregate,
                   ReplyBudget& budget, v1::GetOpResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_OP_TENSORS_H_
