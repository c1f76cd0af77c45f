#include "core/views/op_in_depth.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/kernels.h"
#include "core/views/notes.h"
#include "core/views/op_row.h"
#include "core/views/op_tensors.h"
#include "core/views/paging.h"
#include "core/views/row_labels.h"
#include "core/views/row_order.h"
#include "core/views/rows.h"
#include "core/views/shapes.h"

namespace stepscope {
namespace {

// The side and type that tell apart the rows of one name.
using RowKey = std::pair<v1::Side, std::string>;

// The executions that belong to one such row.
struct Executions {
  Distribution time_ps;
  Int128 self_ps = 0;
  std::set<std::string_view> devices;
};

std::map<RowKey, Executions> ExecutionsOf(std::string_view name,
                                          const Aggregate& aggregate) {
  std::map<RowKey, Executions> rows;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.name != name || !InTables(op.shown_in)) continue;
    Executions& row =
        rows[RowKey(ToProto(op.side), TypeOf(op, aggregate.graph))];
    row.time_ps.Merge(stats.time_ps);
    row.self_ps += stats.self_time_ps();
    row.devices.insert(op.device);
  }
  return rows;
}

absl::Status NotFound(std::string_view name, const Aggregate& aggregate) {
  constexpr size_t kSuggestions = 3;
  constexpr size_t kMaxEchoedBytes = 256;
  std::vector<std::string> known;
  for (const auto& [known_name, id] : DescribingOps(aggregate))
    known.emplace_back(known_name);
  const std::vector<std::string> nearest =
      NearestNames(name, known, kSuggestions);
  const bool has_others = std::ranges::find(known, kOtherOps) != known.end();
  return absl::NotFoundError(absl::StrCat(
      "no op named \"", CleanUpName(name, kMaxEchoedBytes).text,
      "\" ran in the selected steps",
      has_others ? ", unless it is among those that count as (other)" : "",
      nearest.empty() ? "" : "; the nearest: ", absl::StrJoin(nearest, ", ")));
}

// Merges the sketch's buckets into a few of equal ratio, and one for 0.
void FillHistogram(const Distribution& time_ps, v1::OpDetail& out) {
  constexpr double kBins = 16;
  const Stat& stat = time_ps.stat();
  double bin_ratio = 0;
  double bin_end_ps = 0;
  for (const QuantileSketch::Bucket& bucket : time_ps.sketch().Buckets()) {
    const auto min_ps = static_cast<double>(std::max(bucket.min, stat.min()));
    if (bin_ratio == 0 && min_ps > 0) {
      bin_ratio = std::pow(static_cast<double>(stat.max()) / min_ps, 1 / kBins);
    }
    if (out.histogram().empty() || min_ps > bin_end_ps) {
      out.add_histogram()->set_min_us(PsToUs(min_ps));
      bin_end_ps = min_ps * bin_ratio;
    }
    v1::TimeBucket& bin = *out.mutable_histogram()->rbegin();
    bin.set_max_us(PsToUs(std::min(bucket.max, stat.max())));
    bin.set_count(bin.count() + bucket.count);
  }
}

// Adds a side for each row of the op table that has `name`.
void FillSides(std::string_view name,
               const std::map<RowKey, Executions>& executions,
               const Aggregate& aggregate, ReplyBudget& budget,
               v1::GetOpResponse& reply) {
  const Hardware hardware = Hardware::Of(aggregate);
  Totals own;
  for (const Side side : kSidesInTableOrder) {
    std::vector<Row> rows = OpRows(aggregate, side);
    const Totals totals = Totals::Of(rows);
    std::erase_if(rows, [&](const Row& row) { return row.name != name; });
    const std::vector<const Row*> sorted =
        SortRows(rows, v1::SORT_BY_SELF_TIME, aggregate.stats);
    budget.Append(sorted.size(), *reply.mutable_sides(),
                  [&](size_t index, v1::OpDetail& out) {
                    const Row& row = *sorted[index];
                    own.Add(row);
                    FillOpRow(row, side, totals, hardware, *out.mutable_row());
                    FillHistogram(
                        executions.at(RowKey(ToProto(side), row.type)).time_ps,
                        out);
                  });
  }
  Notes& notes = *reply.mutable_notes();
  AddShapesChangedNote(own.reshaped_ops, notes);
  AddCostEstimatedNote(own.partly_costed_ops, notes);
  AddReplyCutNote(executions.size() - reply.sides_size(), "row", "rows", notes);
}

