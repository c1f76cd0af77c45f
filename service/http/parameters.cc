#include "service/http/parameters.h"

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "core/text/duration.h"
#include "google/protobuf/timestamp.pb.h"

namespace stepscope {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;
using google::protobuf::Timestamp;

absl::Status Expected(std::string_view wanted) {
  return absl::InvalidArgumentError(absl::StrCat("expected ", wanted));
}

bool HasOwnParameters(const FieldDescriptor& field) {
  return field.message_type() != nullptr && !field.is_repeated() &&
         field.message_type() != Timestamp::descriptor();
}

void ListNames(const Descriptor& type, const std::string& prefix,
               std::vector<std::string>& names) {
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    const std::string name = absl::StrCat(prefix, field.name());
    if (HasOwnParameters(field)) {
      ListNames(*field.message_type(), name + '.', names);
    } else {
      names.push_back(field.is_map() ? name + ".KEY" : name);
    }
  }
}

absl::Status UnknownParameter(std::string_view name, const Descriptor& type) {
  std::vector<std::string> known;
  ListNames(type, "", known);
  return absl::InvalidArgumentError(
      absl::StrCat("there is no parameter \"", name, "\"; ", type.name(),
                   " has ", absl::StrJoin(known, ", ")));
}

// Grafana's `now` and `now-6h`.
std::optional<absl::Time> ReadRelativeTime(std::string_view text,
                                           absl::Time now) {
  if (text == "now") return now;
  if (!absl::ConsumePrefix(&text, "now-")) return std::nullopt;
  const std::optional<absl::Duration> ago = ReadDuration(text);
  return ago ? std::optional(now - *ago) : std::nullopt;
}

std::optional<absl::Time> ReadTime(std::string_view text, absl::Time now) {
  // As seconds this would be the year 5138, and as milliseconds it is 1973.
  constexpr int64_t kLeastMilliseconds = 100'000'000'000;
  if (int64_t count = 0; absl::SimpleAtoi(text, &count))
    return count < kLeastMilliseconds ? absl::FromUnixSeconds(count)
                                      : absl::FromUnixMillis(count);
  // The `+` of an offset that nobody escaped arrives as a space.
  const std::string stamp = absl::StrReplaceAll(text, {{" ", "+"}});
  for (const std::string_view format : {absl::RFC3339_full, "%E4Y-%m-%d"}) {
    if (absl::Time time; absl::ParseTime(format, stamp, &time, nullptr))
      return time;
  }
  return ReadRelativeTime(text, now);
}

absl::Status SetTime(std::string_view text, absl::Time now,
                     Timestamp& timestamp) {
  constexpr absl::Time kYear10000 = absl::FromUnixSeconds(253'402'300'800);
  const std::optional<absl::Time> time = ReadTime(text, now);
  if (!time || *time < absl::UnixEpoch() || *time >= kYear10000)
    return Expected(
        "a time such as 2025-01-31T09:00:00Z, now-6h, or seconds or "
        "milliseconds since 1970");
  const timespec parts = absl::ToTimespec(*time);
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(static_cast<int32_t>(parts.tv_nsec));
  return absl::OkStatus();
}

// `SORT_BY_SELF_TIME`, `self_time` or `self-time`.
absl::Status SetEnum(std::string_view text, const FieldDescriptor& field,
                     Message& message) {
  const google::protobuf::EnumDescriptor& type = *field.enum_type();
  const size_t prefix_size =
      absl::StripSuffix(type.value(0)->name(), "UNSPECIFIED").size();
  const std::string wanted = absl::StrReplaceAll(text, {{"-", "_"}});
  std::vector<std::string> names;
  for (int i = 0; i < type.value_count(); ++i) {
    const std::string_view full = type.value(i)->name();
    const std::string name = absl::AsciiStrToLower(full.substr(prefix_size));
    if (absl::EqualsIgnoreCase(wanted, full) ||
        absl::EqualsIgnoreCase(wanted, name)) {
      message.GetReflection()->SetEnum(&message, &field, type.value(i));
      return absl::OkStatus();
    }
    if (i > 0) names.push_back(name);
  }
  return Expected(absl::StrCat("one of ", absl::StrJoin(names, ", ")));
}

absl::Status SetValue(const std::string& text, absl::Time now,
                      const FieldDescriptor& field, Message& message) {
  const Reflection& set = *message.GetReflection();
  if (field.is_repeated() &&
      field.cpp_type() != FieldDescriptor::CPPTYPE_STRING)
    return Expected("this field in the body of a POST");
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_STRING:
      field.is_repeated() ? set.AddString(&message, &field, text)
                          : set.SetString(&message, &field, text);
      return absl::OkStatus();
    case FieldDescriptor::CPPTYPE_ENUM:
      return SetEnum(text, field, message);
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return SetTime(text, now,
                     *google::protobuf::DownCastMessage<Timestamp>(
                         set.MutableMessage(&message, &field)));
    case FieldDescriptor::CPPTYPE_BOOL: {
      bool value = false;
      if (!absl::SimpleAtob(text, &value)) return Expected("true or false");
      set.SetBool(&message, &field, value);
      return absl::OkStatus();
    }
    case FieldDescriptor::CPPTYPE_DOUBLE: {
      double value = 0;
      if (!absl::SimpleAtod(text, &value) || !std::isfinite(value))
        return Expected("a number");
      set.SetDouble(&message, &field, value);
      return absl::OkStatus();
    }
    case FieldDescriptor::CPPTYPE_INT32: {
      int32_t value = 0;
      if (!absl::SimpleAtoi(text, &value)) return Expected("a whole number");
      set.SetInt32(&message, &field, value);
      return absl::OkStatus();
    }
    case FieldDescriptor::CPPTYPE_UINT32: {
      uint32_t value = 0;
      if (!absl::SimpleAtoi(text, &value))
        return Expected("a whole number from 0");
      set.SetUInt32(&message, &field, value);
      return absl::OkStatus();
    }
    default:
      return Expected("this field in the body of a POST");
  }
}

