// The files of a store on disk:
//   stepscope.db, with SQLite's -wal and -shm beside it while it is open
//   stepscope.lock, empty, locked by the server
//   stepscope.tmp-*, a database being made
#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_FOLDER_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_FOLDER_H_

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/file_descriptor.h"
#include "service/store/sqlite_connection.h"
#include "service/store/store.h"

namespace stepscope {

std::string DatabasePath(const std::filesystem::path& folder);

struct FolderClaim {
  FileDescriptor lock;
  // Whether the database has broken pages, and can serve in spite of them.
  bool damaged = false;
};

// Locks `folder` for as long as the result lives. Creates the folder and a
// database without tables if need be, and removes the log of a database that a
// backup has replaced. Refuses, and changes nothing in, a database that is
// beyond use, foreign or newer than `migrations`.
absl::StatusOr<FolderClaim> ClaimFolder(const std::filesystem::path& folder,
                                        Migrations migrations);

// Sets up a new database so that it can shrink, and marks it as Stepscope's.
absl::Status FormatDatabase(SqliteConnection& connection);

// A new database in a file that loses its name when this ends. Nothing is
// synced.
class ScratchDatabase {
 public:
  static absl::StatusOr<std::unique_ptr<ScratchDatabase>> Create(
      const std::filesystem::path& folder);
  ~ScratchDatabase();

  SqliteConnection& connection() { return *connection_; }
  FileDescriptor TakeFile() { return std::move(file_); }

 private:
  explicit ScratchDatabase(const std::filesystem::path& folder);

  std::string path_;
  FileDescriptor file_;
  std::unique_ptr<SqliteConnection> connection_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_FOLDER_H_
