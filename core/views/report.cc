#include "core/views/report.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/text/printable.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/report_rows.h"

namespace stepscope {
namespace {

constexpr int kDefaultTopRows = 10;

// TensorFlow quotes nothing, and turns commas into tabs. The apostrophe keeps a
// spreadsheet from taking a name for a formula.
std::string CsvCell(std::string_view name) {
  std::string cell = Printable(name);
  std::ranges::replace(cell, ',', '\t');
  if (!cell.empty() && absl::StrContains("=+-@", cell.front()))
    cell.insert(0, "'");
  return cell;
}

std::string Title(std::string_view title) {
  const std::string rule(30, '=');
  return absl::StrCat(rule, " ", title, " ", rule, "\n");
}

// The text of TensorFlow's Stat. `unit` divides every value.
std::string SeriesText(const StepSeries& series, int64_t unit) {
  const Stat& stat = series.stat;
  if (stat.empty()) return "count=0";
  if (stat.min() == stat.max()) {
    return absl::StrFormat("count=%d curr=%d%s", stat.count(),
                           series.newest.value / unit,
                           stat.count() > 1 ? "(all same)" : "");
  }
  // A whole deviation must not lose 1 to rounding before it is cut.
  constexpr double kRoundingSlack =
      1 + 4 * std::numeric_limits<double>::epsilon();
  const Int128 sum = stat.sum() / unit;
  return absl::StrFormat(
      "count=%d first=%d curr=%d min=%d max=%d avg=%g std=%.0f", stat.count(),
      series.first.value / unit, series.newest.value / unit, stat.min() / unit,
      stat.max() / unit,
      static_cast<double>(sum) / static_cast<double>(stat.count()),
      std::floor(stat.stddev() / static_cast<double>(unit) * kRoundingSlack));
}

// Writes the report's sections. The floats and the order of operations are
// TensorFlow's, so that the last digits agree.
class ReportWriter {
 public:
  ReportWriter(const Aggregate& aggregate, bool csv)
      : stats_(aggregate.stats),
        nodes_(ReportNodes(aggregate)),
        steps_(stats_.summary().traced_steps()),
        total_us_(stats_.report_time_ps().stat.sum() / kPsPerUs),
        csv_(csv) {}

  // A table takes at most `max_bytes`. The least `key` comes first.
  std::string NodeTable(std::string_view title,
                        absl::FunctionRef<double(const ReportNode&)> key,
                        int limit, size_t max_bytes);
  std::string TypeTable(size_t max_bytes);
  std::string ShortSummary() const;

  size_t rows_left_out() const { return rows_left_out_; }

 private:
  std::string NodeLine(const ReportNode& node, Int128 cumulative_us) const;
  std::string TypeLine(const ReportType& type, float percent,
                       float cumulative_percent) const;
  // Adds `count` lines as far as they fit, and then the table's empty line.
  void AddLines(size_t count, absl::FunctionRef<std::string(size_t)> line,
                size_t max_bytes, std::string& text);

