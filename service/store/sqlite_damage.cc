#include "service/store/sqlite_damage.h"

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"

namespace stepscope {
namespace {

// Notes whose query fails first. A run's statements all take its id first.
class WatchedTransaction final : public Transaction {
 public:
  WatchedTransaction(Transaction& inner, std::optional<int64_t>& failed_run_id)
      : inner_(inner), failed_run_id_(failed_run_id) {}

  void Execute(const char* sql, Params params) override {
    inner_.Execute(sql, params);
  }

  absl::Status Query(
      const char* sql, Params params,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override {
    absl::Status status = inner_.Query(sql, params, on_row);
    if (!status.ok() && !failed_ && absl::StrContains(sql, "run_id = $1")) {
      if (const auto* id = std::get_if<int64_t>(params.begin()))
        failed_run_id_ = *id;
    }
    failed_ |= !status.ok();
    return status;
  }

  void Lock(int64_t key) override { inner_.Lock(key); }

 private:
  Transaction& inner_;
  std::optional<int64_t>& failed_run_id_;
  bool failed_ = false;
};

}  // namespace

absl::Status CheckPages(SqliteConnection& connection) {
  return connection.Query("PRAGMA quick_check(1)", {}, [](const SqlRow& row) {
    if (row.Bytes(0) == "ok") return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(
        "the store is damaged: ",
        absl::StrReplaceAll(
            row.Bytes(0), {{"*** in database main ***\n", ""}, {"\n", "; "}})));
  });
}

absl::Status ReadNamingDamage(SqliteConnection& connection, Store::Body body) {
  std::optional<int64_t> run_id;
  absl::Status status = connection.Read([&](Transaction& transaction) {
    WatchedTransaction watched(transaction, run_id);
    return body(watched);
  });
  if (!absl::IsDataLoss(status) || !run_id) return status;
  const auto add_name = [&](const SqlRow& row) {
    status = absl::DataLossError(absl::StrCat(
        status.message(), ", in ", DescribeRun(row.Bytes(0), row.Bytes(1))));
    return absl::OkStatus();
  };
  connection
      .Query("SELECT model, name FROM runs WHERE id = $1", {*run_id}, add_name)
      .IgnoreError();
  return status;
}

absl::StatusOr<bool> HasAnyRun(SqliteConnection& connection,
                               const Losses& losses) {
  for (const Losses::Run& run : losses.runs) {
    if (!run.id) return true;
    ASSIGN_OR_RETURN(const int64_t rows,
                     connection.QueryInt(
                         "SELECT COUNT(*) FROM runs WHERE id = $1", {*run.id}));
    if (rows > 0) return true;
  }
  return false;
}

void LogDamage(const Losses& losses, bool rebuilds) {
  constexpr char kRestore[] =
      "take a backup, which leaves it out, and restore it";
  for (const Losses::Run& run : losses.runs) {
    Log(LogLevel::kError, "a run is damaged",
        {{"model", run.model},
         {"run", run.name},
         {"action", rebuilds && run.id ? "delete the run" : kRestore}});
  }
  for (const std::string& table : losses.tables)
    Log(LogLevel::kError, "a table is damaged", {{"table", table}});
  if (losses.runs.empty() && !rebuilds) {
    Log(LogLevel::kError, "the store has a broken page that no run needs",
        {{"action", kRestore}});
  }
}

}  // namespace stepscope
