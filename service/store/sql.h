// Statements and transactions that give a value.
#ifndef STEPSCOPE_SERVICE_STORE_SQL_H_
#define STEPSCOPE_SERVICE_STORE_SQL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"

namespace stepscope {

// What `read` makes of each row. `source` is a transaction or a connection.
template <typename Read, typename T = std::invoke_result_t<Read, const SqlRow&>>
absl::StatusOr<std::vector<T>> QueryAll(auto& source, const char* sql,
                                        Transaction::Params params, Read read) {
  std::vector<T> values;
  RETURN_IF_ERROR(source.Query(sql, params, [&](const SqlRow& row) {
    values.push_back(read(row));
    return absl::OkStatus();
  }));
  return values;
}

// The same of the last row, if there is a row.
template <typename Read, typename T = std::invoke_result_t<Read, const SqlRow&>>
absl::StatusOr<std::optional<T>> QueryOne(auto& source, const char* sql,
                                          Transaction::Params params,
                                          Read read) {
  ASSIGN_OR_RETURN(std::vector<T> values, QueryAll(source, sql, params, read));
  if (values.empty()) return std::nullopt;
  return std::move(values.back());
}

inline int64_t FirstInt(const SqlRow& row) { return row.Int(0); }
inline std::string FirstBytes(const SqlRow& row) {
  return std::string(row.Bytes(0));
}

inline absl::StatusOr<std::optional<int64_t>> QueryInt(
    Transaction& transaction, const char* sql, Transaction::Params params) {
  return QueryOne(transaction, sql, params, FirstInt);
}

absl::StatusOr<int64_t> QueryIntOrZero(auto& source, const char* sql,
                                       Transaction::Params params = {}) {
  ASSIGN_OR_RETURN(const auto value, QueryOne(source, sql, params, FirstInt));
  return value.value_or(0);
}

// Gives `body(transaction, arguments...)`, an absl::StatusOr, in a transaction
// of its own. `run` is the store's Read or Write.
auto ValueOf(auto& store, auto run, auto body, const auto&... arguments) {
  decltype(body(std::declval<Transaction&>(), arguments...)) value;
  const absl::Status status = (store.*run)([&](Transaction& transaction) {
    return (value = body(transaction, arguments...)).status();
  });
  if (!status.ok()) value = status;
  return value;
}
template <typename Source>
auto ReadValue(Source& store, auto body, const auto&... arguments) {
  return ValueOf(store, &Source::Read, body, arguments...);
}
auto WriteValue(Store& store, auto body, const auto&... arguments) {
  return ValueOf(store, &Store::Write, body, arguments...);
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQL_H_
