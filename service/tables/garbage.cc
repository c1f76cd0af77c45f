#include "service/tables/garbage.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/random/random.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/kept_steps.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

constexpr int64_t kStreamIdleUs = 14 * kUsPerDay;

// Runs deletions that return their rows, up to the first that finds any.
class Purge {
 public:
  explicit Purge(Transaction& transaction) : transaction_(transaction) {}

  void Try(const char* sql, Transaction::Params params) {
    if (!found_.ok() || *found_) return;
    const auto row = QueryInt(transaction_, sql, params);
    found_ = row.ok() ? absl::StatusOr<bool>(row->has_value()) : row.status();
  }
  const absl::StatusOr<bool>& found() const { return found_; }

 private:
  Transaction& transaction_;
  absl::StatusOr<bool> found_ = false;
};

// Neither database has DELETE with a LIMIT.
#define DELETE_SOME(table, key, condition, limit)                        \
  "DELETE FROM " table " WHERE (" key ") IN (SELECT " key " FROM " table \
  " WHERE " condition " LIMIT " #limit ") RETURNING 1"
#define DELETE_CALCULATORS(condition)                                         \
  DELETE_SOME("calculators", "run_id, worker_id, level, start_us", condition, \
              64)
#define DELETE_SUMMARIES(condition) \
  DELETE_SOME("summaries", "run_id, level, start_us, worker_id", condition, 256)
#define DELETE_STEP_BLOCKS(condition)                                \
  DELETE_SOME("step_blocks", "run_id, minute_us, worker_id, serial", \
              condition, 256)
#define DELETE_KEPT_TRACES(condition) \
  DELETE_SOME("kept_traces", "run_id, worker_id, day_us", condition, 64)
#define DELETE_KEPT_STEPS(condition) \
  DELETE_SOME("kept_steps", "run_id, worker_id, serial", condition, 16)
#define DELETE_COLLECTIVES(condition) \
  DELETE_SOME("collectives", "run_id, worker_id, serial", condition, 256)
#define DELETE_LAST_WORDS(condition) \
  DELETE_SOME("last_words", "run_id, start_us, worker_id, kind", condition, 256)

constexpr std::array kDeletionsOfARun = {
    DELETE_SOME("records", "run_id, worker_id, serial", "run_id = $1", 128),
    DELETE_CALCULATORS("run_id = $1"),
    DELETE_SUMMARIES("run_id = $1"),
    DELETE_STEP_BLOCKS("run_id = $1"),
    DELETE_KEPT_TRACES("run_id = $1"),
    DELETE_KEPT_STEPS("run_id = $1"),
    "DELETE FROM kept_step_lists WHERE run_id = $1 RETURNING 1",
    DELETE_COLLECTIVES("run_id = $1"),
    DELETE_LAST_WORDS("run_id = $1"),
    DELETE_SOME("notices", "run_id, event", "run_id = $1", 256),
    DELETE_SOME("cost_graphs", "run_id, worker_id", "run_id = $1", 64),
    DELETE_SOME("chunks", "run_id, number", "run_id = $1", 64),
    DELETE_SOME("workers", "run_id, name", "run_id = $1", 256),
};

}  // namespace

absl::StatusOr<std::vector<int64_t>> ListDeletedRuns(Transaction& transaction) {
  return QueryAll(transaction, "SELECT id FROM deleted_runs", {}, FirstInt);
}

absl::StatusOr<bool> PurgeDeletedRun(Transaction& transaction, int64_t run_id,
                                     size_t turn) {
  Purge purge(transaction);
  for (size_t i = 0; i < kDeletionsOfARun.size(); ++i)
    purge.Try(kDeletionsOfARun[(turn + i) % kDeletionsOfARun.size()], {run_id});
  purge.Try("DELETE FROM deleted_runs WHERE id = $1 RETURNING 1", {run_id});
  return purge.found();
}

