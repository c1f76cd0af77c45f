// The page tokens that are more than an offset.
#ifndef STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_
#define STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace stepscope {

// Where a page of a sorted table starts. A plain number is only an offset.
struct TableCursor {
  // A bad token is INVALID_ARGUMENT.
  static absl::StatusOr<TableCursor> Parse(std::string_view token);
  std::string Token() const;
  friend bool operator==(const TableCursor&, const TableCursor&) = default;

  uint64_t offset = 0;
  std::optional<uint64_t> digest;   // Of the rows that earlier pages gave.
  std::optional<uint64_t> kept_id;  // In OpenTables. Only with a digest.
};

// Where a page of a listing starts: after a key or, for a plain number, at that
// offset.
struct ListingCursor {
  // A bad token is INVALID_ARGUMENT.
  static absl::StatusOr<ListingCursor> Parse(std::string_view token);
  static std::string TokenAfter(std::string_view key);

  std::optional<std::string> after;
  uint64_t offset = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_
