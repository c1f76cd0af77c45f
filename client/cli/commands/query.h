// What the commands that ask questions share: selection, paging and output.
#ifndef STEPSCOPE_CLIENT_CLI_COMMANDS_QUERY_H_
#define STEPSCOPE_CLIENT_CLI_COMMANDS_QUERY_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cli/connection.h"
#include "client/cli/render/page.h"
#include "client/cli/terminal.h"
#include "core/base/status_macros.h"
#include "core/views/joined_pages.h"
#include "stepscope/v1/common.pb.h"
#include "stepscope/v1/heartbeat.pb.h"

namespace stepscope::cli {

enum class Format : uint8_t { kTable, kJson, kCsv, kText, kMarkdown };

inline constexpr int32_t kEveryRow = 0;
// About what fits on a screen.
inline constexpr int32_t kDefaultRows = 20;

struct Query {
  // Programs get every row unless they ask for fewer.
  int32_t LimitOr(int32_t table_default) const {
    return limit.value_or(is_for_people() ? table_default : kEveryRow);
  }
  bool is_for_people() const {
    return format == Format::kTable || format == Format::kMarkdown;
  }

  Connection& server;
  v1::Selector selector;
  Format format = Format::kTable;
  std::optional<int32_t> limit;
  size_t width = kUnlimitedWidth;
  absl::Time now;
};

using Notes = google::protobuf::RepeatedPtrField<v1::Note>;

template <typename Reply, typename Request>
absl::StatusOr<Reply> Ask(const Query& query, std::string_view method,
                          const Request& unselected) {
  Request request;
  request.CopyFrom(unselected);
  if constexpr (requires { request.selector(); }) {
    *request.mutable_selector() = query.selector;
  }
  Reply reply;
  RETURN_IF_ERROR(
      query.server.Call("QueryService/" + std::string(method), request, reply));
  return reply;
}

// One try of AskForRows.
template <typename Reply, typename Rows, typename Request>
absl::StatusOr<Reply> JoinPages(const Query& query, std::string_view method,
                                Request request, Rows* (Reply::*rows_of)(),
                                int32_t limit) {
  Rows rows;
  while (true) {
    if (limit != kEveryRow) request.set_page_size(limit - rows.size());
    ASSIGN_OR_RETURN(Reply page, Ask<Reply>(query, method, request));
    Rows& page_rows = *(page.*rows_of)();
    const bool last = page.next_page_token().empty() || page_rows.empty();
    for (auto& row : page_rows) *rows.Add() = std::move(row);
    if (last || (limit != kEveryRow && rows.size() >= limit)) {
      page_rows = std::move(rows);
      if constexpr (requires { page.notes(); }) {
        // A table has its own way to say that rows are hidden.
        const bool completed = last && !request.page_token().empty();
        if (completed || (!last && query.is_for_people())) {
          EraseCutNotes(*page.mutable_notes());
        }
      }
      return page;
    }
    request.set_page_token(page.next_page_token());
  }
}

// Follows pages until there are `limit` rows, and merges them into one reply.
// `rows_of` is the mutable accessor of the reply's rows.
template <typename Reply, typename Rows, typename Request>
absl::StatusOr<Reply> AskForRows(const Query& query, std::string_view method,
                                 const Request& request,
                                 Rows* (Reply::*rows_of)(), int32_t limit) {
  return ReadPagesOfOneTable(
      [&] { return JoinPages(query, method, request, rows_of, limit); });
}

// Those that a suggested command needs to reach `server`, each after a space.
std::string ConnectionFlags(const ServerOptions& server);

// Gives `reply` in the query's format. `draw` makes the table or markdown.
// Notes that figures are of another range come before it, and the others
// after. `csv` makes the CSV, and the notes become remarks.
absl::StatusOr<Output> Present(const Query& query,
                               const google::protobuf::Message& reply,
                               const Notes& notes,
                               absl::FunctionRef<void(Page&)> draw,
                               absl::FunctionRef<std::string()> csv);

absl::StatusOr<Output> PresentJson(const google::protobuf::Message& reply);

// For a reply that the server has laid out: `text` as it is, notes as remarks.
Output PresentText(std::string_view text, const Notes& notes);

// Writes `bytes` to `path`, or to standard output if that is empty.
absl::StatusOr<Output> PresentFile(std::string bytes, const Notes& notes,
                                   const std::string& path);

// Such as `20 traced steps`, or `900 timed steps and 4 traced`.
std::string CountSteps(uint64_t traced_steps, uint64_t timed_steps = 0);

// Such as `resnet, run a: 20 traced steps`, where `steps` is the count in
// words.
std::string Title(const Query& query, std::string_view steps,
                  const v1::TimeRange& range);

// Says how many of `total` rows are not shown, if any.
void AddHiddenCount(uint64_t shown, uint64_t total, Page& page);

// The cell of a figure that may be unset.
template <typename Value, typename Formatter>
std::string CellIf(bool known, const Value& value, Formatter format) {
  return known ? format(value) : std::string();
}

absl::Time ToTime(const google::protobuf::Timestamp& timestamp);
void SetTimestamp(absl::Time time, google::protobuf::Timestamp& timestamp);
std::string FormatTimestamp(const google::protobuf::Timestamp& timestamp);
std::string FormatSide(v1::Side side);
// Empty for no state.
std::string FormatState(v1::RunState state);
// FormatBytes, for the fields that are integers.
std::string FormatByteCount(uint64_t bytes);
// A bar in proportion to `count`, at its longest for `most`.
std::string FormatBar(uint64_t count, uint64_t most);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_COMMANDS_QUERY_H_
