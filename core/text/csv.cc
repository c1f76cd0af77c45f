#include "core/text/csv.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "core/text/printable.h"

namespace stepscope {

std::string CsvText(std::string_view text) {
  std::string cell = Printable(text);
  const std::string_view start = absl::StripLeadingAsciiWhitespace(cell);
  if (!start.empty() && absl::StrContains("=+-@", start.front())) {
    cell.insert(0, "'");
  }
  // Some spreadsheets split at semicolons too.
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

std::string CsvLine(std::span<const FlatCell> cells) {
  return absl::StrJoin(cells, ",", [](std::string* line, const FlatCell& cell) {
    *line +=
        cell.kind == FlatCell::Kind::kText ? CsvText(cell.value) : cell.value;
  });
}

std::string CsvHeader(const google::protobuf::Descriptor& type) {
  std::vector<std::string> names;
  for (int i = 0; i < type.field_count(); ++i)
    AppendColumns(*type.field(i), names);
  return absl::StrJoin(names, ",");
}

std::string CsvRow(const google::protobuf::Message& message) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  std::vector<FlatCell> cells;
  for (int i = 0; i < type.field_count(); ++i)
    AppendCells(message, *type.field(i), cells);
  return CsvLine(cells);
}

}  // namespace stepscope
