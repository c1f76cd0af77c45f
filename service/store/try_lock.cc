#include "service/store/try_lock.h"

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

bool IsPostgres(const Transaction& transaction) {
  return transaction.incarnation() != 0;
}

}  // namespace

absl::StatusOr<absl::flat_hash_set<int64_t>> TryLocks(
    Transaction& transaction, std::span<const int64_t> keys) {
  absl::flat_hash_set<int64_t> held;
  if (!IsPostgres(transaction)) return held;
  const std::string list = absl::StrCat("{", absl::StrJoin(keys, ","), "}");
  RETURN_IF_ERROR(transaction.Query(
      "SELECT wanted FROM unnest(encode($1, 'escape')::BIGINT[]) AS wanted "
      "WHERE NOT pg_try_advisory_xact_lock(wanted)",
      {list}, [&](const SqlRow& row) {
        held.insert(row.Int(0));
        return absl::OkStatus();
      }));
  return held;
}

absl::StatusOr<bool> TryLockRow(Transaction& transaction, const char* select,
                                Transaction::Params params) {
  if (!IsPostgres(transaction)) return true;
  const std::string sql =
      absl::StrCat(select, " FOR NO KEY UPDATE SKIP LOCKED");
  ASSIGN_OR_RETURN(const auto row, QueryInt(transaction, sql.c_str(), params));
  return row.has_value();
}

}  // namespace stepscope
