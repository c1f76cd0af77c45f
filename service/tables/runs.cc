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
#include "absl/strings/str_cat.h"
#include "core/base/bytes.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/store/try_lock.h"
#include "service/tables/rows.h"

namespace stepscope {
namespace {

void PutCapture(const Capture& capture, rows::Capture& row) {
  row.set_id(capture.id);
  row.set_steps(capture.steps);
  row.set_stack(capture.stack);
  row.set_requested_us(capture.requested_us);
  if (capture.first_index) row.set_first_index(*capture.first_index);
  row.mutable_numbers()->Add(capture.numbers.begin(), capture.numbers.end());
}

absl::Status DecodeState(std::string_view block, RunRow& run) {
  rows::Run state;
  RETURN_IF_ERROR(ParseBlock(block, "a run", state));
  run.next_serial = state.next_serial();
  run.chunks = state.chunks();
  run.folds = state.folds();
  run.reload_below_serial = state.reload_below_serial();
  run.folded_below_serial = state.folded_below_serial();
  run.unfolded_weight = state.unfolded_weight();
  run.workers = state.workers();
  run.activity = FromRow(state.activity());
  run.device = FromRow(state.device());
  run.device_changed = state.device_changed();
  run.heard_us = state.heard_us();
  if (state.has_plan()) run.plan = FromRow(state.plan());
  if (state.has_false_start()) run.false_start = FromRow(state.false_start());
  const rows::Capture& capture = state.capture();
  run.capture = {
      .id = capture.id(),
      .steps = capture.steps(),
      .stack = capture.stack(),
      .requested_us = capture.requested_us(),
      .numbers = {capture.numbers().begin(), capture.numbers().end()}};
  if (capture.has_first_index())
    run.capture.first_index = capture.first_index();
  return absl::OkStatus();
}

absl::StatusOr<std::vector<RunRow>> QueryRuns(
    Transaction& transaction, std::string_view clauses,
    Transaction::Params params, IfDamaged if_damaged = IfDamaged::kFail) {
  const std::string sql =
      absl::StrCat("SELECT id, model, name, state FROM runs ", clauses);
  // Not the query's error, so that one damaged run does not fail a shared
  // commit.
  absl::Status decoded;
  auto runs =
      QueryAll(transaction, sql.c_str(), params, [&](const SqlRow& row) {
        RunRow run{.id = row.Int(0),
                   .model = std::string(row.Bytes(1)),
                   .name = std::string(row.Bytes(2)),
                   .incarnation = transaction.incarnation()};
        decoded.Update(DecodeState(row.Bytes(3), run));
        return run;
      });
  if (runs.ok() && if_damaged == IfDamaged::kFail) RETURN_IF_ERROR(decoded);
  return runs;
}

absl::StatusOr<std::optional<RunRow>> OnlyRun(
    absl::StatusOr<std::vector<RunRow>> runs) {
  RETURN_IF_ERROR(runs.status());
  if (runs->empty()) return std::nullopt;
  return std::move(runs->front());
}

}  // namespace

void Activity::Merge(const Activity& other) {
  traced_steps += other.traced_steps;
  timed_steps += other.timed_steps;
  first_time_us = std::min(first_time_us, other.first_time_us);
  last_time_us = std::max(last_time_us, other.last_time_us);
  last_push_us = std::max(last_push_us, other.last_push_us);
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
                                              std::string_view name,
                                              IfDamaged if_damaged) {
  return OnlyRun(QueryRuns(transaction, "WHERE model = $1 AND name = $2",
                           {model, name}, if_damaged));
}

absl::StatusOr<std::optional<RunRow>> FindRun(Transaction& transaction,
                                              int64_t id,
                                              IfDamaged if_damaged) {
  return OnlyRun(QueryRuns(transaction, "WHERE id = $1", {id}, if_damaged));
}

absl::StatusOr<std::vector<RunRow>> ListRuns(Transaction& transaction,
                                             std::string_view model) {
  return QueryRuns(transaction, "WHERE model = $1 ORDER BY name", {model});
}

absl::StatusOr<std::vector<RunRow>> ListAllRuns(Transaction& transaction) {
  return QueryRuns(transaction, "ORDER BY model, name", {});
}

absl::StatusOr<std::vector<std::string>> ListRunNames(Transaction& transaction,
                                                      std::string_view model) {
  return QueryAll(transaction,
                  "SELECT name FROM runs WHERE model = $1 ORDER BY name",
                  {model}, FirstBytes);
}

absl::StatusOr<std::vector<int64_t>> ListRunIds(Transaction& transaction) {
  return QueryAll(transaction, "SELECT id FROM runs", {}, FirstInt);
}

absl::StatusOr<std::vector<std::string>> ListModelNames(
    Transaction& transaction) {
  return QueryAll(transaction, "SELECT DISTINCT model FROM runs", {},
                  FirstBytes);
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
  rows::Run state;
  state.set_next_serial(run.next_serial);
  state.set_chunks(run.chunks);
  state.set_folds(run.folds);
  state.set_reload_below_serial(run.reload_below_serial);
  state.set_folded_below_serial(run.folded_below_serial);
  state.set_unfolded_weight(run.unfolded_weight);
  state.set_workers(run.workers);
  ToRow(run.activity, *state.mutable_activity());
  ToRow(run.device, *state.mutable_device());
  state.set_device_changed(run.device_changed);
  state.set_heard_us(run.heard_us);
  if (run.plan.has_value()) ToRow(run.plan, *state.mutable_plan());
  if (run.has_false_start())
    ToRow(run.false_start, *state.mutable_false_start());
  if (run.capture.id != 0) PutCapture(run.capture, *state.mutable_capture());
  transaction.Execute(
      "INSERT INTO runs VALUES ($1, $2, $3, 0, $4) "
      "ON CONFLICT (id) DO UPDATE SET state = excluded.state",
      {run.id, run.model, run.name, BlockOf(state)});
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