// The field that a parameter names, in the message that has it.
struct Target {
  Message* message;
  const FieldDescriptor* field;
  std::string_view map_key;
};

std::optional<Target> FindTarget(std::string_view path, Message& message) {
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(path, absl::MaxSplits('.', 1));
  const auto [name, rest] = parts;
  const Descriptor& type = *message.GetDescriptor();
  const FieldDescriptor* field = type.FindFieldByName(name);
  if (field == nullptr) field = type.FindFieldByCamelcaseName(name);
  if (field == nullptr) return std::nullopt;
  if (HasOwnParameters(*field))
    return FindTarget(
        rest, *message.GetReflection()->MutableMessage(&message, field));
  if (field->is_map() == rest.empty()) return std::nullopt;
  return Target{&message, field, rest};
}

absl::Status Set(const Target& target, const std::string& text,
                 absl::Time now) {
  if (!target.field->is_map())
    return SetValue(text, now, *target.field, *target.message);
  Message& entry = *target.message->GetReflection()->AddMessage(target.message,
                                                                target.field);
  RETURN_IF_ERROR(SetValue(std::string(target.map_key), now,
                           *entry.GetDescriptor()->map_key(), entry));
  return SetValue(text, now, *entry.GetDescriptor()->map_value(), entry);
}

}  // namespace

absl::Status SetParameters(const HttpFields& parameters, absl::Time now,
                           Message& request) {
  absl::flat_hash_set<std::string_view> seen;
  for (const auto& [name, text] : parameters) {
    if (!IsCleanText(name) || !IsCleanText(text))
      return absl::InvalidArgumentError(
          absl::StrCat(name, ": expected UTF-8 without NULs"));
    const std::optional<Target> target = FindTarget(name, request);
    if (!target) return UnknownParameter(name, *request.GetDescriptor());
    if (text.empty()) {
      // A bare flag would otherwise mean false.
      if (target->field->cpp_type() != FieldDescriptor::CPPTYPE_BOOL) continue;
      return absl::InvalidArgumentError(
          absl::StrCat(name, ": expected true or false"));
    }
    const bool is_list =
        target->field->is_repeated() && !target->field->is_map();
    if (!is_list && !seen.insert(name).second)
      return absl::InvalidArgumentError(absl::StrCat(name, " is given twice"));
    if (const absl::Status status = Set(*target, text, now); !status.ok())
      return absl::InvalidArgumentError(
          absl::StrCat(name, ": ", status.message(), ", not \"", text, "\""));
  }
  return absl::OkStatus();
}

}  // namespace stepscope
