#include "service/store/sqlite_connection.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/memory/memory.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

class SqliteRow final : public SqlRow {
 public:
  explicit SqliteRow(sqlite3_stmt* statement) : statement_(statement) {}

  int64_t Int(int column) const override {
    return sqlite3_column_int64(statement_, column);
  }

  std::string_view Bytes(int column) const override {
    const void* data = sqlite3_column_blob(statement_, column);
    return {static_cast<const char*>(data),
            static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
  }

 private:
  sqlite3_stmt* statement_;
};

class SqliteTransaction final : public Transaction {
 public:
  explicit SqliteTransaction(SqliteConnection& connection)
      : connection_(connection) {}

  void Execute(const char* sql, Params params) override {
    if (status_.ok()) status_ = connection_.Run(sql, params);
  }

  absl::Status Query(
      const char* sql, Params params,
      absl::FunctionRef<absl::Status(const SqlRow&)> on_row) override {
    if (!status_.ok()) return status_;
    status_ = connection_.Query(sql, params, on_row);
    // A run's statements all take its id first.
    if (absl::IsDataLoss(status_) && absl::StrContains(sql, "run_id = $1"))
      NameRun(params.front());
    return status_;
  }

  // The only writer holds every lock already.
  void Lock(int64_t /*key*/) override {}

  const absl::Status& status() const { return status_; }

 private:
  void NameRun(SqlValue id) {
    const auto add_name = [&](const SqlRow& row) {
      status_ = absl::DataLossError(absl::StrCat(
          status_.message(), ", in ", DescribeRun(row.Bytes(0), row.Bytes(1))));
      return absl::OkStatus();
    };
    connection_
        .Query("SELECT model, name FROM runs WHERE id = $1", {id}, add_name)
        .IgnoreError();
  }

  SqliteConnection& connection_;
  absl::Status status_;
};

int BindValue(sqlite3_stmt* statement, int slot, const SqlValue& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, slot, *number);
  }
  const auto bytes = std::get<std::string_view>(value);
  // A null pointer would bind NULL.
  return sqlite3_bind_blob64(statement, slot, bytes.empty() ? "" : bytes.data(),
                             bytes.size(), SQLITE_STATIC);
}

}  // namespace

std::string DescribeRun(std::string_view model, std::string_view name) {
  return absl::StrCat("run ", name, " of model ", model);
}

absl::StatusOr<std::unique_ptr<SqliteConnection>> SqliteConnection::Open(
    const std::string& path, int flags, const char* vfs) {
  // Statistics would put every allocation behind one global mutex.
  [[maybe_unused]] static const int kConfigured =
      sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);

  sqlite3* db = nullptr;
  const int code =
      sqlite3_open_v2(path.c_str(), &db,
                      flags | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE, vfs);
  auto connection = absl::WrapUnique(new SqliteConnection(db));
  if (code != SQLITE_OK) return connection->Error(code);
  return connection;
}

absl::Status SqliteConnection::Read(Store::Body body) {
  RETURN_IF_ERROR(Run("BEGIN"));
  reading_ = true;
  absl::Status status = RunBody(body);
  reading_ = false;
  RollBack();
  return status;
}

absl::Status SqliteConnection::Write(Store::Body body) {
  absl::Status status = Run("BEGIN IMMEDIATE");
  if (status.ok()) status = RunBody(body);
  if (status.ok()) status = Commit();
  RollBack();
  return status;
}

absl::Status SqliteConnection::RunScript(const std::string& sql) {
  const int code =
      sqlite3_exec(handle(), sql.c_str(), nullptr, nullptr, nullptr);
  return code == SQLITE_OK ? absl::OkStatus() : Error(code);
}

absl::Status SqliteConnection::Run(const char* sql,
                                   Transaction::Params params) {
  return Query(sql, params, [](const SqlRow&) { return absl::OkStatus(); });
}

absl::Status SqliteConnection::Query(
    const char* sql, Transaction::Params params,
    absl::FunctionRef<absl::Status(const SqlRow&)> on_row) {
  ASSIGN_OR_RETURN(const Statement* statement, Prepare(sql));
  sqlite3_stmt* const prepared = statement->handle.get();
  if (reading_ && sqlite3_stmt_readonly(prepared) == 0) {
    return absl::InternalError(absl::StrCat("a read cannot run: ", sql));
  }
  const absl::Cleanup reset = [prepared] {
    sqlite3_reset(prepared);
    sqlite3_clear_bindings(prepared);
  };
  RETURN_IF_ERROR(Bind(*statement, params));
  const SqliteRow row(prepared);
  while (true) {
    last_step_code_ = sqlite3_step(prepared);
    if (last_step_code_ == SQLITE_DONE) return absl::OkStatus();
    if (last_step_code_ != SQLITE_ROW) return Error(last_step_code_);
    RETURN_IF_ERROR(on_row(row));
  }
}

absl::StatusOr<int64_t> SqliteConnection::QueryInt(const char* sql,
                                                   Transaction::Params params) {
  return QueryIntOrZero(*this, sql, params);
}

