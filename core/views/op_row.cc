#include "core/views/op_row.h"

#include "core/cost/hardware.h"
#include "core/views/conversions.h"
#include "core/views/work.h"

namespace stepscope {
namespace {

void FillExecutionTimes(const Row& row, v1::OpRow& out) {
  out.set_avg_time_us(PsToUs(row.mean_ps()));
  if (!row.has_spread()) return;
  const Percentiles percentiles = row.percentiles();
  out.set_min_us(PsToUs(row.time_ps.min()));
  out.set_max_us(PsToUs(row.time_ps.max()));
  out.set_stddev_us(PsToUs(row.time_ps.stddev()));
  out.set_p50_us(PsToUs(percentiles.p50));
  out.set_p95_us(PsToUs(percentiles.p95));
  out.set_p99_us(PsToUs(percentiles.p99));
  out.set_first_us(PsToUs(row.first_ps));
  if (const auto start_ps = Ratio(row.start_ps, row.placed))
    out.set_avg_start_us(PsToUs(*start_ps));
}

void FillMemory(const Row& row, const Totals& totals, v1::OpRow& out) {
  out.set_allocated_bytes(static_cast<double>(row.allocated_bytes));
  if (const auto bytes = Ratio(row.allocated_bytes, row.steps))
    out.set_allocated_bytes_per_step(*bytes);
  if (const auto share = Ratio(row.allocated_bytes, totals.allocated_bytes))
    out.set_memory_fraction(*share);
  out.set_peak_bytes(row.peak_bytes);
  out.set_temporary_bytes(row.temporary_bytes);
  out.set_persistent_bytes(row.persistent_bytes);
}

void FillRoofline(const Row& row, const Peaks& peaks, v1::OpRow& out) {
  out.set_flops(static_cast<double>(row.flops));
  out.set_bytes_accessed(static_cast<double>(row.bytes_accessed));
  if (const auto rate = row.gflops_per_second())
    out.set_gflops_per_second(*rate);
  if (const auto rate = row.memory_gb_per_second())
    out.set_memory_gb_per_second(*rate);
  if (const auto intensity = row.flops_per_byte())
    out.set_flops_per_byte(*intensity);
  const Roof roof = row.RoofOn(peaks);
  out.set_bound_by(BoundBy(out.flops(), out.bytes_accessed(), roof.peaks));
  out.set_precision(static_cast<v1::Precision>(roof.precision));
  if (const auto peak = roof.peaks.gflops_per_second) {
    out.set_peak_gflops_per_second(*peak);
    if (out.has_gflops_per_second())
      out.set_flop_utilization(out.gflops_per_second() / *peak);
  }
}

}  // namespace

void FillOpRow(const Row& row, Side side, const Totals& totals,
               const Hardware& hardware, v1::OpRow& out) {
  out.set_side(ToProto(side));
  out.set_name(row.name);
  out.set_type(row.type);
  if (!row.op_name.empty()) {
    out.set_op_name(row.op_name);
    out.set_input_shapes(row.input_shapes);
    out.set_scope(row.scope);
  }
  out.set_occurrences(row.occurrences);
  out.set_total_time_us(PsToUs(row.total_ps));
  out.set_self_time_us(PsToUs(row.self_ps));
  if (const auto ps = Ratio(row.self_ps, row.steps))
    out.set_self_time_per_step_us(PsToUs(*ps));
  if (const auto share = Ratio(row.self_ps, totals.self_ps))
    out.set_self_time_fraction(*share);
  if (row.idle()) {
    out.set_kind(v1::OP_KIND_IDLE);
    return;
  }

  if (row.kind) out.set_kind(ToProto(*row.kind));
  FillExecutionTimes(row, out);
  if (row.has_memory) FillMemory(row, totals, out);
  if (row.shows_cost()) FillRoofline(row, hardware.PeaksOn(side), out);
  if (const auto share = row.kernels.tensor_core_share())
    out.set_tensor_core_utilization(*share);
  out.set_is_eager(row.is_eager);
  out.set_shape_changes(row.shape_changes);
  out.set_missing_from_graph(row.missing_from_graph);
}

}  // namespace stepscope
