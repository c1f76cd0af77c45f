#include "core/text/cells.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"

namespace stepscope {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

constexpr int kNotRepeated = -1;

bool IsSpreadOut(const FieldDescriptor& field) {
  return field.message_type() != nullptr && !field.is_repeated() &&
         field.message_type()->well_known_type() ==
             Descriptor::WELLKNOWNTYPE_UNSPECIFIED;
}

std::string ValueText(const Message& message, const FieldDescriptor& field,
                      int index);

// A map's entry as `key=value`, a time in RFC 3339, and the rest as JSON.
std::string MessageText(const Message& message) {
  const Descriptor& type = *message.GetDescriptor();
  if (type.map_key() != nullptr) {
    return absl::StrCat(ValueText(message, *type.map_key(), kNotRepeated), "=",
                        ValueText(message, *type.map_value(), kNotRepeated));
  }
  std::string json;
  // Only a time out of range fails, and is then left unset.
  if (!google::protobuf::json::MessageToJsonString(
           message, &json, {.preserve_proto_field_names = true})
           .ok()) {
    return "";
  }
  return std::string(absl::StripSuffix(absl::StripPrefix(json, "\""), "\""));
}

std::string ValueText(const Message& message, const FieldDescriptor& field,
                      int index) {
  const Reflection& get = *message.GetReflection();
  const bool single = index == kNotRepeated;
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return MessageText(single
                             ? get.GetMessage(message, &field)
                             : get.GetRepeatedMessage(message, &field, index));
    case FieldDescriptor::CPPTYPE_STRING: {
      std::string text = single ? get.GetString(message, &field)
                                : get.GetRepeatedString(message, &field, index);
      if (field.type() == FieldDescriptor::TYPE_BYTES)
        return absl::Base64Escape(text);
      return text;
    }
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return ShortestDigits(
          single ? get.GetDouble(message, &field)
                 : get.GetRepeatedDouble(message, &field, index));
    default: {
      std::string text;
      google::protobuf::TextFormat::PrintFieldValueToString(message, &field,
                                                            index, &text);
      return text;
    }
  }
}

FlatCell CellOf(const Message& message, const FieldDescriptor& field) {
  const Reflection& get = *message.GetReflection();
  if (field.is_repeated()) {
    std::vector<std::string> values;
    for (int i = 0, size = get.FieldSize(message, &field); i < size; ++i) {
      values.push_back(ValueText(message, field, i));
    }
    if (field.is_map()) std::ranges::sort(values);
    return {FlatCell::Kind::kText, absl::StrJoin(values, " ")};
  }
  if (field.has_presence() && !get.HasField(message, &field)) return {};
  const bool is_text = field.cpp_type() == FieldDescriptor::CPPTYPE_STRING ||
                       field.cpp_type() == FieldDescriptor::CPPTYPE_ENUM ||
                       field.cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
  return {is_text ? FlatCell::Kind::kText : FlatCell::Kind::kLiteral,
          ValueText(message, field, kNotRepeated)};
}

}  // namespace

std::string ShortestDigits(double value) {
  // Whole sums read better as 1000000 than as 1e+06.
  const bool plain = value == std::trunc(value) && std::abs(value) < 1e21;
  std::array<char, 32> digits{};
  char* const begin = digits.data();
  char* const end = begin + digits.size();
  return {begin,
          plain ? std::to_chars(begin, end, value, std::chars_format::fixed).ptr
                : std::to_chars(begin, end, value).ptr};
}

void AppendColumns(const FieldDescriptor& field,
                   std::vector<std::string>& names) {
  if (!IsSpreadOut(field)) return names.push_back(std::string(field.name()));
  const size_t first = names.size();
  const Descriptor& type = *field.message_type();
  for (int i = 0; i < type.field_count(); ++i)
    AppendColumns(*type.field(i), names);
  for (size_t i = first; i < names.size(); ++i)
    names[i] = absl::StrCat(field.name(), ".", names[i]);
}

void AppendCells(const Message& message, const FieldDescriptor& field,
                 std::vector<FlatCell>& cells) {
  if (!IsSpreadOut(field)) return cells.push_back(CellOf(message, field));
  const size_t first = cells.size();
  const Reflection& get = *message.GetReflection();
  const Descriptor& type = *field.message_type();
  for (int i = 0; i < type.field_count(); ++i)
    AppendCells(get.GetMessage(message, &field), *type.field(i), cells);
  if (get.HasField(message, &field)) return;
  for (size_t i = first; i < cells.size(); ++i) cells[i] = {};
}

}  // namespace stepscope