void FillByShape(std::string_view name, const Aggregate& aggregate,
                 ReplyBudget& budget, v1::GetOpResponse& reply) {
  const Hardware hardware = Hardware::Of(aggregate);
  RowLabeller by_shape(v1::GROUP_BY_SHAPE);
  by_shape.PickOp(name);
  uint64_t left_out = 0;
  for (const Side side : kSidesInTableOrder) {
    const std::vector<Row> rows = LabelledRows(aggregate, side, by_shape);
    if (std::ranges::all_of(rows, &std::string_view::empty, &Row::input_shapes))
      continue;
    const Totals totals = Totals::Of(rows);
    for (v1::OpDetail& out : *reply.mutable_sides()) {
      std::vector<const Row*> sorted =
          SortRows(rows, v1::SORT_BY_TOTAL_TIME, aggregate.stats);
      std::erase_if(sorted, [&](const Row* row) {
        return ToProto(side) != out.row().side() ||
               row->type != out.row().type();
      });
      left_out +=
          sorted.size() - budget.Append(sorted.size(), *out.mutable_by_shape(),
                                        [&](size_t index, v1::OpRow& row) {
                                          FillOpRow(*sorted[index], side,
                                                    totals, hardware, row);
                                        });
    }
  }
  AddReplyCutNote(left_out, "set of input shapes", "sets of input shapes",
                  *reply.mutable_notes());
}

void FillDevices(const std::map<RowKey, Executions>& executions,
                 ReplyBudget& budget, v1::GetOpResponse& reply) {
  uint64_t left_out = 0;
  for (v1::OpDetail& side : *reply.mutable_sides()) {
    for (const std::string_view device :
         executions.at({side.row().side(), side.row().type()}).devices) {
      if (budget.Take(device.size())) {
        side.add_devices(device);
      } else {
        ++left_out;
      }
    }
  }
  AddReplyCutNote(left_out, "device", "devices", *reply.mutable_notes());
}

void FillKernels(std::string_view name, const Aggregate& aggregate,
                 ReplyBudget& budget, v1::GetOpResponse& reply) {
  std::vector<Kernel> kernels = RankedKernels(aggregate);
  std::erase_if(kernels,
                [&](const Kernel& kernel) { return kernel.op->name != name; });
  const size_t added = budget.Append(kernels.size(), *reply.mutable_kernels(),
                                     [&](size_t index, v1::KernelRow& out) {
                                       FillKernelRow(kernels[index], out);
                                     });
  AddReplyCutNote(kernels.size() - added, "kernel", "kernels",
                  *reply.mutable_notes());
}

absl::Status FillWorkers(std::string_view name, WorkerAggregates workers,
                         ReplyBudget& budget, v1::GetOpResponse& reply) {
  std::map<RowKey, std::vector<v1::WorkerOpTime>> times;
  RETURN_IF_ERROR(workers([&](std::string_view run, std::string_view worker,
                              const Aggregate& own) {
    for (const auto& [key, executions] : ExecutionsOf(name, own)) {
      v1::WorkerOpTime& time = times[key].emplace_back();
      time.set_run(run);
      time.set_worker(worker);
      time.set_self_time_per_step_us(
          PsToUs(Ratio(executions.self_ps, own.stats.summary().traced_steps())
                     .value_or(0)));
      *time.mutable_time() = ToTimeDistribution(executions.time_ps);
    }
  }));

  uint64_t left_out = 0;
  for (v1::OpDetail& side : *reply.mutable_sides()) {
    std::vector<v1::WorkerOpTime>& sorted =
        times[{side.row().side(), side.row().type()}];
    // Workers come by run and name, which settles ties.
    std::ranges::stable_sort(sorted, std::greater(),
                             &v1::WorkerOpTime::self_time_per_step_us);
    left_out +=
        sorted.size() - budget.Append(sorted.size(), *side.mutable_workers(),
                                      [&](size_t index, v1::WorkerOpTime& out) {
                                        out = std::move(sorted[index]);
                                      });
  }
  AddReplyCutNote(left_out, "worker", "workers", *reply.mutable_notes());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::GetOpResponse> OpInDepth(const v1::GetOpRequest& request,
                                            const Aggregate& aggregate,
                                            WorkerAggregates workers) {
  const std::string_view name = request.name();
  const std::map<RowKey, Executions> executions = ExecutionsOf(name, aggregate);
  if (executions.empty()) return NotFound(name, aggregate);

  v1::GetOpResponse reply;
  reply.set_steps(aggregate.stats.summary().traced_steps());
  AddAggregateNotes(aggregate, *reply.mutable_notes());
  // The lists that grow with the cluster come last, and take what is left.
  ReplyBudget budget;
  FillSides(name, executions, aggregate, budget, reply);
  FillOpTensors(name, aggregate, budget, reply);
  FillKernels(name, aggregate, budget, reply);
  FillByShape(name, aggregate, budget, reply);
  FillDevices(executions, budget, reply);
  RETURN_IF_ERROR(FillWorkers(name, workers, budget, reply));
  return reply;
}

}  // namespace stepscope
