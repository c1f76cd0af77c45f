#include "core/views/rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "core/base/prefetch.h"
#include "core/cost/op_types.h"
#include "core/stats/usage.h"
#include "core/views/shapes.h"
#include "core/views/work.h"

namespace stepscope {
namespace {

// A row's name, and what else keeps it apart from other rows.
using RowKey = std::pair<std::string_view, std::string_view>;

// What the types and kernels of a side's ops tell of their work.
class Hints {
 public:
  OpWeight WeightOf(const Op& op, std::string_view type) {
    if (type.empty() || op.kind != OpKind::kCompute)
      return WeightOfOp(op, type);
    const auto [weight, is_new] = weights_.try_emplace(type);
    if (is_new) weight->second = WeightOfType(type);
    return weight->second;
  }

  // Gives the times of this kernel alone.
  KernelTimes AddKernel(const Op& op, std::string_view type,
                        const OpStats& stats) {
    KernelTimes times;
    times.Add(op.kernel, WeightOf(op, type), stats.time_ps.stat().sum());
    kernels_[{op.name, type}].Merge(times);
    return times;
  }

  KernelTimes KernelsOf(const Op& op, std::string_view type) const {
    if (kernels_.empty()) return {};
    const auto found = kernels_.find(RowKey(op.name, type));
    return found == kernels_.end() ? KernelTimes() : found->second;
  }