absl::Status SqliteConnection::CopyRows(const char* select,
                                        Transaction::Params params,
                                        SqliteConnection* target,
                                        const char* insert) {
  if (target == nullptr) return Run(select, params);
  ASSIGN_OR_RETURN(const Statement* reading, Prepare(select));
  ASSIGN_OR_RETURN(const Statement* writing, target->Prepare(insert));
  sqlite3_stmt* const from = reading->handle.get();
  sqlite3_stmt* const to = writing->handle.get();
  return Query(select, params, [&](const SqlRow&) {
    const absl::Cleanup reset = [to] {
      sqlite3_reset(to);
      sqlite3_clear_bindings(to);
    };
    for (int i = 0; i < sqlite3_column_count(from); ++i) {
      const int code =
          sqlite3_bind_value(to, i + 1, sqlite3_column_value(from, i));
      if (code != SQLITE_OK) return target->Error(code);
    }
    const int code = sqlite3_step(to);
    if ((code & 0xff) == SQLITE_CONSTRAINT)
      return absl::DataLossError("the store is damaged: a row is impossible");
    return code == SQLITE_DONE ? absl::OkStatus() : target->Error(code);
  });
}

absl::Status SqliteConnection::ReplaceWith(SqliteConnection& source) {
  sqlite3_backup* const copy =
      sqlite3_backup_init(handle(), "main", source.handle(), "main");
  if (copy == nullptr) return Error(sqlite3_errcode(handle()));
  const int code = sqlite3_backup_step(copy, -1);
  sqlite3_backup_finish(copy);
  return code == SQLITE_DONE ? absl::OkStatus() : Error(code);
}

absl::StatusOr<const SqliteConnection::Statement*> SqliteConnection::Prepare(
    std::string_view sql) {
  if (auto it = statements_.find(sql); it != statements_.end()) {
    return &it->second;
  }
  sqlite3_stmt* prepared = nullptr;
  const int code =
      sqlite3_prepare_v3(handle(), sql.data(), static_cast<int>(sql.size()),
                         SQLITE_PREPARE_PERSISTENT, &prepared, nullptr);
  if (code != SQLITE_OK) return Error(code);
  Statement& statement = statements_[sql];
  statement.handle.reset(prepared);
  for (int n = 1; n <= sqlite3_bind_parameter_count(prepared); ++n) {
    statement.slots.push_back(
        sqlite3_bind_parameter_index(prepared, absl::StrCat("$", n).c_str()));
  }
  return &statement;
}

absl::Status SqliteConnection::Bind(const Statement& statement,
                                    Transaction::Params params) {
  if (params.size() != statement.slots.size()) {
    return absl::InternalError(absl::StrCat(
        params.size(),
        " parameters given to: ", sqlite3_sql(statement.handle.get())));
  }
  auto slot = statement.slots.begin();
  for (const SqlValue& value : params) {
    const int code = BindValue(statement.handle.get(), *slot++, value);
    if (code != SQLITE_OK) return Error(code);
  }
  return absl::OkStatus();
}

absl::Status SqliteConnection::RunBody(Store::Body body) {
  SqliteTransaction transaction(*this);
  absl::Status status = body(transaction);
  return transaction.status().ok() ? status : transaction.status();
}

absl::Status SqliteConnection::Commit() {
  absl::Status status = Run("COMMIT");
  // The commit record is written last, so a failed write leaves none. After a
  // later failure, such as the sync's, recovery from a crash may still find it.
  const bool in_doubt = absl::IsUnavailable(status) &&
                        last_step_code_ != SQLITE_FULL &&
                        last_step_code_ != SQLITE_IOERR_WRITE;
  if (!in_doubt) return status;
  return absl::UnknownError(
      absl::StrCat("the commit may have been stored: ", status.message()));
}

void SqliteConnection::RollBack() {
  // Some errors end the transaction by themselves.
  if (sqlite3_get_autocommit(handle()) == 0) Run("ROLLBACK").IgnoreError();
}

absl::Status SqliteConnection::Error(int code) {
  const std::string_view message = sqlite3_errmsg(handle());
  switch (code & 0xff) {
    case SQLITE_FULL:
      return absl::UnavailableError("the store's disk is full");
    case SQLITE_IOERR:
    case SQLITE_CANTOPEN: {
      const int cause = sqlite3_system_errno(handle());
      return absl::UnavailableError(absl::StrCat(
          "the store's disk failed: ",
          cause == 0 ? message : std::generic_category().message(cause)));
    }
    case SQLITE_BUSY:
    case SQLITE_NOMEM:
    case SQLITE_PROTOCOL:
    case SQLITE_READONLY:
      return absl::UnavailableError(
          absl::StrCat("the store is unavailable: ", message));
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
      met_damage_ = true;
      return absl::DataLossError(
          absl::StrCat("the store is damaged: ", message));
    default:
      return absl::InternalError(absl::StrCat("SQLite: ", message));
  }
}

}  // namespace stepscope
