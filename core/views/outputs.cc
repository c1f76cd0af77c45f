#include "core/views/outputs.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/views/notes.h"
#include "core/views/op_tensors.h"
#include "core/views/paging.h"
#include "core/views/rows.h"
#include "core/views/shapes.h"

namespace stepscope {
namespace {

std::vector<OpId> OpsInRunOrder(const Aggregate& aggregate) {
  std::vector<OpId> ops;
  for (const auto& [name, id] : DescribingOps(aggregate)) ops.push_back(id);
  std::ranges::sort(
      ops, [&](Sighting a, Sighting b) { return aggregate.stats.Before(a, b); },
      [&](OpId id) { return aggregate.stats.ops().Find(id)->first.seen; });
  return ops;
}

}  // namespace

absl::StatusOr<v1::ListOutputsResponse> ListOutputs(
    const v1::ListOutputsRequest& request, const Aggregate& aggregate,
    TableObserver* observer) {
  ASSIGN_OR_RETURN(
      const Page page,
      Page::Parse(request.page_size(), request.page_token(), observer));
  absl::flat_hash_map<std::string_view, uint64_t> changes_by_name;
  uint64_t reshaped_ops = 0;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (!InTables(op.shown_in)) continue;
    if (const uint64_t changes = CountShapeChanges(id, aggregate);
        changes > 0) {
      changes_by_name[op.name] += changes;
      ++reshaped_ops;
    }
  }

  v1::ListOutputsResponse reply;
  AddAggregateNotes(aggregate, *reply.mutable_notes());
  AddShapesChangedNote(reshaped_ops, *reply.mutable_notes());
  const std::vector<OpId> ops = OpsInRunOrder(aggregate);
  reply.set_next_page_token(
      page.Append(ops.size(), *reply.mutable_ops(), *reply.mutable_notes(),
                  [&](size_t index, v1::OpOutputs& out) {
                    const Op& op = aggregate.catalog.op(ops[index]);
                    out.set_name(op.name);
                    out.set_type(TypeOf(op, aggregate.graph));
                    AddTensorInfos(FirstOutputs(ops[index], aggregate),
                                   *out.mutable_outputs());
                    out.set_shape_changes(changes_by_name[op.name]);
                  }));
  return reply;
}

}  // namespace stepscope
