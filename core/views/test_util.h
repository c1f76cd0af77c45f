// Small steps in protobuf's text format, and ways to look into replies.
#ifndef STEPSCOPE_CORE_VIEWS_TEST_UTIL_H_
#define STEPSCOPE_CORE_VIEWS_TEST_UTIL_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/notes.h"
#include "core/views/op_table.h"
#include "google/protobuf/text_format.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {

inline constexpr std::string_view kCpu = "/job:a/replica:0/task:0/device:CPU:0";

// An executor's record. An empty type gives no label.
struct Node {
  std::string name;
  int64_t us = 1;
  std::string type = "Op";
  std::string inputs{};
  std::string fields{};  // More of NodeExecStats, as text.
};

// A StepStats with one lane, whose nodes run `gap_us` apart.
inline std::string LaneText(const std::vector<Node>& nodes,
                            std::string_view device = kCpu,
                            int64_t gap_us = 0) {
  std::string text = absl::StrCat("dev_stats { device: '", device, "'");
  int64_t start_us = 1000;
  for (const Node& node : nodes) {
    absl::StrAppend(&text, " node_stats { node_name: '", node.name,
                    "' all_start_micros: ", start_us,
                    " all_end_rel_micros: ", node.us, " ", node.fields);
    if (!node.type.empty()) {
      absl::StrAppend(&text, " timeline_label: '", node.name, " = ", node.type,
                      "(", node.inputs, ")'");
    }
    text += " }";
    start_us += node.us + gap_us;
  }
  return text + " }";
}

inline std::string OutputText(const std::vector<int64_t>& dims, int slot = 0,
                              std::string_view dtype = "DT_FLOAT",
                              int64_t bytes = 0) {
  std::string text = absl::StrCat(
      " output { slot: ", slot, " tensor_description { dtype: ", dtype,
      " allocation_description { allocated_bytes: ", bytes, " } shape {");
  for (const int64_t size : dims)
    absl::StrAppend(&text, " dim { size: ", size, " }");
  return text + " } } }";
}

inline std::string MemoryText(int64_t bytes) {
  return absl::StrCat(" memory { allocator_name: 'cpu' total_bytes: ", bytes,
                      " peak_bytes: ", bytes,
                      " allocator_bytes_in_use: ", bytes, " }");
}

template <typename Message>
Message FromText(std::string_view text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

inline std::string GraphBytes(std::string_view text) {
  return FromText<v1::GraphDef>(text).SerializeAsString();
}

inline absl::StatusOr<v1::GetOpTableResponse> TryTable(
    const AggregateBuilder& steps, std::string_view request) {
  return OpTable(FromText<v1::GetOpTableRequest>(request), steps.Build(),
                 steps);
}

inline v1::GetOpTableResponse TableOf(const AggregateBuilder& steps,
                                      std::string_view request = "") {
  return TryTable(steps, request).value();
}

inline const v1::OpRow& RowNamed(const v1::GetOpTableResponse& table,
                                 std::string_view name) {
  const auto row = std::ranges::find(table.rows(), name, &v1::OpRow::name);
  CHECK(row != table.rows().end()) << "no row " << name;
  return *row;
}

template <typename Rows>
std::vector<std::string> NamesOf(const Rows& rows) {
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (const auto& row : rows) names.push_back(row.name());
  return names;
}

// Unset if there is no such note.
inline std::optional<uint64_t> NoteCount(const Notes& notes,
                                         v1::NoteCode code) {
  const auto note = std::ranges::find(notes, code, &v1::Note::code);
  if (note == notes.end()) return std::nullopt;
  return note->count();
}

// `count` ops whose names take 4,000 bytes each.
inline std::string LongNamesText(int count) {
  std::vector<Node> nodes;
  nodes.reserve(count);
  for (int i = 0; i < count; ++i) {
    nodes.push_back(
        {.name = absl::StrCat(std::string(3995, 'n'), 10'000 + i), .type = ""});
  }
  return LaneText(nodes);
}

inline constexpr size_t kGrpcDefaultLimitBytes = size_t{4} << 20;

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_TEST_UTIL_H_
