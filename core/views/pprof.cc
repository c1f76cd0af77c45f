#include "core/views/pprof.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/model/scope.h"
#include "core/text/gzip.h"
#include "core/text/printable.h"
#include "core/views/joined_pages.h"
#include "google/protobuf/unknown_field_set.h"

namespace stepscope {
namespace {

using Fields = google::protobuf::UnknownFieldSet;

// Field numbers of pprof's profile.proto. Those of its small messages are given
// where they are used.
enum ProfileField : int {
  kSampleType = 1,
  kSample = 2,
  kMapping = 3,
  kLocation = 4,
  kFunction = 5,
  kStringTable = 6,
  kPeriodType = 11,
  kPeriod = 12,
  kComment = 13,
  kDefaultSampleType = 14,
};

void AddMessage(Fields& parent, int number, const Fields& message) {
  std::string bytes;
  std::ignore = message.SerializeToString(&bytes);
  parent.AddLengthDelimited(number, bytes);
}

// Adds a message whose fields are all numbers.
void AddNumbers(Fields& parent, int number,
                std::initializer_list<std::pair<int, uint64_t>> values) {
  Fields message;
  for (const auto& [field, value] : values) message.AddVarint(field, value);
  AddMessage(parent, number, message);
}

uint64_t Whole(double value) {
  // pprof's values are signed 64 bits.
  return static_cast<uint64_t>(std::round(std::clamp(value, 0.0, 9e18)));
}

class ProfileWriter {
 public:
  ProfileWriter() {
    StringId("");
    for (const auto& [type, unit] : {std::pair("self_time", "nanoseconds"),
                                     {"self_time_per_step", "nanoseconds"},
                                     {"calls", "count"},
                                     {"alloc_space", "bytes"}}) {
      AddNumbers(profile_, kSampleType,
                 {{/*type*/ 1, StringId(type)}, {/*unit*/ 2, StringId(unit)}});
    }
    profile_.AddVarint(kDefaultSampleType, StringId("self_time"));
    AddNumbers(profile_, kPeriodType,
               {{1, StringId("self_time")}, {2, StringId("nanoseconds")}});
    profile_.AddVarint(kPeriod, 1);
    // It tells pprof that there is no program to find symbols in.
    AddNumbers(profile_, kMapping, {{/*id*/ 1, 1}, {/*has_functions*/ 7, 1}});
  }

  void AddComment(std::string_view text) {
    profile_.AddVarint(kComment, StringId(Printable(text)));
  }

  void AddRow(const v1::OpRow& row) {
    constexpr double kNsPerUs = 1000;
    const std::string_view side =
        row.side() == v1::SIDE_DEVICE ? "device" : "host";
    const std::string name = Printable(row.name());
    // A frame has its whole path: pprof merges frames of one name, and every
    // layer has a `MatMul`.
    std::vector<uint64_t> stack = {FrameId(absl::StrCat("[", side, "]"))};
    // Only a row of one op in one scope has its scope apart.
    const std::string scope = Printable(
        row.op_name().empty() ? ParentScope(row.name()) : row.scope());
    for (const std::string_view frame : ScopesDownTo(scope))
      stack.push_back(FrameId(frame));
    stack.push_back(FrameId(name));

    Fields sample;
    for (const uint64_t frame : stack | std::views::reverse)
      sample.AddVarint(/*location_id*/ 1, frame);
    for (const double value :
         {row.self_time_us() * kNsPerUs, row.self_time_per_step_us() * kNsPerUs,
          static_cast<double>(row.occurrences()), row.allocated_bytes()}) {
      sample.AddVarint(/*value*/ 2, Whole(value));
    }
    AddLabel(sample, "side", side);
    if (!row.type().empty()) AddLabel(sample, "type", Printable(row.type()));
    AddMessage(profile_, kSample, sample);
  }

  std::string Finish() const {
    std::string bytes;
    std::ignore = profile_.SerializeToString(&bytes);
    return Gzip(bytes);
  }

 private:
  void AddLabel(Fields& sample, std::string_view key, std::string_view text) {
    AddNumbers(sample, /*label*/ 3,
               {{/*key*/ 1, StringId(key)}, {/*str*/ 2, StringId(text)}});
  }

  uint64_t StringId(std::string_view text) {
    const auto [entry, is_new] = strings_.try_emplace(text, strings_.size());
    if (is_new) profile_.AddLengthDelimited(kStringTable, text);
    return entry->second;
  }

  // Of both a function and its one location.
  uint64_t FrameId(std::string_view name) {
    const uint64_t name_id = StringId(name);
    const auto [entry, is_new] =
        frames_.try_emplace(name_id, frames_.size() + 1);
    const uint64_t id = entry->second;
    if (!is_new) return id;
    AddNumbers(profile_, kFunction, {{/*id*/ 1, id}, {/*name*/ 2, name_id}});
    Fields location;
    location.AddVarint(/*id*/ 1, id);
    location.AddVarint(/*mapping_id*/ 2, 1);
    AddNumbers(location, /*line*/ 4, {{/*function_id*/ 1, id}});
    AddMessage(profile_, kLocation, location);
    return id;
  }

  Fields profile_;
  absl::flat_hash_map<std::string, uint64_t> strings_;
  absl::flat_hash_map<uint64_t, uint64_t> frames_;  // By the id of their name.
};

absl::StatusOr<std::string> WriteProfile(v1::GetOpTableRequest request,
                                         OpTablePages get_page) {
  ProfileWriter writer;
  while (true) {
    ASSIGN_OR_RETURN(const v1::GetOpTableResponse page, get_page(request));
    for (const v1::OpRow& row : page.rows()) writer.AddRow(row);
    if (!page.next_page_token().empty() && !page.rows().empty()) {
      request.set_page_token(page.next_page_token());
      continue;
    }
    const v1::Selector& selector = request.selector();
    writer.AddComment(absl::StrCat("Model: ", selector.model(),
                                   selector.run().empty() ? "" : ", run: ",
                                   selector.run(), ", steps: ", page.steps()));
    for (const v1::Note& note : page.notes()) writer.AddComment(note.message());
    return writer.Finish();
  }
}

}  // namespace

absl::StatusOr<std::string> Pprof(v1::GetOpTableRequest request,
                                  OpTablePages get_page) {
  if (request.group_by() == v1::GROUP_BY_UNSPECIFIED ||
      request.group_by() == v1::GROUP_BY_OP)
    request.set_group_by(v1::GROUP_BY_SCOPE_AND_OP);
  // The order that new steps disturb least.
  request.set_sort_by(v1::SORT_BY_NAME);
  request.clear_page_size();
  request.clear_page_token();
  return ReadPagesOfOneTable([&] { return WriteProfile(request, get_page); });
}

}  // namespace stepscope
