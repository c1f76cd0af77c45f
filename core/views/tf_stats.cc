#include "core/views/tf_stats.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/base/wide_int.h"
#include "core/cost/hardware.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/row_order.h"
#include "core/views/rows.h"

namespace stepscope {
namespace {

constexpr size_t kMaxRowsPerSide = 500;

uint64_t Saturated(Int128 value) {
  return static_cast<uint64_t>(std::min<Int128>(value, UINT64_MAX));
}

void FillFigures(const Row& row, const Peaks& peaks, v1::TfStatsRecord& out) {
  const uint64_t occurrences = row.occurrences;
  out.set_op_type(row.type.empty() ? "Unknown" : row.type);
  out.set_op_name(row.name);
  out.set_occurrences(static_cast<int64_t>(occurrences));
  out.set_total_time_in_us(PsToUs(row.total_ps));
  out.set_avg_time_in_us(PsToUs(Ratio(row.total_ps, occurrences).value_or(0)));
  out.set_total_self_time_in_us(PsToUs(row.self_ps));
  out.set_avg_self_time_in_us(
      PsToUs(Ratio(row.self_ps, occurrences).value_or(0)));
  out.set_measured_flop_rate(row.gflops_per_second().value_or(0));
  out.set_measured_memory_bw(row.memory_gb_per_second().value_or(0));
  out.set_operational_intensity(row.flops_per_byte().value_or(0));
  out.set_bound_by(BoundBy(static_cast<double>(row.flops),
                           static_cast<double>(row.bytes_accessed),
                           row.RoofOn(peaks).peaks));
  out.set_is_eager(row.is_eager);
  out.set_gpu_tensorcore_utilization(
      row.kernels.tensor_core_share().value_or(0));
  out.set_flops(Saturated(row.flops));
  out.set_bytes_accessed(Saturated(row.bytes_accessed));
}

void FillSide(Side side, double fraction, double cumulative,
              v1::TfStatsRecord& out) {
  if (side == Side::kDevice) {
    out.set_host_or_device("Device");
    out.set_device_total_self_time_as_fraction(fraction);
    out.set_device_cumulative_total_self_time_as_fraction(cumulative);
  } else {
    out.set_host_or_device("Host");
    out.set_host_total_self_time_as_fraction(fraction);
    out.set_host_cumulative_total_self_time_as_fraction(cumulative);
  }
}

// Returns how many of `rows` did not fit.
size_t AddRecords(const std::vector<const Row*>& rows, Side side,
                  Int128 side_ps, const Peaks& peaks, v1::TfStatsTable& table) {
  ReplyBudget budget(kReplyListBytes / 4);  // Two tables have two sides.
  Int128 cumulative_ps = 0;
  return rows.size() -
         budget.Append(rows.size(), *table.mutable_tf_stats_record(),
                       [&](size_t index, v1::TfStatsRecord& out) {
                         const Row& row = *rows[index];
                         cumulative_ps += row.self_ps;
                         out.set_rank(table.tf_stats_record_size());
                         FillFigures(row, peaks, out);
                         FillSide(side, Ratio(row.self_ps, side_ps).value_or(0),
                                  Ratio(cumulative_ps, side_ps).value_or(0),
                                  out);
                       });
}

}  // namespace

v1::GetTfStatsResponse TfStats(const Aggregate& aggregate) {
  const Hardware hardware = Hardware::Of(aggregate);
  v1::GetTfStatsResponse reply;
  reply.set_device_type(hardware.device_type);
  v1::TfStatsTable& with_idle = *reply.mutable_with_idle();
  v1::TfStatsTable& without_idle = *reply.mutable_without_idle();

  uint64_t partly_costed_ops = 0;
  uint64_t over_cap = 0;
  uint64_t over_size = 0;
  for (const Side side : kSidesInTableOrder) {
    std::vector<Row> rows = OpRows(aggregate, side);
    if (rows.empty()) continue;
    const Totals busy = Totals::Of(rows);
    partly_costed_ops += busy.partly_costed_ops;
    const Int128 idle_ps = rows.emplace_back(IdleRow(aggregate, side)).self_ps;

    // As in TensorFlow, the cap comes before idle is dropped.
    std::vector<const Row*> top =
        SortRows(rows, v1::SORT_BY_SELF_TIME, aggregate.stats);
    top.resize(std::min(top.size(), kMaxRowsPerSide));
    over_cap += rows.size() - top.size();
    const Peaks peaks = hardware.PeaksOn(side);
    over_size +=
        AddRecords(top, side, busy.self_ps + idle_ps, peaks, with_idle);
    std::erase_if(top, [](const Row* row) { return row->idle(); });
    over_size += AddRecords(top, side, busy.self_ps, peaks, without_idle);
  }

  Notes& notes = *reply.mutable_notes();
  AddAggregateNotes(aggregate, notes);
  AddCostEstimatedNote(partly_costed_ops, notes);
  AddReplyCutNote(over_size, "row", "rows", notes);
  if (over_cap > 0) {
    AddNote(v1::NOTE_CODE_REPLY_CUT, over_cap,
            absl::StrCat(Counted(over_cap, "row is", "rows are"),
                         " beyond TensorFlow's limit of ", kMaxRowsPerSide,
                         " a side; the op table has every row."),
            notes);
  }
  return reply;
}

}  // namespace stepscope
