#include "core/views/rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/prefetch.h"
#include "core/cost/op_types.h"
#include "core/stats/usage.h"
#include "core/views/parts.h"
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
  if (row.occurrences == 0) {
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

void AddTimes(const Part& part, const StatsCalculator& stats, Row& row) {
  const OpStats& op = *part.stats;
  if (row.occurrences == 0 || stats.Before(op.first.seen, row.first_seen)) {
    row.first_seen = op.first.seen;
    row.first_ps = op.first.duration_ps;
  }
  row.occurrences += part.occurrences;
  row.total_ps += part.total_ps;
  row.self_ps += part.self_ps;
  if (!part.is_whole()) return;
  row.ops.push_back(&op);
  row.time_ps.Merge(op.time_ps.stat());
  row.start_ps += op.start_ps;
  row.placed += op.occurrences() - op.unplaced;
}

void AddUsage(const Usage& usage, const Part& part,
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
  row.costed_ps += Ratio(part.total_ps, part.occurrences).value_or(0) *
                   static_cast<double>(usage.costed);
  if (usage.costed < part.occurrences) ++row.partly_costed_ops;
}

void AddPart(const Part& part, const Usage& usage, const Aggregate& aggregate,
             Hints& hints, Row& row) {
  const Op& op = aggregate.catalog.op(part.op);
  const std::string_view type = TypeOf(op, aggregate.graph);
  AddIdentity(op, type, aggregate.graph, row);
  AddTimes(part, aggregate.stats, row);
  AddUsage(usage, part, aggregate.stats, row);
  row.work.Merge(Work::Of(op, type, hints.WeightOf(op, type), part, usage,
                          hints.KernelsOf(op, type)));
  if (!part.is_whole()) return;
  if (const uint64_t changes = CountShapeChanges(part.op, aggregate);
      changes > 0) {
    row.shape_changes += changes;
    ++row.reshaped_ops;
  }
}

struct Member {
  const Part* part;
  RowLabel label;
  size_t row = 0;
};

// Gives each member its row. Rows are large, so it counts them before making
// any.
std::vector<Row> OpenRows(std::vector<Member>& members) {
  // The names of a large model do not fit the cache, so ask for them ahead, and
  // hash each only once.
  constexpr size_t kAhead = 8;
  absl::flat_hash_map<RowKey, size_t> indexes(members.size());
  for (size_t i = 0; i < members.size(); ++i) {
    if (i + kAhead < members.size()) {
      const RowLabel& ahead = members[i + kAhead].label;
      PrefetchBytes(ahead.name.data(), ahead.name.size());
      PrefetchBytes(ahead.type.data(), ahead.type.size());
    }
    const RowLabel& label = members[i].label;
    members[i].row =
        indexes.try_emplace({label.name, label.type}, indexes.size())
            .first->second;
  }
  std::vector<Row> rows;
  rows.reserve(indexes.size() + 1);  // Callers may add the idle row.
  for (const auto& [part, label, row] : members) {
    if (row < rows.size()) continue;
    Row& added = rows.emplace_back();
    added.name = label.name;
    added.op_name = label.op_name;
    added.input_shapes = label.input_shapes;
    added.scope = label.scope;
  }
  return rows;
}

// Kernels are counted by op, so only a row with whole ops knows its own.
void AddKernels(const Aggregate& aggregate, Side side,
                std::span<const Member> members, Hints& hints,
                std::vector<Row>& rows) {
  const auto key_of = [&](const Op& op) {
    return std::tuple<std::string_view, std::string_view, std::string_view>(
        op.name, TypeOf(op, aggregate.graph), op.device);
  };
  absl::flat_hash_map<decltype(key_of(Op())), KernelTimes> kernels;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.side != side || op.shown_in != ShownIn::kKernels ||
        op.kernel.empty())
      continue;
    kernels[key_of(op)].Merge(
        hints.AddKernel(op, TypeOf(op, aggregate.graph), stats));
  }
  if (kernels.empty()) return;
  std::vector<bool> has_pieces(rows.size());
  for (const auto& [part, label, row] : members) {
    if (!part->is_whole()) {
      has_pieces[row] = true;
    } else if (auto own =
                   kernels.extract(key_of(aggregate.catalog.op(part->op)))) {
      rows[row].kernels.Merge(own.mapped());
    }
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    if (has_pieces[row]) rows[row].kernels = {};
  }
}

// A layer's total is one figure, in which an op inside another counts once.
void CountNestedOnce(Row& row) {
  if (row.total_ps == row.self_ps) return;
  row.total_ps = row.self_ps;
  row.time_ps = {};
  row.ops.clear();
  // A rate of a few scalar ops would pass for the layer's.
  row.has_cost &= 2 * row.costed_ps >= static_cast<double>(row.self_ps);
}

}  // namespace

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
  if (has_spread()) detached_percentiles = percentiles();
  ops.clear();
  first_seen = {};
}

std::vector<Row> LabelledRows(const Aggregate& aggregate, Side side,
                              RowLabeller& labeller) {
  const Parts parts(aggregate, labeller.split());
  std::vector<Member> members;
  for (const Part& part : parts.all()) {
    if (aggregate.catalog.op(part.op).side != side) continue;
    if (const std::optional<RowLabel> label = labeller.Of(aggregate, part))
      members.push_back({&part, *label});
  }
  std::vector<Row> rows = OpenRows(members);
  Hints hints;
  AddKernels(aggregate, side, members, hints, rows);
  for (const auto& [part, label, row] : members)
    AddPart(*part, parts.UsageOf(*part), aggregate, hints, rows[row]);
  for (Row& row : rows) {
    if (labeller.makes_regions()) CountNestedOnce(row);
    row.is_group = labeller.makes_groups();
    row.steps = labeller.StepsOf(aggregate);
    row.missing_from_graph =
        !row.is_group && !aggregate.graph.empty() && !row.graph_position;
  }
  return rows;
}

// These two labellers keep no texts of their own.
std::vector<Row> OpRows(const Aggregate& aggregate, Side side) {
  RowLabeller by_op;
  return LabelledRows(aggregate, side, by_op);
}

std::optional<Row> WholeSide(const Aggregate& aggregate, Side side) {
  RowLabeller all(v1::GROUP_BY_WORKER);
  std::vector<Row> rows = LabelledRows(aggregate, side, all);
  if (rows.empty()) return std::nullopt;
  return std::move(rows.front());
}

Row IdleRow(const Aggregate& aggregate, Side side) {
  const StepSummary& summary = aggregate.stats.summary();
  const Int128 idle_ps = summary.summed_idle_ps[static_cast<size_t>(side)];
  return {.name = "IDLE",
          .type = "IDLE",
          .steps = summary.traced_steps(),
          .total_ps = idle_ps,
          .self_ps = idle_ps};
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
