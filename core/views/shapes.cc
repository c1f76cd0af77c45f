#include "core/views/shapes.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace stepscope {
namespace {

const OpStats::First& FirstOf(OpId op, const Profile& profile) {
  return profile.stats.ops().Find(op)->first;
}

ShapeChange ClassifyOutput(const Shape& first, const Shape& later) {
  if (first.dtype != later.dtype) return ShapeChange::kDtype;
  if (first.unknown_rank != later.unknown_rank ||
      first.dims.size() != later.dims.size()) {
    return ShapeChange::kRank;
  }
  return ShapeChange::kDimension;
}

bool DescribesBetter(OpId a, OpId b, const Profile& profile) {
  const auto knowledge = [&](OpId op) {
    return std::pair(!FirstOutputs(op, profile).empty(),
                     !profile.catalog.op(op).inputs.empty());
  };
  if (knowledge(a) != knowledge(b)) return knowledge(a) > knowledge(b);
  return profile.stats.Before(FirstOf(a, profile).seen,
                              FirstOf(b, profile).seen);
}

}  // namespace

std::span<const Shape> FirstOutputs(OpId op, const Profile& profile) {
  const OutputsId outputs = FirstOf(op, profile).outputs;
  if (outputs == kUnlistedOutputs) return {};
  return profile.catalog.outputs(outputs);
}

uint64_t CountShapeChanges(OpId op, const Profile& profile) {
  const OutputsId first = FirstOf(op, profile).outputs;
  uint64_t changes = 0;
  for (const auto [outputs, count] :
       profile.stats.OutputsOf(op, profile.catalog)) {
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

absl::flat_hash_map<std::string_view, OpId> DescribingOps(
    const Profile& profile) {
  absl::flat_hash_map<std::string_view, OpId> best;
  for (const auto& [id, stats] : profile.stats.ops()) {
    const Op& op = profile.catalog.op(id);
    if (!InTables(op.shown_in)) continue;
    const auto [held, added] = best.try_emplace(op.name, id);
    if (!added && DescribesBetter(id, held->second, profile)) held->second = id;
  }
  return best;
}

}  // namespace stepscope
