// `top`.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/commands/commands.h"
#include "client/cli/render/units.h"
#include "core/text/csv.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope::cli {
namespace {

using Reply = v1::GetOpTableResponse;
using Request = v1::GetOpTableRequest;

struct OpColumn {
  Column column;
  std::string (*cell)(const v1::OpRow&);
};

// The cell of an optional field of OpRow.
#define OP_FIGURE(field, format)                           \
  [](const v1::OpRow& row) {                               \
    return CellIf(row.has_##field(), row.field(), format); \
  }

OpColumn Figure(const char* title, Need need,
                std::string (*cell)(const v1::OpRow&)) {
  return {{title, Column::kFigure, need}, cell};
}

std::vector<OpColumn> MemoryColumns() {
  return {
      Figure("ALLOC/STEP", Need::kEssential,
             OP_FIGURE(allocated_bytes_per_step, FormatBytes)),
      Figure("MEM%", Need::kHigh, OP_FIGURE(memory_fraction, FormatFraction)),
      Figure("CUM%", Need::kMedium,
             OP_FIGURE(cumulative_memory_fraction, FormatFraction)),
      Figure("CALLS", Need::kMedium, OP_FIGURE(occurrences, FormatCount)),
      Figure("PEAK", Need::kHigh, OP_FIGURE(peak_bytes, FormatByteCount)),
      Figure("TEMP", Need::kMedium,
             OP_FIGURE(temporary_bytes, FormatByteCount)),
      Figure("PERSISTENT", Need::kMedium,
             OP_FIGURE(persistent_bytes, FormatByteCount)),
      Figure("SELF/STEP", Need::kLow,
             OP_FIGURE(self_time_per_step_us, FormatMicros)),
  };
}

std::vector<OpColumn> TimeColumns(v1::SortBy sort_by, v1::GroupBy group_by) {
  // The column that gives the order always stays.
  const auto need = [sort_by](v1::SortBy key, Need otherwise) {
    return key == sort_by ? Need::kEssential : otherwise;
  };
  std::vector<OpColumn> columns = {
      Figure("SELF/STEP", Need::kEssential,
             OP_FIGURE(self_time_per_step_us, FormatMicros)),
      Figure("SELF%", Need::kEssential,
             OP_FIGURE(self_time_fraction, FormatFraction)),
      Figure("CUM%", Need::kMedium,
             OP_FIGURE(cumulative_self_time_fraction, FormatFraction)),
      Figure("CALLS", need(v1::SORT_BY_OCCURRENCES, Need::kHigh),
             OP_FIGURE(occurrences, FormatCount)),
      Figure("AVG", need(v1::SORT_BY_AVG_TIME, Need::kMedium),
             OP_FIGURE(avg_time_us, FormatMicros)),
      Figure("P99", need(v1::SORT_BY_P99, Need::kMedium),
             OP_FIGURE(p99_us, FormatMicros)),
      Figure("TOTAL", need(v1::SORT_BY_TOTAL_TIME, Need::kLow),
             OP_FIGURE(total_time_us, FormatMicros)),
      Figure("ALLOC/STEP", Need::kLow,
             OP_FIGURE(allocated_bytes_per_step, FormatBytes)),
      Figure("RATE", group_by == v1::GROUP_BY_SHAPE ? Need::kHigh : Need::kLow,
             OP_FIGURE(gflops_per_second, FormatGflopsPerSecond)),
      Figure("OF PEAK", Need::kLow,
             OP_FIGURE(flop_utilization, FormatFraction)),
      {{"BOUND", Column::kWord, Need::kLow},
       [](const v1::OpRow& row) {
         return row.bound_by() == "Unknown" ? std::string() : row.bound_by();
       }},
      Figure("TENSOR CORES", Need::kLow,
             OP_FIGURE(tensor_core_utilization, FormatFraction)),
  };
  if (sort_by == v1::SORT_BY_RUN_ORDER) {
    columns.insert(
        columns.begin(),
        Figure("START", Need::kHigh, OP_FIGURE(avg_start_us, FormatMicros)));
  }
  return columns;
}

#undef OP_FIGURE

// Most of PyTorch's ops, and kernels, are their own type.
bool TypesTellMore(const Reply& reply) {
  int balance = 0;
  for (const v1::OpRow& row : reply.rows()) {
    if (!row.type().empty() && row.kind() != v1::OP_KIND_IDLE)
      balance += row.type() == row.name() ? -1 : 1;
  }
  return balance > 0;
}

std::vector<OpColumn> ColumnsFor(const Request& request, const Reply& reply) {
  std::vector<OpColumn> columns =
      request.sort_by() == v1::SORT_BY_MEMORY
          ? MemoryColumns()
          : TimeColumns(request.sort_by(), request.group_by());
  columns.insert(columns.begin(),
                 {{"SIDE", Column::kWord},
                  [](const v1::OpRow& row) { return FormatSide(row.side()); }});
  if ((request.group_by() == v1::GROUP_BY_UNSPECIFIED ||
       request.group_by() == v1::GROUP_BY_OP) &&
      TypesTellMore(reply)) {
    columns.push_back(
        {{"TYPE", Column::kName, Need::kHigh}, [](const v1::OpRow& row) {
           return row.type() == row.name() ? std::string() : row.type();
         }});
  }
  // Last, so that one long name does not push every line apart.
  columns.push_back({{GroupTitle(request.group_by(), "NAME"), Column::kName},
                     [](const v1::OpRow& row) { return row.name(); }});
  if (request.sort_by() == v1::SORT_BY_GRAPH_ORDER) {
    columns.insert(
        columns.begin() + 1,
        {{"IN GRAPH", Column::kWord, Need::kHigh}, [](const v1::OpRow& row) {
           return std::string(row.missing_from_graph() ? "no" : "");
         }});
  }
  return columns;
}

// Gives the time in which accelerators wait for data a line of its own, so that
// IDLE is the idle time of the other commands.
std::vector<v1::OpRow> LinesOf(const v1::OpRow& row) {
  const double waiting_us = row.waiting_time_per_step_us();
  if (waiting_us == 0) return {row};
  const double share = waiting_us / row.self_time_per_step_us();
  const auto part = [&](double factor) {
    v1::OpRow line = row;
    line.set_self_time_per_step_us(factor * row.self_time_per_step_us());
    line.set_self_time_fraction(factor * row.self_time_fraction());
    line.set_total_time_us(factor * row.total_time_us());
    return line;
  };
  const v1::OpRow idle = part(1 - share);
  v1::OpRow waiting = part(share);
  waiting.set_name("IDLE, waiting for data");
  waiting.clear_type();
  std::vector lines =
      share > 0.5 ? std::vector{waiting, idle} : std::vector{idle, waiting};
  lines[0].set_cumulative_self_time_fraction(
      row.cumulative_self_time_fraction() - lines[1].self_time_fraction());
  return lines;
}

void AddIdleOfEachDevice(const Reply& reply, Page& page) {
  for (const v1::OpRow& row : reply.rows()) {
    const bool varies =
        row.has_waiting_time_per_step_us() && !row.has_devices();
    if (!varies && row.devices() <= 1) continue;
    const double idle_us =
        row.self_time_per_step_us() - row.waiting_time_per_step_us();
    page.AddGap();
    page.AddLine(
        varies ? "The device rows add up each step's accelerators, whose "
                 "number varies."
               : absl::StrFormat(
                     "The %s rows add up %.0f %s. On average each is idle for "
                     "%s a step.",
                     FormatSide(row.side()), row.devices(),
                     row.side() == v1::SIDE_DEVICE ? "accelerators" : "hosts",
                     FormatMicros(idle_us / row.devices())));
  }
}

Table OpTable(const Request& request, const Reply& reply) {
  const std::vector<OpColumn> op_columns = ColumnsFor(request, reply);
  std::vector<Column> columns;
  columns.reserve(op_columns.size());
  for (const OpColumn& column : op_columns) columns.push_back(column.column);
  Table table(std::move(columns));
  for (const v1::OpRow& row : reply.rows()) {
    for (const v1::OpRow& line : LinesOf(row)) {
      std::vector<std::string> cells;
      cells.reserve(op_columns.size());
      for (const OpColumn& column : op_columns)
        cells.push_back(column.cell(line));
      table.AddRow(std::move(cells));
    }
  }
  return table;
}

absl::StatusOr<Reply> AskForOps(const Query& query, const Request& request,
                                int32_t limit) {
  return AskForRows(query, "GetOpTable", request, &Reply::mutable_rows, limit);
}

// The first rows of each side, so that the device's do not hide the host's.
absl::StatusOr<Reply> AskForEachSide(const Query& query, Request request) {
  request.set_side(v1::SIDE_DEVICE);
  ASSIGN_OR_RETURN(Reply reply, AskForOps(query, request, kDefaultRows));
  request.set_side(v1::SIDE_HOST);
  ASSIGN_OR_RETURN(Reply host, AskForOps(query, request, kDefaultRows));
  if (reply.rows().empty()) return host;

  reply.mutable_rows()->MergeFrom(host.rows());
  reply.set_total_rows(reply.total_rows() + host.total_rows());
  for (const v1::Note& note : host.notes()) {
    const auto same = [&](const v1::Note& other) {
      return other.message() == note.message();
    };
    if (std::ranges::none_of(reply.notes(), same)) *reply.add_notes() = note;
  }
  return reply;
}

}  // namespace

const char* GroupTitle(v1::GroupBy group_by, const char* of_ops) {
  switch (group_by) {
    case v1::GROUP_BY_TYPE:
      return "TYPE";
    case v1::GROUP_BY_NAME_SCOPE:
      return "SCOPE";
    case v1::GROUP_BY_DEVICE:
      return "DEVICE";
    case v1::GROUP_BY_DEVICE_CLASS:
      return "CLASS";
    case v1::GROUP_BY_WORKER:
      return "WORKER";
    case v1::GROUP_BY_SHAPE:
      return "OP AND INPUT SHAPES";
    case v1::GROUP_BY_SOURCE:
      return "SOURCE";
    case v1::GROUP_BY_PASS:
      return "PASS";
    default:
      return of_ops;
  }
}

absl::StatusOr<Output> Top(const Query& query, const Request& request) {
  // By memory, the sides are mixed.
  const bool each_side = query.format == Format::kTable && !query.limit &&
                         request.side() == v1::SIDE_UNSPECIFIED &&
                         request.sort_by() != v1::SORT_BY_MEMORY;
  ASSIGN_OR_RETURN(
      const Reply reply,
      each_side ? AskForEachSide(query, request)
                : AskForOps(query, request, query.LimitOr(kDefaultRows)));
  const auto draw = [&](Page& page) {
    page.AddLine(
        absl::StrCat(Title(query, CountSteps(reply.steps()), reply.range()),
                     request.scope().empty() ? "" : ", in ", request.scope(),
                     request.name_filter().empty() ? "" : ", matching ",
                     request.name_filter()));
    if (reply.rows().empty()) page.AddLine("No ops match.");
    page.AddTable(OpTable(request, reply));
    AddHiddenCount(reply.rows_size(), reply.total_rows(), page);
    AddIdleOfEachDevice(reply, page);
  };
  return Present(query, reply, reply.notes(), draw,
                 [&] { return Csv(reply.rows()); });
}

}  // namespace stepscope::cli
