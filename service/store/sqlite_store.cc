#include "service/store/sqlite_store.h"

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/store/file_descriptor.h"
#include "service/store/format_version.h"
#include "service/store/pool.h"
#include "service/store/sqlite_connection.h"
#include "service/store/sqlite_folder.h"

namespace stepscope {
namespace {

namespace fs = std::filesystem;
using Connection = std::unique_ptr<SqliteConnection>;

constexpr int kReaders = 8;
constexpr absl::Duration kReaderPatience = absl::Seconds(30);
constexpr int kReaderCacheKib = 2 << 10;
constexpr int kWriterCacheKib = 16 << 10;
constexpr int kReaderBusyTimeoutMs = 5000;
constexpr int kWriterBusyTimeoutMs = 250;

// The log is copied to the database once it holds this much.
constexpr int64_t kCheckpointBytes = 4 << 20;
// Past this size, the writer waits for the readers that keep the log growing.
constexpr int64_t kLogLimitBytes = 64 << 20;

// Before 3.51.3, a checkpoint beside a write could lose that write: see
// https://sqlite.org/wal.html#walresetbug
static_assert(SQLITE_VERSION_NUMBER >= 3'051'003);

// Keeps the write-ahead log short. It has a connection of its own, so that
// pushes are committed while a fold's large write is copied.
class Checkpointer {
 public:
  Checkpointer(Connection connection, sqlite3* writer, int64_t page_bytes)
      : page_bytes_(page_bytes), connection_(std::move(connection)) {
    sqlite3_wal_hook(writer, &AfterCommit, this);
  }

  // Call after a write, without the writer's lock. The commit stands even if
  // the copy fails.
  void CopyIfDue() {
    if (!due_.exchange(false) || !mutex_.try_lock()) return;
    sqlite3_wal_checkpoint(connection_->handle(), nullptr);
    mutex_.unlock();
  }

  // Call with the writer's lock.
  void CopyNow(int mode) {
    absl::MutexLock lock(mutex_);
    sqlite3_wal_checkpoint_v2(connection_->handle(), nullptr, mode, nullptr,
                              nullptr);
  }

 private:
  static int AfterCommit(void* self, sqlite3* /*writer*/,
                         const char* /*schema*/, int log_pages) {
    static_cast<Checkpointer*>(self)->NoteLogSize(log_pages);
    return SQLITE_OK;
  }

  void NoteLogSize(int log_pages) {
    const int64_t log_bytes = log_pages * page_bytes_;
    if (log_bytes < kCheckpointBytes) {
      wait_at_bytes_ = kLogLimitBytes;
    } else if (log_bytes < wait_at_bytes_) {
      due_ = true;
    } else {
      // SQLite starts the log afresh only at an instant when nobody uses it,
      // which overlapping reads may never leave. A long read, such as a backup,
      // outlasts the wait: do not repeat it soon.
      wait_at_bytes_ = log_bytes + kLogLimitBytes;
      CopyNow(SQLITE_CHECKPOINT_RESTART);
    }
  }

  const int64_t page_bytes_;
  int64_t wait_at_bytes_ = kLogLimitBytes;  // Under the writer's lock.
  std::atomic<bool> due_ = false;
  absl::Mutex mutex_;
  const Connection connection_ ABSL_PT_GUARDED_BY(mutex_);
};

absl::Status Configure(SqliteConnection& connection, int cache_kib) {
  return connection.RunScript(
      absl::StrCat("PRAGMA secure_delete = OFF; PRAGMA temp_store = MEMORY; "
                   "PRAGMA cache_size = -",
                   cache_kib));
}

absl::Status Migrate(SqliteConnection& connection, Migrations migrations) {
  ASSIGN_OR_RETURN(const int64_t version,
                   connection.QueryInt("PRAGMA user_version"));
  ASSIGN_OR_RETURN(const Migrations pending,
                   PendingMigrations(version, migrations));
  if (pending.empty()) return absl::OkStatus();
  return connection.Write([&](Transaction&) {
    for (const char* script : pending) {
      RETURN_IF_ERROR(connection.RunScript(script));
    }
    return connection.RunScript(
        absl::StrCat("PRAGMA user_version = ", migrations.size()));
  });
}

absl::StatusOr<Connection> OpenReader(const fs::path& folder) {
  ASSIGN_OR_RETURN(
      Connection reader,
      SqliteConnection::Open(DatabasePath(folder), SQLITE_OPEN_READONLY));
  sqlite3_busy_timeout(reader->handle(), kReaderBusyTimeoutMs);
  RETURN_IF_ERROR(Configure(*reader, kReaderCacheKib));
  return reader;
}

absl::StatusOr<Connection> OpenWriter(const fs::path& folder) {
  ASSIGN_OR_RETURN(
      Connection writer,
      SqliteConnection::Open(DatabasePath(folder), SQLITE_OPEN_READWRITE));
  sqlite3_busy_timeout(writer->handle(), kWriterBusyTimeoutMs);
  RETURN_IF_ERROR(Configure(*writer, kWriterCacheKib));
  RETURN_IF_ERROR(writer->RunScript(
      absl::StrCat("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; "
                   "PRAGMA journal_size_limit = ",
                   kLogLimitBytes)));
  return writer;
}

class FolderStore final : public Store {
 public:
  static absl::StatusOr<std::unique_ptr<Store>> Open(std::string_view location,
                                                     Migrations migrations) {
    std::error_code error;
    const fs::path folder = fs::absolute(location, error);
    if (error) return absl::UnavailableError(error.message());
    ASSIGN_OR_RETURN(FileDescriptor lock, ClaimFolder(folder, migrations));
    ASSIGN_OR_RETURN(Connection writer, OpenWriter(folder));
    RETURN_IF_ERROR(Migrate(*writer, migrations));
    ASSIGN_OR_RETURN(const int64_t page_bytes,
                     writer->QueryInt("PRAGMA page_size"));
    ASSIGN_OR_RETURN(Connection copier, OpenWriter(folder));
    // A connection opens the log at its first read.
    RETURN_IF_ERROR(copier->QueryInt("PRAGMA user_version").status());
    return std::make_unique<FolderStore>(folder, std::move(lock),
                                         std::move(writer), std::move(copier),
                                         page_bytes);
  }

