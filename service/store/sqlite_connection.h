#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_CONNECTION_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/store.h"
#include "sqlite3.h"

namespace stepscope {

std::string DescribeRun(std::string_view model, std::string_view name);

// One SQLite connection and its prepared statements. For one thread at a time.
class SqliteConnection {
 public:
  // `flags` and `vfs` are those of sqlite3_open_v2.
  static absl::StatusOr<std::unique_ptr<SqliteConnection>> Open(
      const std::string& path, int flags, const char* vfs = nullptr);

  // As in Store. DATA_LOSS names the run whose rows were being read.
  absl::Status Read(Store::Body body);
  absl::Status Write(Store::Body body);

  // Runs any number of statements, without keeping them.
  absl::Status RunScript(const std::string& sql);

  // Runs one statement, and keeps it prepared.
  absl::Status Run(const char* sql, Transaction::Params params = {});
  absl::Status Query(const char* sql, Transaction::Params params,
                     absl::FunctionRef<absl::Status(const SqlRow&)> on_row);
  absl::StatusOr<int64_t> QueryInt(const char* sql,
                                   Transaction::Params params = {});

  // Runs `insert` on `target`, if there is one, with each row of `select`.
  absl::Status CopyRows(const char* select, Transaction::Params params,
                        SqliteConnection* target, const char* insert);

  // Makes this database a copy of `source`, in one transaction.
  absl::Status ReplaceWith(SqliteConnection& source);

  // Whether SQLite found a broken page since this was last asked.
  bool TakeMetDamage() { return std::exchange(met_damage_, false); }

  sqlite3* handle() const { return db_.get(); }

 private:
  struct Closer {
    void operator()(sqlite3* db) const { sqlite3_close(db); }
    void operator()(sqlite3_stmt* handle) const { sqlite3_finalize(handle); }
  };

  struct Statement {
    std::unique_ptr<sqlite3_stmt, Closer> handle;
    // SQLite's index for $1, $2 and so on: it numbers them as they appear.
    std::vector<int> slots;
  };

  explicit SqliteConnection(sqlite3* db) : db_(db) {}

  // The result is valid until the next call.
  absl::StatusOr<const Statement*> Prepare(std::string_view sql);
  absl::Status Bind(const Statement& statement, Transaction::Params params);
  absl::Status RunBody(Store::Body body);
  absl::Status Commit();
  void RollBack();
  absl::Status Error(int code);

  std::unique_ptr<sqlite3, Closer> db_;
  absl::flat_hash_map<std::string, Statement> statements_;
  bool reading_ = false;
  bool met_damage_ = false;
  int last_step_code_ = SQLITE_OK;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_CONNECTION_H_
