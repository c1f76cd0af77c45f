#include "core/views/op_table.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/base/prefetch.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/prefetch.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/grouping.h"
#include "core/views/name_filter.h"
#include "core/views/notes.h"
#include "core/views/op_row.h"
#include "core/views/paging.h"
#include "core/views/row_order.h"
#include "core/views/rows.h"
#include "core/views/suggestions.h"

namespace stepscope {
namespace {

// A large table does not fit the cache, and sorting scatters its rows.
constexpr size_t kRowsAhead = 6;

template <typename T>
void Prefetch(const T& object) {
  PrefetchBytes(&object, sizeof(T));
}

absl::Status UnknownValue(std::string_view field, int value) {
  return absl::InvalidArgumentError(
      absl::StrCat(field, " has the unknown value ", value));
}

absl::Status Validate(const v1::GetOpTableRequest& request) {
  if (!v1::Side_IsValid(request.side()))
    return UnknownValue("side", request.side());
  if (!v1::GroupBy_IsValid(request.group_by()))
    return UnknownValue("group_by", request.group_by());
  if (!v1::SortBy_IsValid(request.sort_by()))
    return UnknownValue("sort_by", request.sort_by());
  if (request.cdf_cutoff() >= 0 && request.cdf_cutoff() <= 1)
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "cdf_cutoff must be from 0 to 1, not ", request.cdf_cutoff()));
}

// Says how to record what the rows are grouped by, if none of them has it.
void AddNotRecordedNote(const v1::GetOpTableRequest& request,
                        const Grouping& grouping, Notes& notes) {
  const v1::GroupBy group_by = request.group_by();
  const v1::Selector& asked = request.selector();
  std::string advice;
  if (group_by == v1::GROUP_BY_SHAPE) {
    advice =
        "No input shapes were recorded. In PyTorch, trace with a hook or with "
        "record_shapes=True.";
  } else if (group_by == v1::GROUP_BY_SOURCE) {
    advice = absl::StrCat(
        "No Python frames were recorded. In PyTorch, use ",
        Suggest("capture", WholeRun(asked.model(), asked.run()), " --stack"),
        ", or trace with with_stack=True.");
  } else if (group_by == v1::GROUP_BY_NAME_SCOPE) {
    advice =
        "No layers were recorded. In PyTorch, trace with a hook or with "
        "with_stack=True. JAX records them only on a GPU or TPU.";
  } else if (group_by == v1::GROUP_BY_PASS) {
    advice = "The profile does not tell forward from backward ops.";
  }
  size_t rows = 0;
  for (const Side side : kSidesInTableOrder) {
    for (const Row& row : grouping.rows(side)) {
      if (row.idle()) continue;
      // A PyTorch trace without modules still has these two ranges.
      const bool tells = group_by == v1::GROUP_BY_SHAPE
                             ? !row.input_shapes.empty()
                             : !row.name.starts_with('(') &&
                                   !row.name.starts_with("Optimizer.") &&
                                   !row.name.starts_with("enumerate(");
      if (tells) return;
      ++rows;
    }
  }
  if (rows > 0 && !advice.empty())
    AddNote(v1::NOTE_CODE_NOT_RECORDED, rows, std::move(advice), notes);
}

bool HasMemory(const Grouping& grouping) {
  return std::ranges::any_of(kSidesInTableOrder, [&](Side side) {
    return std::ranges::any_of(grouping.rows(side), &Row::has_memory);
  });
}

void AddTableNotes(const v1::GetOpTableRequest& request,
                   const Aggregate& aggregate, const Grouping& grouping,
                   const std::array<Totals, 2>& totals, Notes& notes) {
  if (request.scope().empty()) AddNotRecordedNote(request, grouping, notes);
  AddAggregateNotes(aggregate, notes);
  grouping.labeller().AddNotes(aggregate, notes);
  AddShapesChangedNote(totals[0].reshaped_ops + totals[1].reshaped_ops, notes);
  AddCostEstimatedNote(
      totals[0].partly_costed_ops + totals[1].partly_costed_ops, notes);
  if (request.sort_by() == v1::SORT_BY_GRAPH_ORDER && aggregate.graph.empty()) {
    AddNote(v1::NOTE_CODE_NO_GRAPH, 1,
            "No graph was pushed, so the rows are in the order of their names; "
            "push one with --graph.",
            notes);
  }
  if (request.sort_by() == v1::SORT_BY_MEMORY && !HasMemory(grouping)) {
    AddNote(
        v1::NOTE_CODE_NOT_RECORDED, 1,
        "No allocations were recorded for these ops. In PyTorch, trace with "
        "profile_memory=True, as the hooks do on a GPU.",
        notes);
  }
}