absl::StatusOr<bool> PurgeAgedWindows(Transaction& transaction) {
  ASSIGN_OR_RETURN(const Calendar calendar, GetCalendar(transaction));
  Purge purge(transaction);
  for (const Level level : {Level::kMinute, Level::kHour, Level::kDay}) {
    purge.Try(
        DELETE_CALCULATORS("level = $1 AND start_us < $2"),
        {static_cast<int64_t>(level), calendar.KeptFromUs(level, Owner::kRun)});
  }
  purge.Try(
      DELETE_CALCULATORS("level = $1 AND start_us < $2 AND worker_id <> $3"),
      {static_cast<int64_t>(Level::kHour),
       calendar.KeptFromUs(Level::kHour, Owner::kWorker), kWholeRun});
  return purge.found();
}

absl::StatusOr<bool> PurgeIdleStreams(Transaction& transaction) {
  ASSIGN_OR_RETURN(const Calendar calendar, GetCalendar(transaction));
  Purge purge(transaction);
  // The condition stands outside too: a stream may wake while this waits for
  // it.
  purge.Try(
      "DELETE FROM streams WHERE used_us < $1 AND (model, run, worker, id) IN "
      "(SELECT model, run, worker, id FROM streams WHERE used_us < $1 LIMIT "
      "256) RETURNING 1",
      {calendar.aged_us - kStreamIdleUs});
  purge.Try("DELETE FROM batches WHERE used_us < $1 RETURNING 1",
            {calendar.aged_us - kStreamIdleUs});
  return purge.found();
}

absl::StatusOr<bool> PurgeAgedOfRun(Transaction& transaction, int64_t run_id,
                                    absl::Duration kept_steps_age) {
  ASSIGN_OR_RETURN(const Calendar calendar, GetCalendar(transaction));
  Purge purge(transaction);
  for (const Level level : {Level::kMinute, Level::kHour, Level::kDay}) {
    purge.Try(DELETE_SUMMARIES("run_id = $1 AND level = $2 AND start_us < $3"),
              {run_id, static_cast<int64_t>(level),
               calendar.KeptFromUs(level, Owner::kRun)});
  }
  purge.Try(DELETE_STEP_BLOCKS("run_id = $1 AND minute_us < $2"),
            {run_id, calendar.StepsKeptFromUs()});
  purge.Try(DELETE_KEPT_TRACES("run_id = $1 AND day_us < $2"),
            {run_id, calendar.StepsKeptFromUs()});
  purge.Try(DELETE_KEPT_STEPS("run_id = $1 AND time_us < $2"),
            {run_id, KeptStepsFromUs(calendar, kept_steps_age)});
  if (calendar.expired_us > 0) {
    purge.Try(DELETE_COLLECTIVES("run_id = $1 AND time_us < $2"),
              {run_id, calendar.expired_us});
    purge.Try(DELETE_LAST_WORDS("run_id = $1 AND time_us < $2"),
              {run_id, calendar.expired_us});
  }
  purge.Try(
      DELETE_CALCULATORS("run_id = $1 AND start_us < CASE "
                         "WHEN level = $2 THEN $3 "
                         "WHEN level = $4 AND worker_id = $5 THEN $6 "
                         "WHEN level = $4 THEN $7 WHEN level = $8 THEN $9 END"),
      {run_id, static_cast<int64_t>(Level::kMinute),
       calendar.KeptFromUs(Level::kMinute, Owner::kRun),
       static_cast<int64_t>(Level::kHour), kWholeRun,
       calendar.KeptFromUs(Level::kHour, Owner::kRun),
       calendar.KeptFromUs(Level::kHour, Owner::kWorker),
       static_cast<int64_t>(Level::kDay),
       calendar.KeptFromUs(Level::kDay, Owner::kRun)});
  return purge.found();
}

absl::Status Probe(Transaction& transaction) {
  transaction.Execute("UPDATE globals SET probes = probes + 1", {});
  return absl::OkStatus();
}

absl::Status ProbeForRoom(Transaction& transaction) {
  RETURN_IF_ERROR(Probe(transaction));
  // Random, since PostgreSQL compresses. No run has the id 0.
  std::string filler(256 << 10, '\0');
  absl::InsecureBitGen random;
  for (char& byte : filler) byte = static_cast<char>(random());
  transaction.Execute("INSERT INTO records VALUES (0, 0, 0, 0, 0, $1, $2)",
                      {"probe", filler});
  transaction.Execute("DELETE FROM records WHERE run_id = 0", {});
  return absl::OkStatus();
}

}  // namespace stepscope
