// The page tokens that are more than an offset.
#ifndef STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_
#define STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace stepscope {

// Where a page of steps starts. Unlike an offset, it holds while steps arrive.
struct StepCursor {
  // Nothing for the first page. A bad token is INVALID_ARGUMENT.
  static absl::StatusOr<std::optional<StepCursor>> Parse(
      std::string_view token);
  std::string Token() const;
  friend bool operator==(const StepCursor&, const StepCursor&) = default;

  int64_t time_us = 0;
  uint32_t skip = 0;  // Rows of that very time which earlier pages gave.
};

// Where a page of the op table starts.
struct TableCursor {
  // An id that cannot be read is left out: the table is then made again.
  static TableCursor Parse(std::string_view token);
  std::string Token() const;
  friend bool operator==(const TableCursor&, const TableCursor&) = default;

  std::string_view offset;          // For Page::Parse.
  std::optional<uint64_t> kept_id;  // In OpenTables.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_PAGE_TOKENS_H_