 private:
  absl::flat_hash_map<std::string_view, OpWeight> weights_;
  absl::flat_hash_map<RowKey, KernelTimes> kernels_;  // By name and type.
};

void AddIdentity(const Op& op, std::string_view type, const Graph& graph,
                 Row& row) {
  if (row.ops.empty()) {
    row.type = type;
    row.kind = op.kind;
  }
  if (row.type != type) row.type = "";
  if (row.kind != op.kind) row.kind.reset();
  row.is_eager |= op.is_eager;
  if (const std::optional<size_t> position = graph.Position(op.name)) {
    row.graph_position =
        std::min(*position, row.graph_position.value_or(*position));
  }
}

void AddTimes(const OpStats& op, const StatsCalculator& stats, Row& row) {
  if (row.ops.empty() || stats.Before(op.first.seen, row.first_seen)) {
    row.first_seen = op.first.seen;
    row.first_ps = op.first.duration_ps;
  }
  row.time_ps.Merge(op.time_ps.stat());
  row.self_ps += op.self_time_ps();
  row.start_ps += op.start_ps;
  row.placed += op.occurrences() - op.unplaced;
}

void AddUsage(const Usage& usage, const OpStats& op,
              const StatsCalculator& stats, Row& row) {
  row.has_memory |= TracksMemory(usage, stats);
  row.allocated_bytes += usage.allocated_bytes;
  row.peak_bytes = std::max(row.peak_bytes, usage.peak_bytes);
  row.temporary_bytes = std::max(row.temporary_bytes, usage.temporary_bytes);
  row.persistent_bytes = std::max(row.persistent_bytes, usage.persistent_bytes);
  if (usage.costed == 0) return;
  row.has_cost = true;
  row.flops += usage.flops;
  row.bytes_accessed += usage.bytes_accessed;
  row.costed_ps += op.time_ps.stat().mean() * static_cast<double>(usage.costed);
  if (usage.costed < op.occurrences()) ++row.partly_costed_ops;
}

void AddOp(OpId id, const OpStats& op, const Aggregate& aggregate, Hints& hints,
           Row& row) {
  const Op& identity = aggregate.catalog.op(id);
  const std::string_view type = TypeOf(identity, aggregate.graph);
  const Usage usage = aggregate.stats.UsageOf(id, aggregate.catalog);
  AddIdentity(identity, type, aggregate.graph, row);
  AddTimes(op, aggregate.stats, row);
  AddUsage(usage, op, aggregate.stats, row);
  row.work.Merge(Work::Of(identity, type, hints.WeightOf(identity, type), op,
                          usage, hints.KernelsOf(identity, type)));
  if (const uint64_t changes = CountShapeChanges(id, aggregate); changes > 0) {
    row.shape_changes += changes;
    ++row.reshaped_ops;
  }
  row.ops.push_back(&op);
}

std::vector<Row> RowsByKey(const Aggregate& aggregate, Side side, bool groups,
                           absl::FunctionRef<RowKey(const Op&)> key_of) {
  using Entry = IdMap<OpStats>::Entry;
  struct Member {
    const Entry* entry;
    RowKey key;
    size_t row = 0;
  };
  std::vector<Member> members;
  std::vector<const Entry*> kernels;
  for (const Entry& entry : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(entry.first);
    if (op.side != side) continue;
    if (op.shown_in == ShownIn::kKernels && !op.kernel.empty())
      kernels.push_back(&entry);
    if (InTables(op.shown_in)) members.push_back({&entry, key_of(op)});
  }

  // Rows are large, so count them before making any. The names of a large model
  // do not fit the cache, so ask for them ahead, and hash each only once.
  constexpr size_t kAhead = 8;
  absl::flat_hash_map<RowKey, size_t> indexes(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    if (i + kAhead < members.size()) {
      const auto [name, type] = members[i + kAhead].key;
      PrefetchBytes(name.data(), name.size());
      PrefetchBytes(type.data(), type.size());
    }
    members[i].row =
        indexes.try_emplace(members[i].key, indexes.size()).first->second;
  }

  std::vector<Row> rows;
  rows.reserve(indexes.size() + 1);  // Callers may add the idle row.
  for (const auto& [entry, key, row] : members) {
    if (row < rows.size()) continue;
    Row& added = rows.emplace_back();
    added.name = key.first;
    added.is_group = groups;
    added.steps = aggregate.stats.summary().traced_steps();
  }
  Hints hints;
  for (const Entry* entry : kernels) {
    const Op& op = aggregate.catalog.op(entry->first);
    const KernelTimes times =
        hints.AddKernel(op, TypeOf(op, aggregate.graph), entry->second);
    const auto found = indexes.find(key_of(op));
    if (found != indexes.end()) rows[found->second].kernels.Merge(times);
  }
  for (const auto& [entry, key, row] : members)
    AddOp(entry->first, entry->second, aggregate, hints, rows[row]);
  return rows;
}

}  // namespace

std::string_view TypeOf(const Op& op, const Graph& graph) {
  return op.type.empty() ? graph.TypeOf(op.name) : op.type;
}

bool TracksMemory(const Usage& usage, const StatsCalculator& stats) {
  // If no allocator ever spoke, memory was not traced, and 0 would be a guess.
  return usage.tracked > 0 &&
         (stats.allocators().size() > 0 || usage.allocated_bytes > 0 ||
          usage.temporary_bytes > 0 || usage.persistent_bytes > 0);
}

Percentiles Row::percentiles() const {
  if (detached_percentiles) return *detached_percentiles;
  if (ops.size() == 1) return ops[0]->time_ps.percentiles();
  Distribution merged;
  for (const OpStats* op : ops) merged.Merge(op->time_ps);
  return merged.percentiles();
}

// A unit per nanosecond is a billion per second.
std::optional<double> Row::gflops_per_second() const {
  return Ratio(flops, costed_ps / kPsPerNs);
}

std::optional<double> Row::memory_gb_per_second() const {
  return Ratio(bytes_accessed, costed_ps / kPsPerNs);
}

std::optional<double> Row::flops_per_byte() const {
  return Ratio(flops, bytes_accessed);
}

void Row::Detach() {
  detached_percentiles = percentiles();
  ops.clear();
  first_seen = {};
}

std::vector<Row> OpRows(const Aggregate& aggregate, Side side) {
  std::vector<Row> rows =
      RowsByKey(aggregate, side, /*groups=*/false, [&](const Op& op) {
        return RowKey(op.name, TypeOf(op, aggregate.graph));
      });
  if (!aggregate.graph.empty()) {
    for (Row& row : rows) row.missing_from_graph = !row.graph_position;
  }
  return rows;
}

std::vector<Row> GroupRows(
    const Aggregate& aggregate, Side side,
    absl::FunctionRef<std::string_view(const Op&)> group_of) {
  return RowsByKey(aggregate, side, /*groups=*/true,
                   [&](const Op& op) { return RowKey(group_of(op), ""); });
}

std::optional<Row> WholeSide(const Aggregate& aggregate, Side side) {
  std::vector<Row> rows = RowsByKey(aggregate, side, /*groups=*/true,
                                    [](const Op&) { return RowKey(); });
  if (rows.empty()) return std::nullopt;
  return std::move(rows.front());
}

Row IdleRow(const Aggregate& aggregate, Side side) {
  const StepSummary& summary = aggregate.stats.summary();
  return {.name = "IDLE",
          .type = "IDLE",
          .steps = summary.traced_steps(),
          .self_ps = summary.summed_idle_ps[static_cast<size_t>(side)]};
}

Totals Totals::Of(std::span<const Row> rows) {
  Totals totals;
  for (const Row& row : rows) totals.Add(row);
  return totals;
}

void Totals::Add(const Row& row) {
  self_ps += row.self_ps;
  allocated_bytes += row.allocated_bytes;
  partly_costed_ops += row.partly_costed_ops;
  reshaped_ops += row.reshaped_ops;
}

}  // namespace stepscope
