// The FLOPs and memory traffic of an op, from its shapes. docs/roofline.md
// gives the conventions.
#ifndef STEPSCOPE_CORE_COST_OP_COST_H_
#define STEPSCOPE_CORE_COST_OP_COST_H_

#include <optional>
#include <span>
#include <string_view>

#include "core/model/op.h"

namespace stepscope {

namespace v1 {
class NodeDef;
}  // namespace v1

// One execution of an op.
struct CostInputs {
  std::string_view type;
  const v1::NodeDef* node = nullptr;  // Null when there is no graph.
  // Its data inputs, in order. Unknown ones are nullopt.
  std::span<const std::optional<Shape>> inputs;
  // By slot. Give a slot that was not recorded an unknown rank.
  std::span<const Shape> outputs;
};

// Whether ops of `type` do arithmetic that we can count.
bool HasCostRule(std::string_view type);

// Nothing if the type has no rule, or if the shapes that its rule needs are
// unknown, contradict each other or overflow. The bytes are those of the known
// inputs and outputs, and of the variables that an optimiser updates.
std::optional<Cost> EstimateCost(const CostInputs& call);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_OP_COST_H_
