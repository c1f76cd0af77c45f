#include "service/tables/notices.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

Notice NoticeOf(const SqlRow& row) {
  return {row.Int(0), std::string(row.Bytes(1)), row.Int(2),
          std::string(row.Bytes(3))};
}

}  // namespace

absl::StatusOr<std::vector<Notice>> ListNotices(Transaction& transaction,
                                                int64_t run_id) {
  return QueryAll(
      transaction,
      "SELECT run_id, event, time_us, data FROM notices WHERE run_id = $1",
      {run_id}, NoticeOf);
}

void AddNotice(Transaction& transaction, const Notice& notice) {
  transaction.Execute(
      "INSERT INTO notices SELECT id, $2, $3, $3, $4 FROM runs WHERE id = $1 "
      "ON CONFLICT (run_id, event) DO NOTHING",
      {notice.run_id, notice.event, notice.time_us, notice.body});
}

absl::StatusOr<std::optional<Notice>> FindDueNotice(Transaction& transaction,
                                                    int64_t now_us) {
  return QueryOne(transaction,
                  "SELECT run_id, event, time_us, data FROM notices "
                  "WHERE due_us <= $1 ORDER BY due_us LIMIT 1",
                  {now_us}, NoticeOf);
}

absl::StatusOr<bool> ClaimNotice(Transaction& transaction, const Notice& notice,
                                 int64_t now_us, int64_t until_us) {
  ASSIGN_OR_RETURN(
      const std::optional<int64_t> claimed,
      QueryInt(
          transaction,
          "UPDATE notices SET due_us = $4 WHERE run_id = $1 AND event = $2 "
          "AND due_us <= $3 RETURNING run_id",
          {notice.run_id, notice.event, now_us, until_us}));
  return claimed.has_value();
}

void PostponeNotice(Transaction& transaction, const Notice& notice,
                    int64_t until_us) {
  transaction.Execute(
      "UPDATE notices SET due_us = $3 WHERE run_id = $1 AND event = $2",
      {notice.run_id, notice.event, until_us});
}

void CloseNotice(Transaction& transaction, const Notice& notice) {
  transaction.Execute(
      "UPDATE notices SET due_us = $3, data = $4 WHERE run_id = $1 AND event = "
      "$2",
      {notice.run_id, notice.event, INT64_MAX, ""});
}

}  // namespace stepscope
