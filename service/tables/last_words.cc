#include "service/tables/last_words.h"

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"

namespace stepscope {

void PutLastWords(Transaction& transaction, const LastWordsOwner& owner,
                  LastWords kind, int64_t time_us, std::string_view message) {
  ByteWriter writer;
  writer.Text(message);
  transaction.Execute(
      "INSERT INTO last_words VALUES ($1, $2, $3, $4, $5, $6) "
      "ON CONFLICT (run_id, start_us, worker_id, kind) DO UPDATE "
      "SET time_us = excluded.time_us, data = excluded.data",
      {owner.run_id, owner.start_us, owner.worker_id,
       static_cast<int64_t>(kind), time_us, writer.Finish()});
}

void DeleteLastWords(Transaction& transaction, const LastWordsOwner& owner,
                     LastWords kind) {
  transaction.Execute(
      "DELETE FROM last_words WHERE run_id = $1 AND start_us = $2 AND "
      "worker_id = $3 AND kind = $4",
      {owner.run_id, owner.start_us, owner.worker_id,
       static_cast<int64_t>(kind)});
}

absl::Status ForEachLastWords(
    Transaction& transaction, int64_t run_id, int64_t first_us, int64_t last_us,
    absl::FunctionRef<absl::Status(const LastWordsOwner&, LastWords,
                                   std::string_view)>
        visit) {
  return transaction.Query(
      "SELECT start_us, worker_id, kind, data FROM last_words "
      "WHERE run_id = $1 AND start_us BETWEEN $2 AND $3",
      {run_id, first_us, last_us}, [&](const SqlRow& row) {
        ByteReader reader(row.Bytes(3));
        const std::string_view message = reader.Text();
        RETURN_IF_ERROR(reader.Finish("a worker's stacks"));
        return visit({run_id, row.Int(0), row.Int(1)},
                     static_cast<LastWords>(row.Int(2)), message);
      });
}

}  // namespace stepscope
