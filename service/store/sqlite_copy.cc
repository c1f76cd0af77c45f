#include "service/store/sqlite_copy.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

constexpr std::string_view kRuns = "runs";
// It only says what to fold next, so no run is lost with it.
constexpr std::string_view kBacklogs = "backlogs";

struct Table {
  bool Has(std::string_view column) const {
    return absl::c_linear_search(columns, column);
  }
  bool IsPartOfRuns() const { return Has("run_id") && name != kBacklogs; }

  std::string name;
  std::vector<std::string> columns;
  std::string insert;
  // By run, from a scan without the index, as far as that got.
  absl::flat_hash_map<int64_t, int64_t> scanned_rows;
  bool scanned_whole = false;
};

absl::Status Unreadable(std::string_view table) {
  return absl::DataLossError(absl::StrCat("the store is damaged: its table ",
                                          table, " cannot be read"));
}

// Whether it could be read. Errors other than damage stay errors.
absl::StatusOr<bool> WasWhole(const absl::Status& status) {
  if (status.ok() || absl::IsDataLoss(status)) return status.ok();
  return status;
}

class Copier {
 public:
  Copier(SqliteConnection& source, SqliteConnection* target)
      : source_(source), target_(target) {}

  absl::StatusOr<Losses> Copy(Store::KeepGoing keep_going) {
    RETURN_IF_ERROR(CopySchema());
    for (Table& table : tables_) {
      if (table.IsPartOfRuns()) {
        RETURN_IF_ERROR(CountRows(table));
      } else if (table.name != kRuns) {
        RETURN_IF_ERROR(CopyBookkeeping(table));
      }
    }
    if (const auto runs = std::ranges::find(tables_, kRuns, &Table::name);
        runs != tables_.end()) {
      RETURN_IF_ERROR(CopyRuns(*runs, keep_going));
    }
    if (target_ != nullptr) RETURN_IF_ERROR(ForgetLostRuns());
    return std::move(losses_);
  }

 private:
  auto QueryTexts(const char* sql, Transaction::Params params = {}) {
    return QueryAll(source_, sql, params, FirstBytes);
  }

