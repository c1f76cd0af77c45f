#include "service/query/page_tokens.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace stepscope {
namespace {

constexpr std::string_view kAfter = "after.";

absl::Status BadToken() {
  return absl::InvalidArgumentError(
      "page_token is not the next_page_token of an earlier reply");
}

std::pair<std::string_view, std::string_view> SplitAtDot(
    std::string_view token) {
  return absl::StrSplit(token, absl::MaxSplits('.', 1));
}

}  // namespace

absl::StatusOr<TableCursor> TableCursor::Parse(std::string_view token) {
  TableCursor cursor;
  if (token.empty()) return cursor;
  const auto [offset, rest] = SplitAtDot(token);
  const auto [digest, id] = SplitAtDot(rest);
  if (!absl::SimpleAtoi(offset, &cursor.offset) ||
      (!rest.empty() &&
       !absl::SimpleHexAtoi(digest, &cursor.digest.emplace())) ||
      (!id.empty() && !absl::SimpleHexAtoi(id, &cursor.kept_id.emplace())))
    return BadToken();
  return cursor;
}

std::string TableCursor::Token() const {
  std::string token = absl::StrCat(offset);
  if (digest) absl::StrAppend(&token, ".", absl::Hex(*digest));
  if (kept_id) absl::StrAppend(&token, ".", absl::Hex(*kept_id));
  return token;
}

absl::StatusOr<ListingCursor> ListingCursor::Parse(std::string_view token) {
  ListingCursor cursor;
  const bool valid =
      absl::ConsumePrefix(&token, kAfter)
          ? absl::WebSafeBase64Unescape(token, &cursor.after.emplace())
          : token.empty() || absl::SimpleAtoi(token, &cursor.offset);
  if (!valid) return BadToken();
  return cursor;
}

std::string ListingCursor::TokenAfter(std::string_view key) {
  return absl::StrCat(kAfter, absl::WebSafeBase64Escape(key));
}

}  // namespace stepscope
