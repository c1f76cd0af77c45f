#include "service/query/page_tokens.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

std::pair<std::string_view, std::string_view> SplitAtDot(
    std::string_view token) {
  return absl::StrSplit(token, absl::MaxSplits('.', 1));
}

}  // namespace

absl::StatusOr<std::optional<StepCursor>> StepCursor::Parse(
    std::string_view token) {
  if (token.empty()) return std::nullopt;
  const auto [time, skip] = SplitAtDot(token);
  StepCursor cursor;
  if (!absl::SimpleAtoi(time, &cursor.time_us) ||
      !absl::SimpleAtoi(skip, &cursor.skip) ||
      !Range().Contains(cursor.time_us)) {
    return absl::InvalidArgumentError(
        "page_token is not one that ListSteps gave");
  }
  return cursor;
}

std::string StepCursor::Token() const {
  return absl::StrCat(time_us, ".", skip);
}

TableCursor TableCursor::Parse(std::string_view token) {
  const auto [offset, hex] = SplitAtDot(token);
  TableCursor cursor{.offset = offset};
  if (uint64_t id = 0; absl::SimpleHexAtoi(hex, &id)) cursor.kept_id = id;
  return cursor;
}

std::string TableCursor::Token() const {
  return kept_id ? absl::StrCat(offset, ".", absl::Hex(*kept_id))
                 : std::string(offset);
}

}  // namespace stepscope
