// Small traces in Chrome's format, and ways to look into their tables.
#ifndef STEPSCOPE_CORE_IMPORT_JSON_TEST_UTIL_H_
#define STEPSCOPE_CORE_IMPORT_JSON_TEST_UTIL_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/test_util.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"

namespace stepscope {

// `args` are an object's members, without its braces.
inline std::string SpanText(std::string_view category, std::string_view name,
                            int64_t start_us, int64_t duration_us,
                            std::string_view args = "", int tid = 1,
                            int pid = 1) {
  return absl::StrCat(R"({"ph": "X", "cat": ")", category, R"(", "name": ")",
                      name, R"(", "pid": )", pid, R"(, "tid": )", tid,
                      R"(, "ts": )", start_us, R"(, "dur": )", duration_us,
                      R"(, "args": {)", args, "}}");
}

// `header` is more members, each with a comma after it.
inline std::string TraceText(const std::vector<std::string>& events,
                             std::string_view header = "") {
  return absl::StrCat("{", header, R"("traceEvents": [)",
                      absl::StrJoin(events, ",\n"), "]}");
}

using Rows = std::map<std::string, v1::OpRow>;
using Times = std::map<std::string, double>;

// By name, without IDLE.
inline Rows RowsOf(const AggregateBuilder& steps, v1::Side side) {
  Rows rows;
  const v1::GetOpTableResponse table = TableOf(steps, "exclude_idle: true");
  for (const v1::OpRow& row : table.rows()) {
    if (row.side() == side) CHECK(rows.emplace(row.name(), row).second);
  }
  return rows;
}

inline Times SelfTimes(const AggregateBuilder& steps, v1::Side side) {
  Times times;
  for (const auto& [name, row] : RowsOf(steps, side))
    times[name] = row.self_time_us();
  return times;
}

inline uint64_t Noted(const AggregateBuilder& steps, v1::NoteCode code) {
  return NoteCount(TableOf(steps).notes(), code).value_or(0);
}

// By another parser than the one under test.
inline google::protobuf::Value ParseJson(std::string_view text) {
  google::protobuf::Value value;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(text, &value));
  return value;
}

inline const google::protobuf::Value& At(const google::protobuf::Value& object,
                                         const std::string& key) {
  return object.struct_value().fields().at(key);
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_JSON_TEST_UTIL_H_
