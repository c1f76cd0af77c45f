#include "service/store/sqlite_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/random/random.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/store/sqlite_copy.h"
#include "service/store/sqlite_damage.h"
#include "service/store/sqlite_files.h"
#include "service/store/sqlite_format.h"

namespace stepscope {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kScratchPrefix = "stepscope.tmp-";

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

// SQLite would apply any log that it finds, to any database.
absl::Status MatchLog(const std::string& path) {
  const std::string log_path = LogPath(path);
  if (FileBytes(log_path) == 0) return absl::OkStatus();
  const FileDescriptor database(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const FileDescriptor log(open(log_path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!database.valid() || !log.valid())
    return SystemError("read stepscope.db and its log");
  ASSIGN_OR_RETURN(const DatabaseHeader header, ReadHeader(database.get()));
  if (!header.ours) return absl::OkStatus();
  if (header.never_logged) {
    if (unlink(log_path.c_str()) != 0)
      return SystemError("remove the former database's stepscope.db-wal");
    Log(LogLevel::kInfo,
        "removed the log of the database that a backup replaced");
    return SyncFolder(fs::path(log_path).parent_path());
  }
  ASSIGN_OR_RETURN(const bool continues,
                   LogContinues(log.get(), header.commit_number));
  if (continues) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "stepscope.db-wal is the log of another stepscope.db; if you restored "
      "this one on purpose, remove stepscope.db-wal, or else put the former "
      "one back");
}

// Returns whether there is damage that the server can work around.
absl::StatusOr<bool> InspectPages(SqliteConnection& connection,
                                  const std::string& path) {
  ASSIGN_OR_RETURN(const int64_t bytes,
                   connection.QueryInt("SELECT page_count * page_size FROM "
                                       "pragma_page_count, pragma_page_size"));
  // SQLite reads the missing end of a page as zeros.
  if (FileBytes(LogPath(path)) == 0 && FileBytes(path) < bytes) {
    return Damaged("stepscope.db is cut short");
  }
  if (bytes > kLargestCheckedBytes) return false;
  absl::Status pages = CheckPages(connection);
  if (pages.ok()) return false;
  if (!absl::IsDataLoss(pages)) return pages;
  RETURN_IF_ERROR(
      CopyReadable(connection, nullptr, [] { return true; }).status());
  return true;
}

// Likewise.
absl::StatusOr<bool> InspectDatabase(const std::string& path,
                                     Migrations migrations) {
  // SQLite would take it for a new database, and delete its log.
  if (FileBytes(path) == 0) return Damaged("stepscope.db is empty");
  RETURN_IF_ERROR(MatchLog(path));

  // An ordinary reader writes too. In exclusive mode it keeps the log's index
  // off the disk; "unix-none" grants that mode to a read-only file. It must not
  // fold in a log that it finds, and must remove one that it makes.
  const bool has_log = Exists(LogPath(path));
  ASSIGN_OR_RETURN(
      auto connection,
      SqliteConnection::Open(path, SQLITE_OPEN_READONLY, "unix-none"));
  sqlite3_db_config(connection->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                    has_log ? 1 : 0, nullptr);
  RETURN_IF_ERROR(connection->RunScript(
      "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_size = -2048"));

  ASSIGN_OR_RETURN(const int64_t application,
                   connection->QueryInt("PRAGMA application_id"));
  if (application != kApplicationId) {
    return absl::FailedPreconditionError(
        "stepscope.db is not a Stepscope database");
  }
  ASSIGN_OR_RETURN(const int64_t version,
                   connection->QueryInt("PRAGMA user_version"));
  RETURN_IF_ERROR(PendingMigrations(version, migrations).status());
  return InspectPages(*connection, path);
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

absl::StatusOr<FolderClaim> ClaimFolder(const fs::path& folder,
                                        Migrations migrations) {
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    RETURN_IF_ERROR(SyncFolder(folder / ".."));
  }
  if (error) return SystemError("create the folder", error.value());

  ASSIGN_OR_RETURN(FileDescriptor lock, LockFolder(folder));
  const std::string path = DatabasePath(folder);
  bool damaged = false;
  if (Exists(path)) {
    ASSIGN_OR_RETURN(damaged, InspectDatabase(path, migrations));
  } else {
    RETURN_IF_ERROR(CreateDatabase(folder));
  }
  RemoveScratchFiles(folder);
  return FolderClaim{std::move(lock), damaged};
}

absl::Status FormatDatabase(SqliteConnection& connection) {
  // Commit numbers start anywhere, so that no two stores' logs look alike.
  return connection.RunScript(absl::StrCat(
      "PRAGMA page_size = ", kPageBytes,
      "; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA application_id = ",
      kApplicationId, "; PRAGMA default_cache_size = ",
      absl::Uniform<int64_t>(absl::BitGen(), 0, kCommitNumbers),
      "; PRAGMA cache_size = -2048"));
}

// SQLite writes only to a file with a name.
ScratchDatabase::ScratchDatabase(const fs::path& folder)
    : path_(folder / absl::StrCat(kScratchPrefix, "XXXXXX")),
      file_(mkostemp(path_.data(), O_CLOEXEC)) {
  if (!file_.valid()) path_.clear();
}

ScratchDatabase::~ScratchDatabase() {
  if (!path_.empty()) unlink(path_.c_str());
}

absl::StatusOr<std::unique_ptr<ScratchDatabase>> ScratchDatabase::Create(
    const fs::path& folder) {
  auto scratch = absl::WrapUnique(new ScratchDatabase(folder));
  if (!scratch->file_.valid()) return SystemError("create a file for a copy");
  ASSIGN_OR_RETURN(
      scratch->connection_,
      SqliteConnection::Open(scratch->path_, SQLITE_OPEN_READWRITE));
  RETURN_IF_ERROR(scratch->connection_->RunScript(
      "PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF; "
      "PRAGMA temp_store = MEMORY"));
  RETURN_IF_ERROR(FormatDatabase(*scratch->connection_));
  return scratch;
}

}  // namespace stepscope
