#include "service/tables/runs.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/store/try_lock.h"
#include "service/tables/sql.h"

namespace stepscope {
namespace {

// `sql` selects id, model, name and state.
absl::StatusOr<std::vector<RunRow>> QueryRuns(Transaction& transaction,
                                              const char* sql,
                                              Transaction::Params params) {
  std::vector<RunRow> runs;
  std::vector<std::string> states;
  RETURN_IF_ERROR(transaction.Query(sql, params, [&](const SqlRow& row) {
    runs.push_back({.id = row.Int(0),
                    .model = std::string(row.Bytes(1)),
                    .name = std::string(row.Bytes(2)),
                    .incarnation = transaction.incarnation()});
    states.emplace_back(row.Bytes(3));
    return absl::OkStatus();
  }));
  // Outside the query, so that one damaged run does not fail a shared commit.
  for (size_t i = 0; i < runs.size(); ++i) {
    RunRow& run = runs[i];
    ByteReader reader(states[i]);
    for (int64_t* number :
         {&run.next_serial, &run.chunks, &run.folds, &run.reload_below_serial,
          &run.folded_below_serial, &run.unfolded_weight, &run.workers}) {
      *number = reader.Int();
    }
    run.activity = Activity::Read(reader);
    run.device = Newest::Read(reader);
    run.device_changed = reader.Uint() != 0;
    RETURN_IF_ERROR(reader.Finish("a run"));
  }
  return runs;
}

absl::StatusOr<std::optional<RunRow>> OnlyRun(
    absl::StatusOr<std::vector<RunRow>> runs) {
  RETURN_IF_ERROR(runs.status());
  if (runs->empty()) return std::nullopt;
  return std::move(runs->front());
}

absl::StatusOr<std::vector<std::string>> QueryNames(
    Transaction& transaction, const char* sql, Transaction::Params params) {
  std::vector<std::string> names;
  RETURN_IF_ERROR(transaction.Query(sql, params, [&](const SqlRow& row) {
    names.emplace_back(row.Bytes(0));
    return absl::OkStatus();
  }));
  return names;
}

}  // namespace

void Activity::Merge(const Activity& other) {
  traced_steps += other.traced_steps;
  timed_steps += other.timed_steps;
  first_time_us = std::min(first_time_us, other.first_time_us);
  last_time_us = std::max(last_time_us, other.last_time_us);
  last_push_us = std::max(last_push_us, other.last_push_us);
}

void Activity::Write(ByteWriter& writer) const {
  writer.Uint(traced_steps);
  writer.Uint(timed_steps);
  writer.Int(first_time_us);
  writer.Int(last_time_us);
  writer.Int(last_push_us);
}

Activity Activity::Read(ByteReader& reader) {
  return {reader.Uint(), reader.Uint(), reader.Int(), reader.Int(),
          reader.Int()};
}

void Newest::Write(ByteWriter& writer) const {
  writer.Text(value);
  writer.Int(time_us);
}

Newest Newest::Read(ByteReader& reader) {
  return {std::string(reader.Text()), reader.Int()};
}

int64_t RunLock(std::string_view model, std::string_view run) {
  return static_cast<int64_t>(HashMix(HashBytes(model), HashBytes(run)));
}

absl::StatusOr<bool> TryLockRunRow(Transaction& transaction, int64_t id) {
  return TryLockRow(transaction, "SELECT id FROM runs WHERE id = $1", {id});
}

absl::StatusOr<bool> TryLockRunCounter(Transaction& transaction) {
  return TryLockRow(transaction, "SELECT next_run_id FROM globals", {});
}

absl::StatusOr<std::optional<RunRow>> FindRun(Transaction& transaction,
                                              std::string_view model,
                                              std::string_view name) {
  return OnlyRun(QueryRuns(
      transaction,
      "SELECT id, model, name, state FROM runs WHERE model = $1 AND name = $2",
      {model, name}));
}

absl::StatusOr<std::optional<RunRow>> FindRun(Transaction& transaction,
                                              int64_t id) {
  return OnlyRun(
      QueryRuns(transaction,
                "SELECT id, model, name, state FROM runs WHERE id = $1", {id}));
}

absl::StatusOr<std::vector<RunRow>> ListRuns(Transaction& transaction,
                                             std::string_view model) {
  return QueryRuns(
      transaction,
      "SELECT id, model, name, state FROM runs WHERE model = $1 ORDER BY name",
      {model});
}

absl::StatusOr<std::vector<RunRow>> ListAllRuns(Transaction& transaction) {
  return QueryRuns(
      transaction,
      "SELECT id, model, name, state FROM runs ORDER BY model, name", {});
}

absl::StatusOr<std::optional<int64_t>> FindRunId(Transaction& transaction,
                                                 std::string_view model,
                                                 std::string_view name) {
  return QueryInt(transaction,
                  "SELECT id FROM runs WHERE model = $1 AND name = $2",
                  {model, name});
}

absl::StatusOr<std::vector<std::string>> ListRunNames(Transaction& transaction,
                                                      std::string_view model) {
  return QueryNames(transaction,
                    "SELECT name FROM runs WHERE model = $1 ORDER BY name",
                    {model});
}

absl::StatusOr<std::vector<int64_t>> ListRunIds(Transaction& transaction) {
  std::vector<int64_t> ids;
  RETURN_IF_ERROR(
      transaction.Query("SELECT id FROM runs", {}, [&](const SqlRow& row) {
        ids.push_back(row.Int(0));
        return absl::OkStatus();
      }));
  return ids;
}

absl::StatusOr<std::vector<std::string>> ListModelNames(
    Transaction& transaction) {
  return QueryNames(transaction, "SELECT DISTINCT model FROM runs", {});
}

absl::StatusOr<std::optional<int64_t>> AllocateRunId(Transaction& transaction,
                                                     std::string_view model,
                                                     int64_t max_models) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> id,
                   QueryInt(transaction,
                            "UPDATE globals SET next_run_id = next_run_id + 1 "
                            "RETURNING next_run_id - 1",
                            {}));
  if (!id)
    return absl::DataLossError("the store is damaged: it has no run counter");
  ASSIGN_OR_RETURN(
      const std::optional<int64_t> sibling,
      QueryInt(transaction, "SELECT id FROM runs WHERE model = $1 LIMIT 1",
               {model}));
  if (sibling) return id;
  ASSIGN_OR_RETURN(
      const std::optional<int64_t> models,
      QueryInt(transaction, "SELECT COUNT(DISTINCT model) FROM runs", {}));
  return models < max_models ? id : std::nullopt;
}

