#include "core/import/flight_recorder.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/hash.h"
#include "core/import/collective_names.h"
#include "core/model/collective.h"
#include "rapidjson/document.h"
#include "rapidjson/error/en.h"

namespace stepscope {
namespace {

using rapidjson::Value;

const Value& Member(const Value& object, std::string_view key) {
  static const Value kAbsent;
  if (!object.IsObject()) return kAbsent;
  const auto found =
      object.FindMember(Value(rapidjson::StringRef(key.data(), key.size())));
  return found == object.MemberEnd() ? kAbsent : found->value;
}

std::span<const Value> Items(const Value& list) {
  return list.IsArray() ? std::span(list.Begin(), list.End())
                        : std::span<const Value>();
}

std::string_view Text(const Value& text) {
  return text.IsString()
             ? std::string_view(text.GetString(), text.GetStringLength())
             : "";
}

uint64_t Number(const Value& number) {
  return number.IsUint64() ? number.GetUint64() : 0;
}

// As "Float[8, 128] Long[8]".
std::string InputsOf(const Value& entry) {
  const std::span<const Value> types = Items(Member(entry, "input_dtypes"));
  std::vector<std::string> tensors;
  for (const Value& shape : Items(Member(entry, "input_sizes"))) {
    const size_t i = tensors.size();
    tensors.push_back(absl::StrCat(i < types.size() ? Text(types[i]) : "", "[",
                                   absl::StrJoin(
                                       Items(shape), ", ",
                                       [](std::string* out, const Value& size) {
                                         absl::StrAppend(out, Number(size));
                                       }),
                                   "]"));
  }
  return absl::StrJoin(tensors, " ");
}

void Describe(const Value& entry, const Value& groups,
              v1::PendingCollective& out) {
  const std::span<const Value> group = Items(Member(entry, "process_group"));
  if (group.size() == 2) {
    const std::string_view description = Text(group[1]);
    // Groups that were split off together may share a name.
    const std::string_view ranks =
        Text(Member(Member(groups, Text(group[0])), "ranks"));
    out.set_group_id(
        absl::StrCat(Text(group[0]), "/", absl::Hex(HashBytes(ranks))));
    out.set_group(description.empty() || description == "undefined"
                      ? Text(group[0])
                      : description);
  }
  std::string_view name = Text(Member(entry, "profiling_name"));
  name.remove_prefix(name.find(':') + 1);
  out.set_name(name);
  const CollectiveKind kind = CollectiveKindOf(name);
  out.set_is_point_to_point(Member(entry, "is_p2p").IsTrue() ||
                            kind == CollectiveKind::kSendReceive);
  out.set_sequence(Number(Member(
      entry, out.is_point_to_point() ? "p2p_seq_id" : "collective_seq_id")));
  using enum CollectiveKind;
  if (kind == kAllReduce || kind == kReduceScatter || kind == kBroadcast ||
      kind == kReduce)
    out.set_inputs(InputsOf(entry));
}

}  // namespace

absl::Status ReadFlightRecorder(std::string_view json, v1::Recorder& recorder) {
  rapidjson::Document dump;
  dump.Parse<rapidjson::kParseIterativeFlag |
             rapidjson::kParseValidateEncodingFlag>(json.data(), json.size());
  if (dump.HasParseError() || !dump.IsObject()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a dump of the Flight Recorder is no JSON object: at byte ",
        dump.GetErrorOffset(), ", ",
        rapidjson::GetParseError_En(dump.GetParseError())));
  }
  constexpr int kMostEntries = 10'000;
  for (const Value& entry : Items(Member(dump, "entries"))) {
    // Gloo never changes an entry's state.
    if (!entry.IsObject() || Member(entry, "retired").IsTrue() ||
        Text(Member(entry, "state")) == "completed")
      continue;
    if (recorder.pending_size() == kMostEntries) break;
    Describe(entry, Member(dump, "pg_config"), *recorder.add_pending());
  }
  return absl::OkStatus();
}

}  // namespace stepscope
