#include "service/store/sqlite_damage.h"

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"

namespace stepscope {

absl::Status CheckPages(SqliteConnection& connection) {
  return connection.Query("PRAGMA quick_check(1)", {}, [](const SqlRow& row) {
    if (row.Bytes(0) == "ok") return absl::OkStatus();
    return absl::DataLossError(absl::StrCat(
        "the store is damaged: ",
        absl::StrReplaceAll(
            row.Bytes(0), {{"*** in database main ***\n", ""}, {"\n", "; "}})));
  });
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
