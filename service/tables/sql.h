// Small conveniences for the statements of this package.
#ifndef STEPSCOPE_SERVICE_TABLES_SQL_H_
#define STEPSCOPE_SERVICE_TABLES_SQL_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"

namespace stepscope {

// The first column of the last row, if there is a row.
inline absl::StatusOr<std::optional<int64_t>> QueryInt(
    Transaction& transaction, const char* sql, Transaction::Params params) {
  std::optional<int64_t> value;
  RETURN_IF_ERROR(transaction.Query(sql, params, [&](const SqlRow& row) {
    value = row.Int(0);
    return absl::OkStatus();
  }));
  return value;
}

inline absl::StatusOr<std::optional<std::string>> QueryBytes(
    Transaction& transaction, const char* sql, Transaction::Params params) {
  std::optional<std::string> value;
  RETURN_IF_ERROR(transaction.Query(sql, params, [&](const SqlRow& row) {
    value = row.Bytes(0);
    return absl::OkStatus();
  }));
  return value;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_SQL_H_
