#include "client/cli/commands/changes.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "client/cli/commands/query.h"
#include "client/cli/render/units.h"

namespace stepscope::cli {
namespace {

using Formatter = std::string (*)(double);

std::string VerdictCell(v1::Verdict verdict, const char* more,
                        const char* less) {
  switch (verdict) {
    case v1::VERDICT_WITHIN_NOISE:
      return "noise";
    case v1::VERDICT_INCREASED:
      return more;
    case v1::VERDICT_DECREASED:
      return less;
    case v1::VERDICT_ADDED:
      return "added";
    case v1::VERDICT_REMOVED:
      return "removed";
    default:
      return "";
  }
}

// With too few steps for an interval, a note says so for all rows at once.
std::string OpVerdictCell(const v1::TimeChange& time) {
  return time.has_change_low_us() && time.verdict() == v1::VERDICT_UNSPECIFIED
             ? "unclear"
             : VerdictCell(time.verdict(), "slower", "faster");
}

std::string IntervalCell(bool known, double low, double high,
                         Formatter format) {
  return known ? absl::StrCat(Signed(low, format), " to ", Signed(high, format))
               : "";
}

std::string IntervalCell(const v1::TimeChange& change) {
  return IntervalCell(change.has_change_low_us(), change.change_low_us(),
                      change.change_high_us(), FormatMicros);
}

template <typename Change>
std::string RelativeCell(const Change& change) {
  return change.has_relative_change()
             ? Signed(change.relative_change(), FormatFraction)
             : "";
}

// Empty unless the two read differently.
std::string FromTo(double base, double other, Formatter format) {
  const std::string from = format(base);
  const std::string to = format(other);
  return from == to ? "" : absl::StrCat(from, " to ", to);
}

std::string FormatCalls(double calls) { return absl::StrCat(calls); }

}  // namespace

StepChanges::StepChanges(std::string base, std::string other)
    : table_({{"PER STEP", Column::kWord},
              {std::move(base)},
              {std::move(other)},
              {"CHANGE"},
              {"%"},
              {"95% INTERVAL", Column::kFigure, Need::kMedium},
              {"VERDICT", Column::kWord, Need::kHigh}}) {}

void StepChanges::Add(std::string name, const v1::TimeChange& change) {
  table_.AddRow({std::move(name), FormatMicros(change.base_us()),
                 FormatMicros(change.new_us()),
                 Signed(change.change_us(), FormatMicros), RelativeCell(change),
                 IntervalCell(change),
                 VerdictCell(change.verdict(), "slower", "faster")});
}

void StepChanges::Add(const v1::BreakdownChange& breakdown) {
  for (const auto& [name, part] :
       {std::pair("compute", &breakdown.compute()),
        std::pair("communication", &breakdown.communication()),
        std::pair("copy", &breakdown.copy()),
        std::pair("input", &breakdown.input()),
        std::pair("idle", &breakdown.idle()),
        std::pair("unknown", &breakdown.unknown())}) {
    if (part->base_us() > 0 || part->new_us() > 0) Add(name, *part);
  }
}

void StepChanges::Add(const v1::MemoryChange& peak) {
  table_.AddRow(
      {"peak memory", FormatBytes(peak.base_bytes()),
       FormatBytes(peak.new_bytes()), Signed(peak.change_bytes(), FormatBytes),
       RelativeCell(peak),
       IntervalCell(peak.has_change_low_bytes(), peak.change_low_bytes(),
                    peak.change_high_bytes(), FormatBytes),
       VerdictCell(peak.verdict(), "more", "less")});
}

Table LabelChangeTable(const v1::CompareResponse& reply, std::string base,
                       std::string other) {
  Table table({{"LABEL", Column::kName},
               {std::move(base), Column::kName},
               {std::move(other), Column::kName}});
  for (const v1::LabelChange& label : reply.labels())
    table.AddRow({label.key(), label.base_value(), label.new_value()});
  return table;
}

Table OpChangeTable(const google::protobuf::RepeatedPtrField<v1::OpChange>& ops,
                    std::string base, std::string other,
                    std::string name_title) {
  const bool has_verdicts =
      std::ranges::any_of(ops, [](const v1::OpChange& op) {
        return !OpVerdictCell(op.self_time()).empty();
      });
  Table table(
      {{"SIDE", Column::kWord, Need::kHigh},
       {std::move(base), Column::kFigure, Need::kHigh},
       {std::move(other), Column::kFigure, Need::kHigh},
       {"CHANGE"},
       {"%", Column::kFigure, Need::kMedium},
       {"95% INTERVAL", Column::kFigure, Need::kMedium},
       {"SHARE", Column::kFigure, Need::kMedium},
       {"CALLS", Column::kFigure, Need::kLow},
       {"ALLOC", Column::kFigure, Need::kLow},
       {"VERDICT", Column::kWord, has_verdicts ? Need::kEssential : Need::kLow},
       {std::move(name_title), Column::kName}});
  for (const v1::OpChange& op : ops) {
    const v1::TimeChange& time = op.self_time();
    const bool has_memory = op.has_base_allocated_bytes_per_step() &&
                            op.has_new_allocated_bytes_per_step();
    table.AddRow(
        {FormatSide(op.side()), FormatMicros(time.base_us()),
         FormatMicros(time.new_us()), Signed(time.change_us(), FormatMicros),
         RelativeCell(time), IntervalCell(time),
         CellIf(op.has_share_of_change(), op.share_of_change(), FormatFraction),
         FromTo(op.base_occurrences_per_step(), op.new_occurrences_per_step(),
                FormatCalls),
         has_memory ? FromTo(op.base_allocated_bytes_per_step(),
                             op.new_allocated_bytes_per_step(), FormatBytes)
                    : "",
         OpVerdictCell(time), op.name()});
  }
  return table;
}

}  // namespace stepscope::cli