// Ties the IDLE row of `side` to the breakdown, if that is of the same side.
void ExplainIdle(const StepSummary& summary, Side side, v1::OpRow& row) {
  const auto& sums = summary.sums;
  const Int128 steps = sums[StepSummary::kStepsWithWaiting];
  const Int128 accelerators = sums[StepSummary::kAccelerators];
  if (steps == 0 || steps != summary.traced_steps()) return;
  if ((side == Side::kDevice) != (accelerators > 0)) return;
  const Int128 waiting_ps = sums[StepSummary::kWaitingPs];
  if (side == Side::kDevice)
    row.set_waiting_time_per_step_us(
        PsToUs(Ratio(waiting_ps, steps).value_or(0)));
  // Unless steps differ in their devices, only the breakdown's rounding is
  // left.
  const Int128 sum =
      accelerators > 0 ? accelerators : sums[StepSummary::kHosts];
  const Int128 left_ps = summary.summed_idle_ps[static_cast<size_t>(side)] -
                         waiting_ps - sum / steps * summary.idle_ps.sum();
  // One host's row also lacks its time in Python code.
  const bool is_one_host = side == Side::kHost && sum == steps;
  if (is_one_host ||
      (sum % steps == 0 && std::max(left_ps, -left_ps) <= sum * kPsPerNs))
    row.set_devices(Ratio(sum, steps).value_or(0));
}

bool Matches(const NameFilter& filter, const Row& row) {
  return filter.Matches(row.name) || filter.MatchesKnown(row.type) ||
         filter.MatchesKnown(row.op_name);
}

// The groups whose own name matches, and of the others what `picked` has.
std::vector<Row> MatchingGroups(const NameFilter& filter,
                                const std::vector<Row>& whole,
                                const std::vector<Row>& picked) {
  std::vector<Row> rows;
  for (const Row& row : whole) {
    if (filter.Matches(row.name)) rows.push_back(row);
  }
  for (const Row& row : picked) {
    if (!filter.Matches(row.name)) rows.push_back(row);
  }
  return rows;
}

// Grouped, sorted and filtered.
class SortedOpTable {
 public:
  // `aggregate` must outlive the table.
  explicit SortedOpTable(const Aggregate& aggregate) : aggregate_(aggregate) {}

  // Call once.
  absl::Status Build(const v1::GetOpTableRequest& request,
                     WorkerAggregates workers);

  v1::GetOpTableResponse Render(const Page& page) const;

 private:
  // A row, and its place among all that were sorted.
  struct Line {
    const Row* row = nullptr;
    Side side = Side::kHost;
    bool is_shown = false;
    uint32_t rank = 0;
    std::optional<double> cumulative_time;
    std::optional<double> cumulative_memory;
  };

  void AddLines(const std::vector<Row>& rows, Side side,
                const v1::GetOpTableRequest& request, const NameFilter* filter);
  void PrefetchAfter(size_t index) const;

  const Aggregate& aggregate_;
  Grouping grouping_;
  // With a filter on groups: the ops that it picks, and the rows by Side.
  Grouping picked_;
  std::array<std::vector<Row>, 2> matching_;
  std::array<Totals, 2> totals_;  // By Side.
  std::vector<Line> lines_;
  v1::GetOpTableResponse head_;  // All but the rows.
};

absl::Status SortedOpTable::Build(const v1::GetOpTableRequest& request,
                                  WorkerAggregates workers) {
  RETURN_IF_ERROR(Validate(request));
  ASSIGN_OR_RETURN(const NameFilter filter,
                   NameFilter::Compile(request.name_filter()));
  RETURN_IF_ERROR(grouping_.Build(request, aggregate_, workers));
  const bool regroups =
      grouping_.labeller().makes_groups() && !filter.matches_all();
  if (regroups)
    RETURN_IF_ERROR(picked_.Build(request, aggregate_, workers, &filter));
  for (const Side side : kSidesInTableOrder) {
    const auto index = static_cast<size_t>(side);
    const std::vector<Row>& rows = grouping_.rows(side);
    totals_[index] = Totals::Of(rows);
    if (regroups) {
      matching_[index] = MatchingGroups(filter, rows, picked_.rows(side));
      AddLines(matching_[index], side, request, /*filter=*/nullptr);
    } else {
      AddLines(rows, side, request, &filter);
    }
  }
  // Bytes compare across sides, and a host's op may allocate for a device.
  if (request.sort_by() == v1::SORT_BY_MEMORY) {
    std::ranges::stable_sort(lines_, std::greater(), [](const Line& line) {
      return std::tuple(line.row->has_memory, line.row->allocated_bytes,
                        !line.row->idle());
    });
  }
  for (size_t i = 0; i < lines_.size(); ++i) lines_[i].rank = i + 1;
  std::erase_if(lines_, [](const Line& line) { return !line.is_shown; });
  head_.set_steps(grouping_.labeller().StepsOf(aggregate_));
  head_.set_total_rows(lines_.size());
  AddTableNotes(request, aggregate_, grouping_, totals_,
                *head_.mutable_notes());
  return absl::OkStatus();
}

