// `steps` and `series`.
#include <algorithm>
#include <map>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/history.pb.h"

namespace stepscope::cli {
namespace {

std::string FormatPoint(double value, std::string_view unit) {
  if (unit == "us") return FormatMicros(value);
  return unit == "bytes" ? FormatBytes(value) : FormatNumber(value);
}

std::string SeriesTitle(const v1::Series& series) {
  if (series.side() == v1::SIDE_UNSPECIFIED) return series.name();
  return absl::StrCat(series.name(), " (", FormatSide(series.side()), ")");
}

// A row per window and worker, and a column per name.
Table SeriesTable(const v1::GetTimeSeriesResponse& reply) {
  std::vector<Column> columns = {{"TIME", Column::kWord},
                                 {"RUN", Column::kName, Need::kMedium},
                                 {"WORKER", Column::kName, Need::kHigh},
                                 {"STEPS", Column::kFigure, Need::kLow}};
  struct Row {
    uint64_t steps = 0;
    std::vector<std::string> cells;
  };
  std::map<std::string, size_t> column_of_title;
  std::map<std::tuple<absl::Time, std::string, std::string>, Row> rows;
  for (const v1::Series& series : reply.series()) {
    const auto [entry, added] =
        column_of_title.try_emplace(SeriesTitle(series), columns.size());
    // An op's name, as a title, must be able to shrink.
    const bool is_op = series.side() != v1::SIDE_UNSPECIFIED;
    if (added) {
      columns.push_back(
          {entry->first, is_op ? Column::kName : Column::kFigure});
    }
    for (const v1::Point& point : series.points()) {
      Row& row = rows[{ToTime(point.time()), series.run(), series.worker()}];
      row.steps = std::max(row.steps, point.steps());
      row.cells.resize(columns.size());
      row.cells[entry->second] = FormatPoint(point.value(), series.unit());
    }
  }

  Table table(std::move(columns));
  for (auto& [key, row] : rows) {
    row.cells[0] = FormatUtc(std::get<0>(key));
    row.cells[1] = std::get<1>(key);
    row.cells[2] = std::get<2>(key);
    row.cells[3] = FormatCount(row.steps);
    table.AddRow(std::move(row.cells));
  }
  return table;
}

std::string SeriesCsv(const v1::GetTimeSeriesResponse& reply) {
  std::string text = absl::StrCat("name,unit,run,worker,side,",
                                  CsvHeader(*v1::Point::descriptor()), "\n");
  for (const v1::Series& series : reply.series()) {
    const std::string start = absl::StrCat(
        CsvText(series.name()), ",", CsvText(series.unit()), ",",
        CsvText(series.run()), ",", CsvText(series.worker()), ",",
        series.side() == v1::SIDE_UNSPECIFIED ? ""
                                              : v1::Side_Name(series.side()),
        ",");
    for (const v1::Point& point : series.points()) {
      absl::StrAppend(&text, start, CsvRow(point), "\n");
    }
  }
  return text;
}

}  // namespace

Table StepTable(const google::protobuf::RepeatedPtrField<v1::StepRow>& steps,
                bool slowest) {
  const Need cause = slowest ? Need::kHigh : Need::kLow;
  const Need traced = slowest ? Need::kLow : Need::kHigh;
  Table table({{"TIME", Column::kWord, traced},
               {"RUN", Column::kName, slowest ? Need::kLow : Need::kMedium},
               {"WORKER", Column::kName},
               {"STEP"},
               {"DURATION"},
               {"EXAMPLES", Column::kFigure, Need::kLow},
               {"TOKENS", Column::kFigure, Need::kLow},
               {"COMPUTE", Column::kFigure, traced},
               {"COMM", Column::kFigure, Need::kLow},
               {"COPY", Column::kFigure, Need::kLow},
               {"INPUT", Column::kFigure, cause},
               {"IDLE", Column::kFigure, slowest ? Need::kLow : Need::kMedium},
               {"UNKNOWN", Column::kFigure, Need::kMedium},
               {"BETWEEN", Column::kFigure, cause},
               {"GC", Column::kFigure, cause},
               {"COMPILE", Column::kFigure, cause},
               {"WARM-UP", Column::kWord, cause},
               {"WHERE", Column::kName, cause}});
  for (const v1::StepRow& row : steps) {
    const auto part = [&](double part_us) {
      return CellIf(row.has_breakdown(), part_us, FormatMicros);
    };
    // Every step has a trifle of these.
    const auto notable = [&](double part_us) {
      return CellIf(part_us > row.duration_us() / 100, part_us, FormatMicros);
    };
    const v1::Breakdown& parts = row.breakdown();
    table.AddRow(
        {FormatTimestamp(row.time()), row.run(), row.worker(),
         row.has_step() ? absl::StrCat(row.step()) : "",
         FormatMicros(row.duration_us()),
         CellIf(row.has_examples(), row.examples(), FormatCount),
         CellIf(row.has_tokens(), row.tokens(), FormatCount),
         part(parts.compute_us()), part(parts.communication_us()),
         part(parts.copy_us()),
         row.has_input_us() ? notable(row.input_us()) : part(parts.input_us()),
         part(parts.idle_us()),
         CellIf(parts.unknown_us() > 0, parts.unknown_us(), FormatMicros),
         notable(row.between_steps_us()), notable(row.garbage_collection_us()),
         notable(row.compilation_us()), row.warmup() ? "yes" : "",
         row.location()});
  }
  return table;
}

absl::StatusOr<Output> Steps(const Query& query, v1::ListStepsRequest request) {
  // Someone who asks for no particular rows wants to see the latest.
  const bool latest = query.format == Format::kTable && !query.limit &&
                      !request.newest_first() && !request.slowest();
  if (latest) request.set_newest_first(true);
  ASSIGN_OR_RETURN(auto reply, AskForRows(query, "ListSteps", request,
                                          &v1::ListStepsResponse::mutable_steps,
                                          query.LimitOr(kDefaultRows)));
  if (latest) {
    std::reverse(reply.mutable_steps()->begin(), reply.mutable_steps()->end());
  }
  const auto draw = [&](Page& page) {
    if (reply.steps().empty()) page.AddLine("No steps match.");
    page.AddTable(StepTable(reply.steps(), request.slowest()));
    if (!reply.next_page_token().empty()) {
      page.AddLine(absl::StrCat(request.newest_first() ? "Earlier" : "Later",
                                " steps are hidden; --limit 0 shows all."));
    }
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.steps()); });
}

absl::StatusOr<Output> Series(const Query& query,
                              v1::GetTimeSeriesRequest request) {
  if (request.metric() == v1::METRIC_UNSPECIFIED && !request.ops().empty()) {
    request.set_metric(v1::METRIC_OP_TIME);
  }
  ASSIGN_OR_RETURN(const auto reply, Ask<v1::GetTimeSeriesResponse>(
                                         query, "GetTimeSeries", request));
  const auto draw = [&](Page& page) {
    const Table table = SeriesTable(reply);
    if (table.empty()) page.AddLine("No steps have this metric.");
    page.AddTable(table);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return SeriesCsv(reply); });
}

}  // namespace stepscope::cli