  FolderStore(fs::path folder, FileDescriptor lock, Connection writer,
              Connection copier, int64_t page_bytes)
      : folder_(std::move(folder)),
        lock_(std::move(lock)),
        writer_(std::move(writer)),
        checkpointer_(std::move(copier), writer_->handle(), page_bytes),
        readers_(kReaders, kReaderPatience,
                 [this] { return OpenReader(folder_); }) {}

  absl::Status Read(Body body) override {
    ASSIGN_OR_RETURN(const auto reader, readers_.Borrow());
    return reader->Read(body);
  }

  absl::Status Write(Body body) override {
    absl::ReleasableMutexLock lock(mutex_);
    absl::Status status = writer_->Write(body);
    // On a full disk, an emptied log is the only room for a deletion.
    if (absl::IsUnavailable(status))
      checkpointer_.CopyNow(SQLITE_CHECKPOINT_PASSIVE);
    lock.Release();
    checkpointer_.CopyIfDue();
    return status;
  }

  bool exclusive() const override { return true; }

  absl::StatusOr<int> Backup() override {
    ASSIGN_OR_RETURN(const Connection reader, OpenReader(folder_));
    return CopyDatabase(*reader, folder_);
  }

  std::string Describe() const override { return folder_.lexically_normal(); }

 private:
  // In this order, the writer closes after the others, and so removes the log,
  // and the lock goes last.
  const fs::path folder_;
  const FileDescriptor lock_;
  absl::Mutex mutex_;
  const Connection writer_ ABSL_PT_GUARDED_BY(mutex_);
  Checkpointer checkpointer_;
  Pool<SqliteConnection> readers_;
};

class MemoryStore final : public Store {
 public:
  explicit MemoryStore(Connection connection)
      : connection_(std::move(connection)) {}

  absl::Status Read(Body body) override {
    absl::MutexLock lock(mutex_);
    return connection_->Read(body);
  }

  absl::Status Write(Body body) override {
    absl::MutexLock lock(mutex_);
    return connection_->Write(body);
  }

  bool exclusive() const override { return true; }

  absl::StatusOr<int> Backup() override {
    std::error_code error;
    const fs::path folder = fs::temp_directory_path(error);
    if (error) {
      return absl::UnavailableError(absl::StrCat(
          "no temporary folder for the backup: ", error.message()));
    }
    absl::MutexLock lock(mutex_);
    return CopyDatabase(*connection_, folder);
  }

  std::string Describe() const override { return "memory"; }

 private:
  absl::Mutex mutex_;
  const Connection connection_ ABSL_PT_GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Store>> OpenFolderStore(std::string_view folder,
                                                       Migrations migrations) {
  auto store = FolderStore::Open(folder, migrations);
  if (store.ok()) return store;
  return absl::Status(
      store.status().code(),
      absl::StrCat("cannot open ", folder, ": ", store.status().message()));
}

absl::StatusOr<std::unique_ptr<Store>> OpenMemoryStore(Migrations migrations) {
  ASSIGN_OR_RETURN(Connection connection,
                   SqliteConnection::Open(
                       ":memory:", SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE));
  RETURN_IF_ERROR(FormatDatabase(*connection));
  RETURN_IF_ERROR(Configure(*connection, kWriterCacheKib));
  RETURN_IF_ERROR(Migrate(*connection, migrations));
  return std::make_unique<MemoryStore>(std::move(connection));
}

}  // namespace stepscope
