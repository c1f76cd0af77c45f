#include "core/import/xspace/costs.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "core/cost/op_cost.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/shape_cost.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"

namespace stepscope::xspace {
namespace {

bool HasRule(std::string_view type) {
  constexpr size_t kMaxTypeBytes = 128;
  return type.size() <= kMaxTypeBytes && HasCostRule(type);
}

}  // namespace

void Costs::CountUnknown(StringId type_id) {
  if (HasRule(trace_.strings[type_id]))
    ++trace_.anomalies[Anomaly::kCostUnknown];
}

uint32_t Costs::CallOf(const Tensors& tensors) {
  return calls_.Get(tensors.inputs, [&] {
    return trace_.InternCall({.input_shapes = trace_.strings.Intern(
                                  InputShapesText(texts_[tensors.inputs]))});
  });
}

std::optional<Cost> Costs::Of(StringId type_id, const Tensors& tensors) {
  const std::string_view type = trace_.strings[type_id];
  if (tensors.inputs == 0 || !HasRule(type)) return std::nullopt;
  const auto [cost, added] =
      costs_.try_emplace({type_id, tensors.inputs, tensors.equation,
                          tensors.output_dims, tensors.output_dtype});
  if (added) {
    RecordedCall call = {.type = type,
                         .inputs = texts_[tensors.inputs],
                         .equation = texts_[tensors.equation]};
    if (auto dims = ParseDims(texts_[tensors.output_dims])) {
      call.output = {.dtype = tensors.output_dtype, .dims = *std::move(dims)};
    }
    cost->second = CostOfCall(call);
  }
  if (!cost->second) ++trace_.anomalies[Anomaly::kCostUnknown];
  return cost->second;
}

}  // namespace stepscope::xspace
