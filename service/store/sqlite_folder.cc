#include "service/store/sqlite_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "core/base/status_macros.h"
#include "service/store/format_version.h"

namespace stepscope {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScratchPrefix = "stepscope.tmp-";
constexpr int64_t kApplicationId = 0x53747053;  // "StpS"

// Larger pages take fewer system calls per blob, but every commit rewrites
// several whole.
constexpr int kPageBytes = 4 << 10;

// A cold disk reads this much in under a second. In a larger file, damage past
// the schema shows when the page is read.
constexpr int64_t kLargestCheckedBytes = 64 << 20;

absl::Status SystemError(std::string_view action, int cause = errno) {
  return absl::UnavailableError(absl::StrCat(
      "cannot ", action, ": ", std::generic_category().message(cause)));
}

absl::Status Damaged(std::string_view how) {
  return absl::DataLossError(absl::StrCat("the store is damaged: ", how));
}

// 0 for a file that is missing.
int64_t FileBytes(const std::string& path) {
  std::error_code error;
  const uintmax_t bytes = fs::file_size(path, error);
  return error ? 0 : static_cast<int64_t>(bytes);
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

absl::Status SyncFolder(const fs::path& folder) {
  const FileDescriptor fd(open(folder.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd.valid() || fsync(fd.get()) != 0)
    return SystemError("sync the folder");
  return absl::OkStatus();
}

// A file of its own: closing any descriptor of the database would drop the
// POSIX locks that SQLite holds on it.
absl::StatusOr<FileDescriptor> LockFolder(const fs::path& folder) {
  FileDescriptor lock(open((folder / "stepscope.lock").c_str(),
                           O_RDWR | O_CREAT | O_CLOEXEC, 0644));
  if (!lock.valid()) return SystemError("open stepscope.lock");
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return SystemError("lock stepscope.lock");
  return absl::FailedPreconditionError("it is in use by another server");
}

// The database gets its name only once it is whole, so that a file without our
// mark, even an empty one, is never the trace of a crash.
absl::Status CreateDatabase(const fs::path& folder) {
  const std::string path = DatabasePath(folder);
  if (FileBytes(path + "-wal") > 0) {
    return Damaged("stepscope.db is missing, but stepscope.db-wal is there");
  }
  const fs::path draft = folder / absl::StrCat(kScratchPrefix, "new");
  {
    ASSIGN_OR_RETURN(auto connection,
                     SqliteConnection::Open(
                         draft, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
    RETURN_IF_ERROR(FormatDatabase(*connection));
  }
  if (std::rename(draft.c_str(), path.c_str()) != 0) {
    return SystemError("create stepscope.db");
  }
  return SyncFolder(folder);
}

absl::Status CheckPages(SqliteConnection& connection, const std::string& path) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   connection.QueryInt("SELECT page_count * page_size FROM "
                                       "pragma_page_count, pragma_page_size"));
  // SQLite reads the missing end of a page as zeros.
  if (FileBytes(path + "-wal") == 0 && FileBytes(path) < bytes) {
    return Damaged("stepscope.db is cut short");
  }
  if (bytes > kLargestCheckedBytes) return absl::OkStatus();
  return connection.Query("PRAGMA quick_check(1)", {}, [](const SqlRow& row) {
    if (row.Bytes(0) == "ok") return absl::OkStatus();
    return Damaged(absl::StrReplaceAll(
        row.Bytes(0), {{"*** in database main ***\n", ""}, {"\n", "; "}}));
  });
}

absl::Status InspectDatabase(const std::string& path, Migrations migrations) {
  // SQLite would take it for a new database, and delete its log.
  if (FileBytes(path) == 0) return Damaged("stepscope.db is empty");

  // An ordinary reader writes too. In exclusive mode it keeps the log's index
  // off the disk; "unix-none" grants that mode to a read-only file. It must not
  // fold in a log that it finds, and must remove one that it makes.
  const bool has_log = Exists(path + "-wal");
  ASSIGN_OR_RETURN(
      auto connection,
      SqliteConnection::Open(path, SQLITE_OPEN_READONLY, "unix-none"));
  sqlite3_db_config(connection->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                    has_log ? 1 : 0, nullptr);
  RETURN_IF_ERROR(connection->RunScript("PRAGMA locking_mode = EXCLUSIVE"));

  ASSIGN_OR_RETURN(const int64_t application,
                   connection->QueryInt("PRAGMA application_id"));
  if (application != kApplicationId) {
    return absl::FailedPreconditionError(
        "stepscope.db is not a Stepscope database");
  }
  ASSIGN_OR_RETURN(const int64_t version,
                   connection->QueryInt("PRAGMA user_version"));
  RETURN_IF_ERROR(PendingMigrations(version, migrations).status());
  return CheckPages(*connection, path);
}

// A crash during a backup leaves its file behind.
void RemoveScratchFiles(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename().string().starts_with(kScratchPrefix)) {
      fs::remove(entry.path(), ignored);
    }
  }
}

}  // namespace

std::string DatabasePath(const fs::path& folder) {
  return folder / "stepscope.db";
}

absl::StatusOr<FileDescriptor> ClaimFolder(const fs::path& folder,
                                           Migrations migrations) {
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    RETURN_IF_ERROR(SyncFolder(folder / ".."));
  }
  if (error) return SystemError("create the folder", error.value());

  ASSIGN_OR_RETURN(FileDescriptor lock, LockFolder(folder));
  const std::string path = DatabasePath(folder);
  RETURN_IF_ERROR(Exists(path) ? InspectDatabase(path, migrations)
                               : CreateDatabase(folder));
  RemoveScratchFiles(folder);
  return lock;
}

absl::Status FormatDatabase(SqliteConnection& connection) {
  return connection.RunScript(
      absl::StrCat("PRAGMA page_size = ", kPageBytes,
                   "; PRAGMA application_id = ", kApplicationId));
}

absl::StatusOr<int> CopyDatabase(SqliteConnection& connection,
                                 const fs::path& folder) {
  // SQLite writes only to a file with a name.
  std::string path = folder / absl::StrCat(kScratchPrefix, "XXXXXX");
  FileDescriptor copy(mkostemp(path.data(), O_CLOEXEC));
  if (!copy.valid()) return SystemError("create a file for the backup");
  const absl::Cleanup remove_name = [&path] { unlink(path.c_str()); };
  RETURN_IF_ERROR(connection.Run("VACUUM INTO CAST($1 AS TEXT)", {path}));
  return copy.Release();
}

}  // namespace stepscope
