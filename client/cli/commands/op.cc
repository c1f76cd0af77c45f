// `op`, `kernels` and `tensors --outputs`.
#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope::cli {
namespace {

using google::protobuf::RepeatedPtrField;

constexpr int kWorkersShown = 10;

// Such as `float[32,?]`.
std::string FormatTensor(const v1::TensorInfo& tensor) {
  const std::string dtype = tensor.dtype() == "INVALID" ? "?" : tensor.dtype();
  if (tensor.unknown_rank()) return absl::StrCat(dtype, "[...]");
  const auto append_dim = [](std::string* out, int64_t dim) {
    *out += dim < 0 ? "?" : absl::StrCat(dim);
  };
  return absl::StrCat(dtype, "[", absl::StrJoin(tensor.dims(), ",", append_dim),
                      "]");
}

std::string FormatTensors(const RepeatedPtrField<v1::TensorInfo>& tensors) {
  return absl::StrJoin(tensors, " ",
                       [](std::string* out, const v1::TensorInfo& tensor) {
                         *out += FormatTensor(tensor);
                       });
}

const char* TensorCoreUse(const v1::KernelRow& row) {
  if (row.uses_tensor_cores()) return "yes";
  if (row.tensor_core_use_unknown()) return "?";
  return row.tensor_core_eligible() ? "no" : "";
}

const char* PrecisionName(v1::Precision precision) {
  switch (precision) {
    case v1::PRECISION_FP64:
      return "fp64";
    case v1::PRECISION_FP32:
      return "fp32";
    case v1::PRECISION_TF32:
      return "TF32";
    case v1::PRECISION_16_BIT:
      return "16-bit";
    case v1::PRECISION_8_BIT:
      return "8-bit";
    default:
      return "";
  }
}

Table KernelTable(const RepeatedPtrField<v1::KernelRow>& kernels) {
  Table table({{"TOTAL"},
               {"SHARE", Column::kFigure, Need::kHigh},
               {"CALLS", Column::kFigure, Need::kHigh},
               {"AVG", Column::kFigure, Need::kMedium},
               {"MIN", Column::kFigure, Need::kLow},
               {"MAX", Column::kFigure, Need::kLow},
               {"GRID", Column::kWord, Need::kLow},
               {"BLOCK", Column::kWord, Need::kLow},
               {"REGS", Column::kFigure, Need::kLow},
               {"TC", Column::kWord, Need::kHigh},
               {"OP", Column::kName, Need::kHigh},
               {"KERNEL", Column::kName}});
  for (const v1::KernelRow& row : kernels) {
    table.AddRow(
        {FormatMicros(row.total_time_us()),
         CellIf(row.has_time_fraction(), row.time_fraction(), FormatFraction),
         FormatCount(row.occurrences()),
         CellIf(row.has_avg_time_us(), row.avg_time_us(), FormatMicros),
         CellIf(row.has_min_us(), row.min_us(), FormatMicros),
         CellIf(row.has_max_us(), row.max_us(), FormatMicros),
         absl::StrJoin(row.grid(), "x"), absl::StrJoin(row.block(), "x"),
         CellIf(row.has_registers_per_thread(), row.registers_per_thread(),
                FormatCount),
         TensorCoreUse(row), row.op_name(), row.kernel()});
  }
  return table;
}

Table FiguresTable(const v1::OpDetail& detail) {
  const v1::OpRow& row = detail.row();
  Table table({{"", Column::kWord}, {"", Column::kName}});
  const auto add = [&](const char* name, bool known, std::string value) {
    if (known) table.AddRow({name, std::move(value)});
  };
  add("Type", !row.type().empty(), row.type());
  add("Devices", !detail.devices().empty(),
      absl::StrJoin(detail.devices(), " "));
  add("Calls", row.has_occurrences(), FormatCount(row.occurrences()));
  add("Total time", row.has_total_time_us(), FormatMicros(row.total_time_us()));
  add("Self time per step", row.has_self_time_per_step_us(),
      FormatMicros(row.self_time_per_step_us()));
  add("Share of self time", row.has_self_time_fraction(),
      FormatFraction(row.self_time_fraction()));
  add("Allocated per step", row.has_allocated_bytes_per_step(),
      FormatBytes(row.allocated_bytes_per_step()));
  add("Peak memory", row.has_peak_bytes(), FormatByteCount(row.peak_bytes()));
  add("Temporary memory", row.has_temporary_bytes(),
      FormatByteCount(row.temporary_bytes()));
  add("Persistent memory", row.has_persistent_bytes(),
      FormatByteCount(row.persistent_bytes()));
  add("Total work", row.has_flops(), FormatMetric(row.flops(), "FLOP"));
  add("Rate", row.has_gflops_per_second(),
      FormatGflopsPerSecond(row.gflops_per_second()));
  add("Precision", row.precision() != v1::PRECISION_UNSPECIFIED,
      PrecisionName(row.precision()));
  add("Peak rate", row.has_peak_gflops_per_second(),
      FormatGflopsPerSecond(row.peak_gflops_per_second()));
  add("Share of peak rate", row.has_flop_utilization(),
      FormatFraction(row.flop_utilization()));
  add("Bandwidth", row.has_memory_gb_per_second(),
      FormatGbPerSecond(row.memory_gb_per_second()));
  add("FLOPs per byte", row.has_flops_per_byte(),
      FormatNumber(row.flops_per_byte()));
  add("Bound by", !row.bound_by().empty(), row.bound_by());
  add("Tensor cores", row.has_tensor_core_utilization(),
      FormatFraction(row.tensor_core_utilization()));
  return table;
}

Table CallTimeTable(const v1::OpRow& row) {
  Table table({{"AVG"},
               {"MIN", Column::kFigure, Need::kMedium},
               {"P50", Column::kFigure, Need::kHigh},
               {"P95", Column::kFigure, Need::kLow},
               {"P99", Column::kFigure, Need::kHigh},
               {"MAX", Column::kFigure, Need::kHigh},
               {"STDDEV", Column::kFigure, Need::kLow},
               {"FIRST", Column::kFigure, Need::kLow}});
  table.AddRow({CellIf(row.has_avg_time_us(), row.avg_time_us(), FormatMicros),
                CellIf(row.has_min_us(), row.min_us(), FormatMicros),
                CellIf(row.has_p50_us(), row.p50_us(), FormatMicros),
                CellIf(row.has_p95_us(), row.p95_us(), FormatMicros),
                CellIf(row.has_p99_us(), row.p99_us(), FormatMicros),
                CellIf(row.has_max_us(), row.max_us(), FormatMicros),
                CellIf(row.has_stddev_us(), row.stddev_us(), FormatMicros),
                CellIf(row.has_first_us(), row.first_us(), FormatMicros)});
  return table;
}

void AddInputShapes(const v1::OpDetail& detail, int32_t limit, Page& page) {
  const int shown = limit == kEveryRow
                        ? detail.by_shape_size()
                        : std::min(limit, detail.by_shape_size());
  Table table({{"TOTAL"},
               {"CALLS", Column::kFigure, Need::kHigh},
               {"AVG", Column::kFigure, Need::kMedium},
               {"RATE", Column::kFigure, Need::kHigh},
               {"OF PEAK", Column::kFigure, Need::kLow},
               {"INPUT SHAPES", Column::kName}});
  for (int i = 0; i < shown; ++i) {
    const v1::OpRow& row = detail.by_shape(i);
    table.AddRow({FormatMicros(row.total_time_us()),
                  FormatCount(row.occurrences()),
                  FormatMicros(row.avg_time_us()),
                  CellIf(row.has_gflops_per_second(), row.gflops_per_second(),
                         FormatGflopsPerSecond),
                  CellIf(row.has_flop_utilization(), row.flop_utilization(),
                         FormatFraction),
                  row.input_shapes()});
  }
  page.AddTable(table, "By input shapes:");
  AddHiddenCount(shown, detail.by_shape_size(), page);
}

Table HistogramTable(const v1::OpDetail& detail) {
  uint64_t most = 0;
  for (const auto& bucket : detail.histogram()) {
    most = std::max(most, bucket.count());
  }
  Table table({{"FROM"}, {"TO"}, {"CALLS"}, {"", Column::kWord, Need::kLow}});
  for (const auto& bucket : detail.histogram()) {
    table.AddRow({FormatMicros(bucket.min_us()), FormatMicros(bucket.max_us()),
                  FormatCount(bucket.count()),
                  FormatBar(bucket.count(), most)});
  }
  return table;
}

void AddWorkers(const v1::OpDetail& detail, int32_t limit, Page& page) {
  // One worker has no spread to show.
  if (detail.workers_size() < 2) return;
  const int shown = limit == kEveryRow ? detail.workers_size()
                                       : std::min(limit, detail.workers_size());
  Table table({{"RUN", Column::kName, Need::kHigh},
               {"WORKER", Column::kName},
               {"SELF/STEP"},
               {"CALLS", Column::kFigure, Need::kMedium},
               {"AVG", Column::kFigure, Need::kMedium},
               {"P99", Column::kFigure, Need::kLow}});
  for (int i = 0; i < shown; ++i) {
    const v1::WorkerOpTime& worker = detail.workers(i);
    const v1::TimeDistribution& time = worker.time();
    table.AddRow({worker.run(), worker.worker(),
                  FormatMicros(worker.self_time_per_step_us()),
                  FormatCount(time.count()),
                  CellIf(time.has_avg_us(), time.avg_us(), FormatMicros),
                  CellIf(time.has_p99_us(), time.p99_us(), FormatMicros)});
  }
  page.AddTable(table, "Workers, slowest first:");
  AddHiddenCount(shown, detail.workers_size(), page);
}

void AddShapes(const v1::GetOpResponse& reply, Page& page) {
  Table inputs({{"INPUT", Column::kName}, {"TENSOR", Column::kName}});
  for (const v1::OpInput& input : reply.inputs()) {
    inputs.AddRow({input.name(),
                   CellIf(input.has_tensor(), input.tensor(), FormatTensor)});
  }
  page.AddTable(inputs);

  Table outputs({{"CALLS"}, {"OUTPUTS", Column::kName}});
  for (const v1::OutputShapes& shapes : reply.shapes()) {
    if (shapes.outputs().empty() && reply.shapes_size() == 1) continue;
    outputs.AddRow(
        {FormatCount(shapes.occurrences()), FormatTensors(shapes.outputs())});
  }
  page.AddTable(outputs);

  const v1::ShapeChanges& changes = reply.shape_changes();
  for (const auto& [count, what] :
       {std::pair(changes.output_count(), "another number of outputs"),
        std::pair(changes.dtype(), "another dtype"),
        std::pair(changes.rank(), "another rank"),
        std::pair(changes.dimension(), "other dimensions")}) {
    if (count == 0) continue;
    page.AddLine(absl::StrCat(CountOf(count, "call"), " had ", what,
                              " than the first."));
  }
  if (changes.unlisted() > 0) {
    page.AddLine(absl::StrCat(CountOf(changes.unlisted(), "call"),
                              " had shapes that are not listed."));
  }
}

}  // namespace

