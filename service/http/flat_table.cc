#include "service/http/flat_table.h"

#include <algorithm>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/text/csv.h"
#include "service/http/message.h"

namespace stepscope {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

constexpr std::string_view kWholeReply = "reply";

// The replies whose main table is not their first list.
constexpr std::pair<std::string_view, std::string_view> kMainTables[] = {
    {"FindStragglersResponse", "workers"},
    {"GetReportResponse", kWholeReply},
    {"GetSummaryResponse", kWholeReply},
    {"GetTimeSeriesResponse", "series.points"},
};

bool IsList(const FieldDescriptor& field) {
  return field.message_type() != nullptr && field.is_repeated() &&
         !field.is_map();
}

// Whether a reply holds more than its lists.
bool HasFigures(const Descriptor& type) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (!IsList(field) && field.name() != "next_page_token") return true;
  }
  return false;
}

void ListTables(const Descriptor& type, const std::string& prefix,
                std::vector<std::string>& names) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (field.message_type() == nullptr || field.is_map()) continue;
    const std::string name = absl::StrCat(prefix, field.name());
    if (IsList(field)) names.push_back(name);
    ListTables(*field.message_type(), name + '.', names);
  }
}

}  // namespace

absl::StatusOr<FlatTable> FlatTable::Create(const Descriptor& reply_type,
                                            std::string_view name,
                                            Format format) {
  std::vector<std::string> known;
  ListTables(reply_type, "", known);
  if (HasFigures(reply_type)) known.emplace_back(kWholeReply);
  if (name.empty()) {
    name = known.front();
    for (const auto& [type, table] : kMainTables) {
      if (type == reply_type.name()) name = table;
    }
  }
  if (std::ranges::find(known, name) == known.end()) {
    return absl::InvalidArgumentError(absl::StrCat("table: expected one of ",
                                                   absl::StrJoin(known, ", "),
                                                   ", not \"", name, "\""));
  }
  Fields path;
  if (name != kWholeReply) {
    for (const std::string_view part : absl::StrSplit(name, '.')) {
      const Descriptor& type =
          path.empty() ? reply_type : *path.back()->message_type();
      path.push_back(type.FindFieldByName(part));
    }
  }
  FlatTable table(reply_type, std::move(path), format);
  table.is_paged_ = name.substr(0, name.find('.')) == known.front();
  return table;
}

FlatTable::FlatTable(const Descriptor& reply_type, Fields path, Format format)
    : path_(std::move(path)), format_(format), shown_(path_.size() + 1) {
  // From the row outwards, so that an outer column yields its name.
  for (size_t depth = path_.size() + 1; depth-- > 0;) {
    const bool is_row = depth == path_.size();
    if (!is_row && (depth == 0 || !IsList(*path_[depth - 1]))) continue;
    const Descriptor& type =
        depth == 0 ? reply_type : *path_[depth - 1]->message_type();
    std::vector<std::string> names;
    for (int i = 0; i < type.field_count(); ++i) {
      const FieldDescriptor& field = *type.field(i);
      // Lists are tables of their own. Only a list's row keeps them, in a cell.
      if ((IsList(field) && (!is_row || depth == 0)) ||
          (!is_row && &field == path_[depth]))
        continue;
      shown_[depth].push_back(&field);
      AppendColumns(field, names);
    }
    for (std::string& name : names) {
      if (std::ranges::find(columns_, name) != columns_.end())
        name = absl::StrCat(path_[depth - 1]->name(), ".", name);
    }
    columns_.insert(columns_.begin(), names.begin(), names.end());
  }
  if (format_ == Format::kCsv) {
    text_ = absl::StrJoin(columns_, ",") + '\n';
  } else {
    // To Grafana a dot means a nested object.
    for (std::string& column : columns_) std::ranges::replace(column, '.', '_');
  }
}

void FlatTable::Add(const Message& reply) {
  std::vector<FlatCell> cells;
  Descend(reply, 0, cells);
}

void FlatTable::Descend(const Message& message, size_t depth,
                        std::vector<FlatCell>& cells) {
  const size_t outer_cells = cells.size();
  for (const FieldDescriptor* field : shown_[depth])
    AppendCells(message, *field, cells);
  const google::protobuf::Reflection& get = *message.GetReflection();
  if (depth == path_.size()) {
    AddRow(cells);
  } else if (const FieldDescriptor* next = path_[depth]; next->is_repeated()) {
    for (int i = 0; i < get.FieldSize(message, next); ++i)
      Descend(get.GetRepeatedMessage(message, next, i), depth + 1, cells);
  } else {
    Descend(get.GetMessage(message, next), depth + 1, cells);
  }
  cells.resize(outer_cells);
}

void FlatTable::AddRow(const std::vector<FlatCell>& cells) {
  if (format_ == Format::kCsv)
    return absl::StrAppend(&text_, CsvLine(cells), "\n");
  text_ += text_.empty() ? "[" : ",\n";
  for (size_t i = 0; i < cells.size(); ++i) {
    absl::StrAppend(&text_, i == 0 ? "{\"" : ",\"", columns_[i], "\":");
    switch (cells[i].kind) {
      case FlatCell::Kind::kUnset:
        text_ += "null";
        break;
      case FlatCell::Kind::kLiteral:
        text_ += cells[i].value;
        break;
      case FlatCell::Kind::kText:
        AppendJsonString(cells[i].value, text_);
        break;
    }
  }
  text_ += '}';
}

std::string FlatTable::Finish() && {
  if (format_ == Format::kRows) text_ += text_.empty() ? "[]\n" : "]\n";
  return std::move(text_);
}

}  // namespace stepscope