  absl::Status CopySchema() {
    ASSIGN_OR_RETURN(
        const std::vector<std::string> names,
        QueryTexts("SELECT name FROM sqlite_schema WHERE type = 'table' "
                   "AND name NOT GLOB 'sqlite_*'"));
    for (const std::string& name : names) {
      Table& table = tables_.emplace_back(Table{.name = name});
      ASSIGN_OR_RETURN(
          table.columns,
          QueryTexts("SELECT name FROM pragma_table_info(CAST($1 AS TEXT))",
                     {name}));
      const std::vector<std::string_view> values(table.columns.size(), "?");
      table.insert = absl::StrCat("INSERT INTO ", name, " VALUES (",
                                  absl::StrJoin(values, ", "), ")");
    }
    if (target_ == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(const int64_t version,
                     source_.QueryInt("PRAGMA user_version"));
    ASSIGN_OR_RETURN(
        const std::vector<std::string> schema,
        QueryTexts("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL "
                   "AND name NOT GLOB 'sqlite_*' ORDER BY type <> 'table'"));
    return target_->RunScript(absl::StrCat(
        absl::StrJoin(schema, ";\n"), ";\nPRAGMA user_version = ", version));
  }

  // Keeps all that `copy` copies, or nothing.
  absl::StatusOr<bool> AllOrNothing(absl::FunctionRef<absl::Status()> copy) {
    return WasWhole(target_ == nullptr
                        ? copy()
                        : target_->Write([&](Transaction&) { return copy(); }));
  }

  absl::Status CopyRows(const Table& table, std::string_view clauses,
                        Transaction::Params params) {
    const std::string select =
        absl::StrCat("SELECT * FROM ", table.name, " ", clauses);
    return source_.CopyRows(select.c_str(), params, target_,
                            table.insert.c_str());
  }

  // An index knows the rows of a page that is broken.
  absl::Status ForEachIndexEntry(
      const Table& table, std::string_view columns, std::string_view origin,
      absl::FunctionRef<absl::Status(const SqlRow&)> visit) {
    ASSIGN_OR_RETURN(
        const std::vector<std::string> indexes,
        QueryTexts("SELECT name FROM pragma_index_list(CAST($1 AS TEXT)) "
                   "WHERE origin = CAST($2 AS TEXT)",
                   {table.name, origin}));
    if (indexes.empty()) return Unreadable(table.name);
    const std::string select = absl::StrCat(
        "SELECT ", columns, " FROM ", table.name, " INDEXED BY ", indexes[0]);
    return source_.Query(select.c_str(), {}, visit);
  }

  absl::Status CopyBookkeeping(const Table& table) {
    ASSIGN_OR_RETURN(const bool whole, AllOrNothing([&] {
                       return CopyRows(table, "NOT INDEXED", {});
                     }));
    if (whole) return absl::OkStatus();
    losses_.tables.push_back(table.name);
    const auto copy_row = [&](const SqlRow& row) {
      return WasWhole(CopyRows(table, "WHERE rowid = $1", {row.Int(0)}))
          .status();
    };
    ASSIGN_OR_RETURN(const bool listed, AllOrNothing([&] {
                       return ForEachIndexEntry(table, "rowid", "pk", copy_row);
                     }));
    return listed ? absl::OkStatus() : Unreadable(table.name);
  }

  absl::Status CountRows(Table& table) {
    const std::string select =
        absl::StrCat("SELECT run_id FROM ", table.name, " NOT INDEXED");
    const auto count = [&](const SqlRow& row) {
      ++table.scanned_rows[row.Int(0)];
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(table.scanned_whole,
                     WasWhole(source_.Query(select.c_str(), {}, count)));
    return absl::OkStatus();
  }

  absl::Status CopyRuns(const Table& runs, Store::KeepGoing keep_going) {
    std::map<int64_t, Losses::Run> by_rowid;
    const auto add = [&](const SqlRow& row) {
      by_rowid.try_emplace(row.Int(0),
                           Losses::Run{.model = std::string(row.Bytes(1)),
                                       .name = std::string(row.Bytes(2))});
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(
        const bool scanned,
        WasWhole(source_.Query(
            "SELECT rowid, model, name FROM runs NOT INDEXED", {}, add)));
    ASSIGN_OR_RETURN(
        const bool listed,
        WasWhole(ForEachIndexEntry(runs, "rowid, model, name", "u", add)));
    for (auto& [rowid, run] : by_rowid) {
      if (!keep_going()) return absl::CancelledError("the copy was stopped");
      ASSIGN_OR_RETURN(const bool whole,
                       AllOrNothing([&] { return CopyRun(runs, rowid, run); }));
      if (!whole) losses_.runs.push_back(std::move(run));
    }
    if (!scanned && (!listed || losses_.runs.size() == by_rowid.size()))
      return Unreadable(kRuns);
    return absl::OkStatus();
  }

  absl::Status CopyRun(const Table& runs, int64_t rowid, Losses::Run& run) {
    ASSIGN_OR_RETURN(run.id,
                     QueryOne(source_, "SELECT id FROM runs WHERE rowid = $1",
                              {rowid}, FirstInt));
    if (!run.id) return Unreadable(kRuns);
    RETURN_IF_ERROR(CopyRows(runs, "WHERE rowid = $1", {rowid}));
    for (Table& table : tables_) {
      if (table.IsPartOfRuns()) RETURN_IF_ERROR(CopyPart(table, *run.id));
    }
    return absl::OkStatus();
  }

  // A page can be wrong and still parse, so the table and its index check each
  // other.
  absl::Status CopyPart(Table& table, int64_t run_id) {
    const std::string count =
        absl::StrCat("SELECT COUNT(*) FROM ", table.name, " WHERE run_id = $1");
    const absl::StatusOr<int64_t> indexed_rows =
        source_.QueryInt(count.c_str(), {run_id});
    ASSIGN_OR_RETURN(const bool indexed, WasWhole(indexed_rows.status()));
    const int64_t scanned_rows = table.scanned_rows[run_id];
    if (!indexed || *indexed_rows < scanned_rows)
      return CopyRows(table, "NOT INDEXED WHERE run_id = $1", {run_id});
    if (table.scanned_whole && scanned_rows < *indexed_rows)
      return Unreadable(table.name);
    return CopyRows(table, "WHERE run_id = $1", {run_id});
  }

  // With its streams gone too, a lost run can be pushed again.
  absl::Status ForgetLostRuns() {
    for (const Table& table : tables_) {
      if (table.name == kBacklogs) {
        RETURN_IF_ERROR(target_->Run(
            "DELETE FROM backlogs WHERE run_id NOT IN (SELECT id FROM runs)"));
      }
      if (!table.Has("model") || !table.Has("run")) continue;
      const std::string forget = absl::StrCat("DELETE FROM ", table.name,
                                              " WHERE model = $1 AND run = $2");
      for (const Losses::Run& run : losses_.runs)
        RETURN_IF_ERROR(target_->Run(forget.c_str(), {run.model, run.name}));
    }
    return absl::OkStatus();
  }

  SqliteConnection& source_;
  SqliteConnection* const target_;
  std::vector<Table> tables_;
  Losses losses_;
};

}  // namespace

std::vector<std::string> Losses::Describe() const {
  std::vector<std::string> phrases;
  phrases.reserve(runs.size() + tables.size());
  for (const Run& run : runs)
    phrases.push_back(DescribeRun(run.model, run.name));
  for (const std::string& table : tables)
    phrases.push_back(absl::StrCat("some rows of the table ", table));
  return phrases;
}

absl::StatusOr<Losses> CopyReadable(SqliteConnection& source,
                                    SqliteConnection* target,
                                    Store::KeepGoing keep_going) {
  return ReadValue(source, [&](Transaction&) {
    return Copier(source, target).Copy(keep_going);
  });
}

}  // namespace stepscope