// Adds one side's rows in order, and shows those that pass any `filter` and the
// cutoff.
void SortedOpTable::AddLines(const std::vector<Row>& rows, Side side,
                             const v1::GetOpTableRequest& request,
                             const NameFilter* filter) {
  const std::vector<const Row*> sorted =
      SortRows(rows, request.sort_by(), aggregate_.stats);
  const Totals& totals = totals_[static_cast<size_t>(side)];
  lines_.reserve(lines_.size() + sorted.size());
  Int128 self_ps = 0;
  Int128 allocated_bytes = 0;
  bool is_cut = false;
  for (size_t i = 0; i < sorted.size(); ++i) {
    if (i + kRowsAhead < sorted.size()) Prefetch(*sorted[i + kRowsAhead]);
    const Row& row = *sorted[i];
    self_ps += row.self_ps;
    allocated_bytes += row.allocated_bytes;
    const Line& line = lines_.emplace_back(Line{
        .row = &row,
        .side = side,
        .is_shown = !is_cut && (filter == nullptr || Matches(*filter, row)),
        .cumulative_time = Ratio(self_ps, totals.self_ps),
        .cumulative_memory = Ratio(allocated_bytes, totals.allocated_bytes)});
    const std::optional<double> reached =
        request.sort_by() == v1::SORT_BY_MEMORY ? line.cumulative_memory
                                                : line.cumulative_time;
    is_cut |= request.cdf_cutoff() > 0 && reached >= request.cdf_cutoff();
  }
}

// Each stage follows pointers that the one before has fetched.
void SortedOpTable::PrefetchAfter(size_t index) const {
  if (index + kRowsAhead >= lines_.size()) return;
  Prefetch(*lines_[index + kRowsAhead].row);
  const Row& nearer = *lines_[index + kRowsAhead / 2].row;
  absl::PrefetchToLocalCache(nearer.name.data());
  absl::PrefetchToLocalCache(nearer.type.data());
  if (!nearer.ops.empty()) Prefetch(nearer.ops[0]->time_ps);
  const Row& next = *lines_[index + 1].row;
  if (next.ops.empty()) return;
  const QuantileSketch& sketch = next.ops[0]->time_ps.sketch();
  PrefetchBytes(sketch.memory(), sketch.memory_bytes());
}

v1::GetOpTableResponse SortedOpTable::Render(const Page& page) const {
  v1::GetOpTableResponse reply = head_;
  const Hardware hardware = Hardware::Of(aggregate_);
  reply.set_next_page_token(page.Append(
      lines_.size(), *reply.mutable_rows(), *reply.mutable_notes(),
      [&](size_t index, v1::OpRow& out) {
        PrefetchAfter(index);
        const Line& line = lines_[index];
        FillOpRow(*line.row, line.side, totals_[static_cast<size_t>(line.side)],
                  hardware, out);
        out.set_rank(line.rank);
        if (line.row->idle())
          ExplainIdle(aggregate_.stats.summary(), line.side, out);
        if (line.cumulative_time)
          out.set_cumulative_self_time_fraction(*line.cumulative_time);
        if (line.cumulative_memory && line.row->has_memory)
          out.set_cumulative_memory_fraction(*line.cumulative_memory);
      }));
  return reply;
}

}  // namespace

absl::StatusOr<v1::GetOpTableResponse> OpTable(
    const v1::GetOpTableRequest& request, const Aggregate& aggregate,
    WorkerAggregates workers, TableObserver* observer) {
  ASSIGN_OR_RETURN(
      const Page page,
      Page::Parse(request.page_size(), request.page_token(), observer));
  SortedOpTable table(aggregate);
  RETURN_IF_ERROR(table.Build(request, workers));
  return table.Render(page);
}

}  // namespace stepscope
