#include "core/views/report_rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

void AddOp(OpId id, const OpStats& stats, const Aggregate& aggregate,
           ReportNode& node) {
  if (node.calls == 0 ||
      aggregate.stats.Before(stats.first.seen, node.first.seen)) {
    const std::string_view type = aggregate.catalog.op(id).type;
    node.type = type.empty() ? "<>" : type;
    node.first = stats.first;
  }
  if (node.calls == 0 ||
      aggregate.stats.Before(node.newest_bytes.seen,
                             stats.newest_allocated_bytes.seen)) {
    node.newest_bytes = stats.newest_allocated_bytes;
  }
  node.calls += stats.occurrences();
  node.time_us += stats.self_time_ps() / kPsPerUs;
  node.allocated_bytes +=
      aggregate.stats.UsageOf(id, aggregate.catalog).allocated_bytes;
}

}  // namespace

std::vector<ReportNode> ReportNodes(const Aggregate& aggregate) {
  absl::flat_hash_map<std::string_view, size_t> indexes;
  std::vector<ReportNode> nodes;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (!InReport(op.shown_in)) continue;
    const auto [index, added] = indexes.try_emplace(op.name, nodes.size());
    if (added) nodes.push_back({.name = op.name});
    AddOp(id, stats, aggregate, nodes[index->second]);
  }
  std::ranges::sort(nodes, {}, &ReportNode::name);
  return nodes;
}

std::vector<ReportType> ReportTypes(const std::vector<ReportNode>& nodes,
                                    uint64_t steps) {
  absl::flat_hash_map<std::string_view, size_t> indexes;
  std::vector<ReportType> types;
  for (const ReportNode& node : nodes) {
    const auto [index, added] = indexes.try_emplace(node.type, types.size());
    if (added) types.push_back({.type = node.type});
    ReportType& type = types[index->second];
    ++type.nodes;
    type.calls += node.calls / steps;
    type.time_us += node.time_us / steps;
    type.newest_bytes += node.newest_bytes.value;
  }
  std::ranges::sort(types, std::greater(), [](const ReportType& type) {
    return std::tie(type.time_us, type.type);
  });
  return types;
}

}  // namespace stepscope