absl::StatusOr<Output> Op(const Query& query, const std::string& name) {
  v1::GetOpRequest request;
  request.set_name(name);
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::GetOpResponse>(query, "GetOp", request));
  const auto draw = [&](Page& page) {
    page.AddLine(absl::StrCat(
        name, " in ", Title(query, CountSteps(reply.steps()), reply.range())));
    if (!reply.description().empty()) page.AddLine(reply.description());
    AddShapes(reply, page);
    for (const v1::OpDetail& detail : reply.sides()) {
      page.AddTable(
          FiguresTable(detail),
          absl::StrCat("On the ", FormatSide(detail.row().side()), ":"));
      page.AddTable(CallTimeTable(detail.row()), "Time per call:");
      page.AddTable(HistogramTable(detail));
      AddInputShapes(detail, query.LimitOr(kWorkersShown), page);
      AddWorkers(detail, query.LimitOr(kWorkersShown), page);
    }
    page.AddTable(KernelTable(reply.kernels()), "Kernels:");
  };
  const auto csv = [&] {
    RepeatedPtrField<v1::OpRow> rows;
    for (const v1::OpDetail& detail : reply.sides()) *rows.Add() = detail.row();
    return Csv(rows);
  };
  return Present(query, reply, reply.notes(), draw, csv);
}