  const StatsCalculator& stats_;
  const std::vector<ReportNode> nodes_;
  const uint64_t steps_;
  const Int128 total_us_;
  const bool csv_;
  size_t rows_left_out_ = 0;
};

std::string ReportWriter::NodeTable(
    std::string_view title, absl::FunctionRef<double(const ReportNode&)> key,
    int limit, size_t max_bytes) {
  // The nodes are by name, so their indexes settle ties.
  std::vector<std::pair<double, size_t>> order;
  order.reserve(nodes_.size());
  for (const ReportNode& node : nodes_)
    order.emplace_back(key(node), order.size());
  std::ranges::sort(order);
  const size_t count =
      limit > 0 ? std::min<size_t>(limit, order.size()) : order.size();

  std::string text = Title(title);
  text +=
      csv_ ? "node type, first, avg_ms, %, cdf%, mem KB, times called, name\n"
           : absl::StrFormat("\t%40s\t%9s\t%9s\t%8s\t%8s\t%10s\t%9s\t%s\n",
                             "[node type]", "[first]", "[avg ms]", "[%]",
                             "[cdf%]", "[mem KB]", "[times called]", "[Name]");
  Int128 cumulative_us = 0;
  const auto line = [&](size_t index) {
    const ReportNode& node = nodes_[order[index].second];
    cumulative_us += node.time_us;
    return NodeLine(node, cumulative_us);
  };
  AddLines(count, line, max_bytes, text);
  return text;
}

std::string ReportWriter::NodeLine(const ReportNode& node,
                                   Int128 cumulative_us) const {
  const int64_t first_us = node.first.duration_ps / kPsPerUs;
  const double first_ms = static_cast<double>(first_us) / 1000;
  const double avg_ms = node.avg_us() / 1000;
  const double percent = total_us_ == 0
                             ? 0
                             : static_cast<double>(node.time_us) * 100 /
                                   static_cast<double>(total_us_);
  const float cumulative_percent =
      total_us_ == 0 ? 0
                     : static_cast<float>(cumulative_us) * 100 /
                           static_cast<float>(total_us_);
  const double memory_kb = static_cast<double>(node.newest_bytes.value) / 1000;
  const uint64_t calls = node.calls / steps_;
  if (csv_) {
    return absl::StrFormat("%s, %g, %g, %g%%, %g%%, %g, %d, %s\n",
                           CsvCell(node.type), first_ms, avg_ms, percent,
                           cumulative_percent, memory_kb, calls,
                           CsvCell(node.name));
  }
  return absl::StrFormat(
      "\t%40s\t%9.3f\t%9.3f\t%7.3f%%\t%7.3f%%\t%10.3f\t%9d\t%s\n",
      Printable(node.type), first_ms, avg_ms, percent, cumulative_percent,
      memory_kb, calls, Printable(node.name));
}

std::string ReportWriter::TypeTable(size_t max_bytes) {
  const std::vector<ReportType> types = ReportTypes(nodes_, steps_);
  Int128 total_us = 0;
  for (const ReportType& type : types) total_us += type.time_us;

  std::string text = absl::StrCat("Number of nodes executed: ", nodes_.size(),
                                  "\n", Title("Summary by node type"));
  text += csv_
              ? "node type, count, avg_ms, avg %, cdf %, mem KB, times called\n"
              : absl::StrFormat("\t%40s\t%9s\t%10s\t%11s\t%11s\t%10s\t%10s\n",
                                "[Node type]", "[count]", "[avg ms]", "[avg %]",
                                "[cdf %]", "[mem KB]", "[times called]");
  float cumulative_percent = 0;
  const auto line = [&](size_t index) {
    const ReportType& type = types[index];
    const float percent = total_us == 0
                              ? 0
                              : static_cast<float>(type.time_us) /
                                    static_cast<float>(total_us) * 100;
    cumulative_percent += percent;
    return TypeLine(type, percent, cumulative_percent);
  };
  AddLines(types.size(), line, max_bytes, text);
  return text;
}

std::string ReportWriter::TypeLine(const ReportType& type, float percent,
                                   float cumulative_percent) const {
  const float time_ms = static_cast<float>(type.time_us) / 1000;
  const float memory_kb = static_cast<float>(type.newest_bytes) / 1000;
  if (csv_) {
    return absl::StrFormat("%s, %d, %g, %g%%, %g%%, %g, %d\n",
                           CsvCell(type.type), type.nodes, time_ms, percent,
                           cumulative_percent, memory_kb, type.calls);
  }
  return absl::StrFormat(
      "\t%40s\t%9d\t%10.3f\t%10.3f%%\t%10.3f%%\t%10.3f\t%9d\n",
      Printable(type.type), type.nodes, time_ms, percent, cumulative_percent,
      memory_kb, type.calls);
}

std::string ReportWriter::ShortSummary() const {
  return absl::StrCat(
      "Timings (microseconds): ", SeriesText(stats_.report_time_ps(), kPsPerUs),
      "\nMemory (bytes): ", SeriesText(stats_.report_memory_bytes(), 1), "\n",
      nodes_.size(), " nodes observed\n\n");
}

void ReportWriter::AddLines(size_t count,
                            absl::FunctionRef<std::string(size_t)> line,
                            size_t max_bytes, std::string& text) {
  for (size_t index = 0; index < count; ++index) {
    const std::string next = line(index);
    if (text.size() + next.size() >= max_bytes) {
      rows_left_out_ += count - index;
      break;
    }
    text += next;
  }
  text += "\n";
}

}  // namespace

v1::GetReportResponse Report(const v1::GetReportRequest& request,
                             const Aggregate& aggregate) {
  ReportWriter writer(aggregate, request.format_as_csv());
  // Sections are written last to first, each with a fair share of the room that
  // is left, so that the long table in run order takes what the others spare.
  std::string text;
  const auto room = [&](size_t tables_left) {
    return (kReplyListBytes - text.size()) / tables_left;
  };
  if (!request.has_show_summary() || request.show_summary())
    text = writer.ShortSummary();
  if (!request.has_show_type() || request.show_type())
    text.insert(0, writer.TypeTable(room(4)));
  if (!request.has_show_memory() || request.show_memory()) {
    text.insert(0, writer.NodeTable(
                       "Top by Memory Use",
                       [](const ReportNode& node) { return -node.avg_bytes(); },
                       request.has_memory_limit() ? request.memory_limit()
                                                  : kDefaultTopRows,
                       room(3)));
  }
  if (!request.has_show_time() || request.show_time()) {
    text.insert(0, writer.NodeTable(
                       "Top by Computation Time",
                       [](const ReportNode& node) { return -node.avg_us(); },
                       request.has_time_limit() ? request.time_limit()
                                                : kDefaultTopRows,
                       room(2)));
  }
  if (!request.has_show_run_order() || request.show_run_order()) {
    text.insert(
        0, writer.NodeTable(
               "Run Order",
               [](const ReportNode& node) { return node.first.report_order; },
               request.run_order_limit(), room(1)));
  }

  v1::GetReportResponse reply;
  reply.set_text(std::move(text));
  AddAggregateNotes(aggregate, *reply.mutable_notes());
  AddReplyCutNote(writer.rows_left_out(), "row", "rows",
                  *reply.mutable_notes());
  return reply;
}

}  // namespace stepscope
