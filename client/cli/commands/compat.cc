// `tfstats`, `report` and `costs`: the views that TensorFlow's tools have.
#include <algorithm>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/compat.pb.h"

namespace stepscope::cli {
namespace {

// Keeps `limit` records: in all, or of each side.
void Trim(v1::TfStatsTable& table, int32_t limit, bool each_side) {
  if (limit == kEveryRow) return;
  std::map<std::string, int32_t> seen;
  v1::TfStatsTable kept;
  for (v1::TfStatsRecord& record : *table.mutable_tf_stats_record()) {
    if (++seen[each_side ? record.host_or_device() : ""] <= limit) {
      *kept.add_tf_stats_record() = std::move(record);
    }
  }
  table = std::move(kept);
}

Table TfStatsTable(const v1::TfStatsTable& stats) {
  Table table({{"RANK", Column::kFigure, Need::kMedium},
               {"SIDE", Column::kWord},
               {"SELF"},
               {"SELF%"},
               {"CUM%", Column::kFigure, Need::kMedium},
               {"CALLS", Column::kFigure, Need::kHigh},
               {"AVG", Column::kFigure, Need::kMedium},
               {"RATE", Column::kFigure, Need::kLow},
               {"BANDWIDTH", Column::kFigure, Need::kLow},
               {"FLOP/B", Column::kFigure, Need::kLow},
               {"BOUND", Column::kWord, Need::kLow},
               {"TENSOR CORES", Column::kFigure, Need::kLow},
               {"TYPE", Column::kName, Need::kHigh},
               {"NAME", Column::kName}});
  // TensorFlow's message has 0 for what is unknown.
  const auto unless_zero = [](double value, auto format) {
    return CellIf(value != 0, value, format);
  };
  for (const v1::TfStatsRecord& row : stats.tf_stats_record()) {
    const bool host = row.host_or_device() == "Host";
    table.AddRow(
        {absl::StrCat(row.rank()), row.host_or_device(),
         FormatMicros(row.total_self_time_in_us()),
         FormatFraction(host ? row.host_total_self_time_as_fraction()
                             : row.device_total_self_time_as_fraction()),
         FormatFraction(
             host ? row.host_cumulative_total_self_time_as_fraction()
                  : row.device_cumulative_total_self_time_as_fraction()),
         FormatCount(row.occurrences()),
         CellIf(row.occurrences() > 0, row.avg_time_in_us(), FormatMicros),
         unless_zero(row.measured_flop_rate(), FormatGflopsPerSecond),
         unless_zero(row.measured_memory_bw(), FormatGbPerSecond),
         unless_zero(row.operational_intensity(), FormatNumber),
         row.bound_by() == "Unknown" ? "" : row.bound_by(),
         unless_zero(row.gpu_tensorcore_utilization(), FormatFraction),
         row.op_type(), row.op_name()});
  }
  return table;
}

Table CostTable(const std::vector<const v1::OpPerformance*>& costs) {
  Table table({{"COST"},
               {"COMPUTE", Column::kFigure, Need::kLow},
               {"MEMORY", Column::kFigure, Need::kLow},
               {"OUTPUT", Column::kFigure, Need::kHigh},
               {"TEMP", Column::kFigure, Need::kMedium},
               {"PERSISTENT", Column::kFigure, Need::kMedium},
               {"TYPE", Column::kName, Need::kHigh},
               {"NODE", Column::kName}});
  const auto time = [](int64_t nanos) {
    return FormatMicros(static_cast<double>(nanos) / 1000);
  };
  const auto size = [](int64_t bytes) {
    return CellIf(bytes != 0, static_cast<double>(bytes), FormatBytes);
  };
  for (const v1::OpPerformance* cost : costs) {
    double output_bytes = 0;
    for (const int64_t bytes : cost->op_memory().output_memory()) {
      output_bytes += static_cast<double>(bytes);
    }
    table.AddRow({time(cost->compute_cost()),
                  CellIf(cost->compute_time() != 0, cost->compute_time(), time),
                  CellIf(cost->memory_time() != 0, cost->memory_time(), time),
                  FormatBytes(output_bytes),
                  size(cost->temporary_memory_size()),
                  size(cost->op_memory().persistent_memory()), cost->op().op(),
                  cost->node()});
  }
  return table;
}

}  // namespace

absl::StatusOr<Output> TfStats(const Query& query, bool exclude_idle) {
  ASSIGN_OR_RETURN(auto reply,
                   Ask<v1::GetTfStatsResponse>(query, "GetTfStats",
                                               v1::GetTfStatsRequest()));
  const v1::TfStatsTable& stats =
      exclude_idle ? *reply.mutable_without_idle() : *reply.mutable_with_idle();
  const int total = stats.tf_stats_record_size();
  for (auto* table :
       {reply.mutable_with_idle(), reply.mutable_without_idle()}) {
    Trim(*table, query.LimitOr(kDefaultRows), /*each_side=*/!query.limit);
  }
  const auto draw = [&](Page& page) {
    if (!reply.device_type().empty()) {
      page.AddLine(
          absl::StrCat(query.selector.model(), " on ", reply.device_type()));
    }
    page.AddTable(TfStatsTable(stats));
    AddHiddenCount(stats.tf_stats_record_size(), total, page);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(stats.tf_stats_record()); });
}

absl::StatusOr<Output> Report(const Query& query,
                              v1::GetReportRequest request) {
  request.set_format_as_csv(query.format == Format::kCsv);
  if (const auto limit = query.limit) {
    if (!request.has_run_order_limit()) request.set_run_order_limit(*limit);
    if (!request.has_time_limit()) request.set_time_limit(*limit);
    if (!request.has_memory_limit()) request.set_memory_limit(*limit);
  }
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<v1::GetReportResponse>(query, "GetReport", request));
  if (query.format == Format::kJson) return PresentJson(reply);
  return PresentText(reply.text(), reply.notes());
}

absl::StatusOr<Output> Costs(const Query& query) {
  // The table ranks the nodes, so it needs them all.
  ASSIGN_OR_RETURN(
      const auto reply,
      AskForRows(query, "GetOpPerformance", v1::GetOpPerformanceRequest(),
                 &v1::GetOpPerformanceResponse::mutable_op_performance,
                 query.format == Format::kTable ? kEveryRow
                                                : query.LimitOr(kEveryRow)));
  const auto draw = [&](Page& page) {
    std::vector<const v1::OpPerformance*> costs(
        reply.op_performance().pointer_begin(),
        reply.op_performance().pointer_end());
    std::ranges::stable_sort(costs, std::greater(),
                             &v1::OpPerformance::compute_cost);
    if (const size_t limit = query.LimitOr(kDefaultRows); limit != kEveryRow) {
      costs.resize(std::min(limit, costs.size()));
    }
    if (costs.empty()) page.AddLine("No costs were recorded.");
    page.AddTable(CostTable(costs));
    AddHiddenCount(costs.size(), reply.op_performance_size(), page);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.op_performance()); });
}

}  // namespace stepscope::cli
