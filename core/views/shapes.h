// The shapes of ops' outputs, and how they change between executions.
#ifndef STEPSCOPE_CORE_VIEWS_SHAPES_H_
#define STEPSCOPE_CORE_VIEWS_SHAPES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "core/cost/graph.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/views/aggregate.h"

namespace stepscope {

// Each `op` below is one of the aggregate's stats.ops().

// Empty if the catalog had no room for them.
std::span<const Shape> FirstOutputs(OpId op, const Aggregate& aggregate);

// How many executions of `op` have outputs that differ from its first's.
uint64_t CountShapeChanges(OpId op, const Aggregate& aggregate);

// In the order in which they apply.
enum class ShapeChange : uint8_t {
  kUnlisted,
  kOutputCount,
  kDtype,
  kRank,
  kDimension
};

// `first` and `later` are distinct ids of one op.
ShapeChange ClassifyChange(OutputsId first, OutputsId later,
                           const Catalog& catalog);

// For each name in the tables, the op that says most about its tensors. That
// is a GPU op's launch and not its kernels, and otherwise the first that ran.
using OpsByName = absl::flat_hash_map<std::string_view, OpId>;
OpsByName DescribingOps(const Aggregate& aggregate);

// As its producer first gave it, or else as the graph fixes it.
std::optional<Shape> ShapeOf(const TensorRef& tensor, const OpsByName& ops,
                             const Aggregate& aggregate);

// The shapes of the inputs of the op `name`, from their producers. Empty if one
// is unknown, or its producer changes its outputs.
std::string SteadyInputShapes(std::string_view name, const OpsByName& ops,
                              const Aggregate& aggregate);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_SHAPES_H_
