// A row's block, in the notation of docs/storage.md, is
//
//   duration:u busy:u×4 unknown:u collectives:text
#include "service/tables/collectives.h"

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

constexpr int64_t kNoNumber = INT64_MIN;
constexpr int64_t kNewestSteps = 64;
constexpr int64_t kSampledSteps = 192;

CollectivesKey KeyOf(const SqlRow& row) {
  CollectivesKey key{row.Int(0), row.Int(1), row.Int(2), row.Int(3)};
  if (key.number == kNoNumber) key.number.reset();
  return key;
}

// Keeps the lowest draws, which all workers agree in.
void Thin(Transaction& transaction, int64_t run_id, int64_t worker_id) {
  transaction.Execute(
      "DELETE FROM collectives WHERE run_id = $1 AND worker_id = $2 AND serial "
      "IN (SELECT serial FROM (SELECT serial, draw FROM collectives WHERE "
      "run_id = $1 AND worker_id = $2 ORDER BY serial DESC LIMIT 1000000 "
      "OFFSET $3) AS older ORDER BY draw, serial LIMIT 1000000 OFFSET $4)",
      {run_id, worker_id, kNewestSteps, kSampledSteps});
}

}  // namespace

void AddCollectives(Transaction& transaction, int64_t run_id, int64_t worker_id,
                    uint64_t ordinal, int64_t serial, const StepKey& key,
                    const StepRecord& step) {
  ByteWriter writer;
  writer.Uint(step.figures.duration_ps);
  for (const int64_t busy_ps : step.figures.busy_ps) writer.Uint(busy_ps);
  writer.Uint(step.figures.unknown_ps);
  writer.Text(step.layout.collectives);
  const auto draw = static_cast<int64_t>(
      HashMix(HashMix(0, key.number.value_or(ordinal)), 0) >> 1);
  transaction.Execute(
      "INSERT INTO collectives VALUES ($1, $2, $3, $4, $5, $6, $7)",
      {run_id, worker_id, serial, key.number.value_or(kNoNumber), key.time_us,
       draw, writer.Finish()});
  if (ordinal > kUnthinnedSteps && ordinal % kNewestSteps == 0)
    Thin(transaction, run_id, worker_id);
}

absl::StatusOr<std::vector<CollectivesKey>> ListCollectiveSteps(
    Transaction& transaction, int64_t run_id, int64_t worker_id, Range range) {
  return QueryAll(
      transaction,
      "SELECT worker_id, serial, number, time_us FROM collectives WHERE "
      "run_id = $1 AND worker_id = $2 AND time_us + 0 >= $3 AND time_us + 0 < "
      "$4",
      {run_id, worker_id, range.start_us, range.end_us}, KeyOf);
}

absl::StatusOr<std::vector<CollectivesRow>> ReadCollectivesOfStep(
    Transaction& transaction, int64_t run_id, std::optional<int64_t> number,
    Range range, int64_t limit) {
  std::vector<CollectivesRow> rows;
  RETURN_IF_ERROR(transaction.Query(
      "SELECT worker_id, serial, number, time_us, data FROM collectives WHERE "
      "run_id = $1 AND number = $2 AND time_us >= $3 AND time_us < $4 "
      "ORDER BY time_us DESC LIMIT $5",
      {run_id, number.value_or(kNoNumber), range.start_us, range.end_us, limit},
      [&](const SqlRow& row) {
        CollectivesRow& own = rows.emplace_back(KeyOf(row));
        ByteReader reader(row.Bytes(4));
        const auto time_ps = [&] {
          return static_cast<int64_t>(reader.Uint() & INT64_MAX);
        };
        own.figures.duration_ps = time_ps();
        for (int64_t& busy_ps : own.figures.busy_ps) busy_ps = time_ps();
        own.figures.unknown_ps = time_ps();
        const std::string_view block = reader.Text();
        RETURN_IF_ERROR(reader.Finish("a step's collectives"));
        ASSIGN_OR_RETURN(own.collectives, StepCollectives::Unpack(block));
        return absl::OkStatus();
      }));
  return rows;
}

}  // namespace stepscope
