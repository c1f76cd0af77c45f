#include "core/views/shapes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/model/op_call.h"

namespace stepscope {
namespace {

const OpStats::First& FirstOf(OpId op, const Aggregate& aggregate) {
  return aggregate.stats.ops().Find(op)->first;
}

ShapeChange ClassifyOutput(const Shape& first, const Shape& later) {
  if (first.dtype != later.dtype) return ShapeChange::kDtype;
  if (first.unknown_rank != later.unknown_rank ||
      first.dims.size() != later.dims.size()) {
    return ShapeChange::kRank;
  }
  return ShapeChange::kDimension;
}

bool DescribesBetter(OpId a, OpId b, const Aggregate& aggregate) {
  const auto knowledge = [&](OpId op) {
    return std::pair(!FirstOutputs(op, aggregate).empty(),
                     !aggregate.catalog.op(op).inputs.empty());
  };
  if (knowledge(a) != knowledge(b)) return knowledge(a) > knowledge(b);
  return aggregate.stats.Before(FirstOf(a, aggregate).seen,
                                FirstOf(b, aggregate).seen);
}

}  // namespace

std::span<const Shape> FirstOutputs(OpId op, const Aggregate& aggregate) {
  const OutputsId outputs = FirstOf(op, aggregate).outputs;
  if (outputs == kUnlistedOutputs) return {};
  return aggregate.catalog.outputs(outputs);
}

uint64_t CountShapeChanges(OpId op, const Aggregate& aggregate) {
  const OutputsId first = FirstOf(op, aggregate).outputs;
  uint64_t changes = 0;
  for (const auto [outputs, count] :
       aggregate.stats.OutputsOf(op, aggregate.catalog)) {
    if (outputs != first) changes += count;
  }
  return changes;
}

ShapeChange ClassifyChange(OutputsId first, OutputsId later,
                           const Catalog& catalog) {
  if (first == kUnlistedOutputs || later == kUnlistedOutputs)
    return ShapeChange::kUnlisted;
  const std::vector<Shape>& before = catalog.outputs(first);
  const std::vector<Shape>& after = catalog.outputs(later);
  if (before.size() != after.size()) return ShapeChange::kOutputCount;
  ShapeChange change = ShapeChange::kDimension;
  for (size_t slot = 0; slot < before.size(); ++slot) {
    change = std::min(change, ClassifyOutput(before[slot], after[slot]));
  }
  return change;
}

OpsByName DescribingOps(const Aggregate& aggregate) {
  OpsByName best;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (!InTables(op.shown_in)) continue;
    const auto [held, added] = best.try_emplace(op.name, id);
    if (!added && DescribesBetter(id, held->second, aggregate))
      held->second = id;
  }
  return best;
}

std::optional<Shape> ShapeOf(const TensorRef& tensor, const OpsByName& ops,
                             const Aggregate& aggregate) {
  if (tensor.port < 0) return std::nullopt;
  if (const auto producer = ops.find(tensor.node); producer != ops.end()) {
    const std::span<const Shape> outputs =
        FirstOutputs(producer->second, aggregate);
    const size_t index = OutputIndex(
        TypeOf(aggregate.catalog.op(producer->second), aggregate.graph),
        tensor.port);
    if (index < outputs.size()) return outputs[index];
  }
  return aggregate.graph.StaticShape(tensor);
}

std::string SteadyInputShapes(std::string_view name, const OpsByName& ops,
                              const Aggregate& aggregate) {
  constexpr size_t kMostInputs = 64;
  const Op& op = aggregate.catalog.op(ops.at(name));
  const std::vector<TensorRef> inputs = aggregate.graph.DataInputs(
      op.name, TypeOf(op, aggregate.graph), op.inputs);
  if (inputs.empty() || inputs.size() > kMostInputs) return "";
  std::vector<Shape> shapes;
  for (const TensorRef& input : inputs) {
    const auto producer = ops.find(input.node);
    if (producer != ops.end() &&
        CountShapeChanges(producer->second, aggregate) > 0)
      return "";
    const std::optional<Shape> shape = ShapeOf(input, ops, aggregate);
    if (!shape || shape->unknown_rank) return "";
    shapes.push_back(*shape);
  }
  return ShapesText(shapes);
}

}  // namespace stepscope