absl::StatusOr<Output> Kernels(const Query& query, const std::string& filter) {
  v1::GetKernelTableRequest request;
  request.set_name_filter(filter);
  ASSIGN_OR_RETURN(const auto reply,
                   AskForRows(query, "GetKernelTable", request,
                              &v1::GetKernelTableResponse::mutable_rows,
                              query.LimitOr(kDefaultRows)));
  const auto draw = [&](Page& page) {
    page.AddLine(Title(query, CountSteps(reply.steps()), reply.range()));
    if (reply.rows().empty()) {
      page.AddLine(filter.empty() ? "No kernels ran on an accelerator."
                                  : "No kernels match.");
    }
    page.AddTable(KernelTable(reply.rows()));
    AddHiddenCount(reply.rows_size(), reply.total_rows(), page);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.rows()); });
}

absl::StatusOr<Output> Outputs(const Query& query) {
  ASSIGN_OR_RETURN(const auto reply,
                   AskForRows(query, "ListOutputs", v1::ListOutputsRequest(),
                              &v1::ListOutputsResponse::mutable_ops,
                              query.LimitOr(kEveryRow)));
  const auto draw = [&](Page& page) {
    Table table({{"TYPE", Column::kName, Need::kMedium},
                 {"OUTPUTS", Column::kName},
                 {"CHANGES", Column::kFigure, Need::kHigh},
                 {"NAME", Column::kName}});
    for (const v1::OpOutputs& op : reply.ops()) {
      table.AddRow(
          {op.type(), FormatTensors(op.outputs()),
           CellIf(op.shape_changes() > 0, op.shape_changes(), FormatCount),
           op.name()});
    }
    if (table.empty()) page.AddLine("No outputs were recorded.");
    page.AddTable(table);
    if (!reply.next_page_token().empty()) {
      page.AddLine("More rows are hidden; --limit 0 shows all.");
    }
  };
  const auto csv = [&] {
    std::string text = "name,type,outputs,shape_changes\n";
    for (const v1::OpOutputs& op : reply.ops()) {
      absl::StrAppend(&text, CsvText(op.name()), ",", CsvText(op.type()), ",",
                      CsvText(FormatTensors(op.outputs())), ",",
                      op.shape_changes(), "\n");
    }
    return text;
  };
  return Present(query, reply, reply.notes(), draw, csv);
}

}  // namespace stepscope::cli