void PutRun(Transaction& transaction, const RunRow& run) {
  ByteWriter writer;
  for (const int64_t number :
       {run.next_serial, run.chunks, run.folds, run.reload_below_serial,
        run.folded_below_serial, run.unfolded_weight, run.workers}) {
    writer.Int(number);
  }
  run.activity.Write(writer);
  run.device.Write(writer);
  writer.Uint(run.device_changed ? 1 : 0);
  transaction.Execute(
      "INSERT INTO runs VALUES ($1, $2, $3, 0, $4) "
      "ON CONFLICT (id) DO UPDATE SET state = excluded.state",
      {run.id, run.model, run.name, writer.Finish()});
}

void DeleteRun(Transaction& transaction, int64_t id) {
  transaction.Execute("DELETE FROM runs WHERE id = $1", {id});
  transaction.Execute("DELETE FROM backlogs WHERE run_id = $1", {id});
  transaction.Execute("INSERT INTO deleted_runs VALUES ($1)", {id});
}

absl::StatusOr<bool> ClaimRun(Transaction& transaction, int64_t id,
                              int64_t now_us, int64_t until_us) {
  ASSIGN_OR_RETURN(
      const std::optional<int64_t> claimed,
      QueryInt(transaction,
               "UPDATE runs SET claimed_until_us = $3 "
               "WHERE id = $1 AND (claimed_until_us <= $2 OR "
               "claimed_until_us > $4) RETURNING id",
               // A claim that lasts far longer was made under a wrong clock.
               {id, now_us, until_us, until_us + 4 * (until_us - now_us)}));
  return claimed.has_value();
}

void ReleaseRun(Transaction& transaction, int64_t id) {
  transaction.Execute("UPDATE runs SET claimed_until_us = 0 WHERE id = $1",
                      {id});
}

}  // namespace stepscope
