#include "core/views/op_tensors.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/cost/op_performance.h"
#include "core/model/dtype.h"
#include "core/views/notes.h"
#include "core/views/rows.h"
#include "core/views/shapes.h"

namespace stepscope {
namespace {

void FillTensorInfo(const Shape& shape, v1::TensorInfo& out) {
  out.set_dtype(DtypeName(shape.dtype));
  out.mutable_dims()->Add(shape.dims.begin(), shape.dims.end());
  out.set_unknown_rank(shape.unknown_rank);
}

void FillInputs(const Op& op, const OpsByName& ops, const Aggregate& aggregate,
                ReplyBudget& budget, v1::GetOpResponse& reply) {
  const std::string_view type = TypeOf(op, aggregate.graph);
  const std::vector<TensorRef> inputs =
      aggregate.graph.DataInputs(op.name, type, op.inputs);
  std::vector<std::optional<Shape>> shapes;
  const size_t added = budget.Append(
      inputs.size(), *reply.mutable_inputs(),
      [&](size_t index, v1::OpInput& out) {
        const TensorRef& input = inputs[index];
        out.set_name(input.port > 0 ? absl::StrCat(input.node, ":", input.port)
                                    : std::string(input.node));
        shapes.push_back(ShapeOf(input, ops, aggregate));
        FillTensorInfo(shapes.back().value_or(Shape{.unknown_rank = true}),
                       *out.mutable_tensor());
      });
  AddReplyCutNote(inputs.size() - added, "input", "inputs",
                  *reply.mutable_notes());

  // Without the graph, no inputs may as well mean that none were recorded.
  if (inputs.empty() && aggregate.graph.TypeOf(op.name).empty()) return;
  std::string description = OpDescription(type, shapes);
  if (added == inputs.size() && budget.Take(description.size())) {
    reply.set_description(std::move(description));
  } else {
    AddReplyCutNote(1, "description", "descriptions", *reply.mutable_notes());
  }
}

void AddChange(ShapeChange change, uint64_t count, v1::ShapeChanges& out) {
  switch (change) {
    case ShapeChange::kUnlisted:
      return out.set_unlisted(out.unlisted() + count);
    case ShapeChange::kOutputCount:
      return out.set_output_count(out.output_count() + count);
    case ShapeChange::kDtype:
      return out.set_dtype(out.dtype() + count);
    case ShapeChange::kRank:
      return out.set_rank(out.rank() + count);
    case ShapeChange::kDimension:
      return out.set_dimension(out.dimension() + count);
  }
}

struct OutputsLess {
  bool operator()(std::span<const Shape> a, std::span<const Shape> b) const {
    const auto fields = [](const Shape& shape) {
      return std::tie(shape.dtype, shape.unknown_rank, shape.dims);
    };
    return std::ranges::lexicographical_compare(a, b, std::less(), fields,
                                                fields);
  }
};

void FillShapes(OpId described, const Aggregate& aggregate, ReplyBudget& budget,
                v1::GetOpResponse& reply) {
  const Catalog& catalog = aggregate.catalog;
  std::map<std::span<const Shape>, uint64_t, OutputsLess> executions;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = catalog.op(id);
    // One side only: a launch and its kernels are the same execution.
    if (!InTables(op.shown_in) || op.side != catalog.op(described).side ||
        op.name != catalog.op(described).name)
      continue;
    for (const auto [outputs, count] : aggregate.stats.OutputsOf(id, catalog)) {
      if (outputs != kUnlistedOutputs)
        executions[catalog.outputs(outputs)] += count;
      if (outputs == stats.first.outputs) continue;
      AddChange(ClassifyChange(stats.first.outputs, outputs, catalog), count,
                *reply.mutable_shape_changes());
    }
  }

  std::vector<std::pair<std::span<const Shape>, uint64_t>> sorted(
      executions.begin(), executions.end());
  const std::span<const Shape> first = FirstOutputs(described, aggregate);
  std::ranges::stable_sort(sorted, std::greater(), [&](const auto& entry) {
    return std::pair(std::ranges::equal(entry.first, first), entry.second);
  });
  const size_t added = budget.Append(
      sorted.size(), *reply.mutable_shapes(),
      [&](size_t index, v1::OutputShapes& out) {
        AddTensorInfos(sorted[index].first, *out.mutable_outputs());
        out.set_occurrences(sorted[index].second);
      });
  AddReplyCutNote(sorted.size() - added, "set of outputs", "sets of outputs",
                  *reply.mutable_notes());
}

}  // namespace

void AddTensorInfos(std::span<const Shape> shapes,
                    google::protobuf::RepeatedPtrField<v1::TensorInfo>& out) {
  for (const Shape& shape : shapes) FillTensorInfo(shape, *out.Add());
}

void FillOpTensors(std::string_view name, const Aggregate& aggregate,
                   ReplyBudget& budget, v1::GetOpResponse& reply) {
  const OpsByName ops = DescribingOps(aggregate);
  const OpId described = ops.at(name);
  FillShapes(described, aggregate, budget, reply);
  FillInputs(aggregate.catalog.op(described), ops, aggregate, budget, reply);
}

}  // namespace stepscope
