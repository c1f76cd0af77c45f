#include "service/store/sqlite_store.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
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
#include "service/base/log.h"
#include "service/store/file_descriptor.h"
#include "service/store/pool.h"
#include "service/store/sqlite_backup.h"
#include "service/store/sqlite_checkpointer.h"
#include "service/store/sqlite_connection.h"
#include "service/store/sqlite_copy.h"
#include "service/store/sqlite_damage.h"
#include "service/store/sqlite_files.h"
#include "service/store/sqlite_folder.h"
#include "service/store/sqlite_format.h"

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

constexpr int64_t kLargestLogBytes = 64 << 20;
// Writes wait for a rewrite of the whole store, some seconds at this size.
constexpr int64_t kLargestRewriteBytes = 512 << 20;

absl::Status Configure(SqliteConnection& connection, int cache_kib) {
  // FAST wipes deleted rows in the pages that stay. `Shrink` removes the
  // others.
  return connection.RunScript(
      absl::StrCat("PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY; "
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
    for (const Migration& migration : pending)
      RETURN_IF_ERROR(connection.RunScript(migration.sql));
    return connection.RunScript(
        absl::StrCat("PRAGMA user_version = ", migrations.size()));
  });
}

absl::StatusOr<Connection> OpenConnection(const fs::path& folder, int flags,
                                          int busy_timeout_ms, int cache_kib) {
  ASSIGN_OR_RETURN(Connection connection,
                   SqliteConnection::Open(DatabasePath(folder), flags));
  sqlite3_busy_timeout(connection->handle(), busy_timeout_ms);
  RETURN_IF_ERROR(Configure(*connection, cache_kib));
  return connection;
}

absl::StatusOr<Connection> OpenWriter(const fs::path& folder) {
  ASSIGN_OR_RETURN(Connection writer,
                   OpenConnection(folder, SQLITE_OPEN_READWRITE,
                                  kWriterBusyTimeoutMs, kWriterCacheKib));
  // A backup has no log yet. Giving it one changes only the header, which needs
  // no journal on disk; one that a kill left there would stop the next start.
  RETURN_IF_ERROR(writer->QueryInt("PRAGMA user_version").status());
  ASSIGN_OR_RETURN(const int64_t has_log,
                   writer->QueryInt("SELECT journal_mode = 'wal' "
                                    "FROM pragma_journal_mode"));
  if (has_log == 0)
    RETURN_IF_ERROR(writer->RunScript("PRAGMA journal_mode = MEMORY"));
  RETURN_IF_ERROR(writer->RunScript(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL"));
  // A connection opens the log at its first read.
  RETURN_IF_ERROR(writer->QueryInt("PRAGMA user_version").status());
  return writer;
}

absl::StatusOr<DatabaseBytes> MeasureDatabase(SqliteConnection& connection) {
  ASSIGN_OR_RETURN(const int64_t page_bytes,
                   connection.QueryInt("PRAGMA page_size"));
  ASSIGN_OR_RETURN(const int64_t pages,
                   connection.QueryInt("PRAGMA page_count"));
  ASSIGN_OR_RETURN(const int64_t unused_pages,
                   connection.QueryInt("PRAGMA freelist_count"));
  return DatabaseBytes{pages * page_bytes, unused_pages * page_bytes};
}

// See sqlite_format.h.
absl::StatusOr<int64_t> CommitNumber(SqliteConnection& connection) {
  ASSIGN_OR_RETURN(const int64_t number,
                   connection.QueryInt("PRAGMA default_cache_size"));
  // For 0, SQLite gives its own default, which is negative.
  return std::max<int64_t>(number, 0);
}

absl::Status NoRoom() {
  return absl::UnavailableError(
      "the store's disk is full, but for its reserve; delete runs or free some "
      "space");
}

class FolderStore final : public Store {
 public:
  static absl::StatusOr<std::unique_ptr<Store>> Open(std::string_view location,
                                                     Migrations migrations) {
    std::error_code error;
    const fs::path folder = fs::absolute(location, error);
    if (error) return absl::UnavailableError(error.message());
    ASSIGN_OR_RETURN(FolderClaim claim, ClaimFolder(folder, migrations));
    ASSIGN_OR_RETURN(Connection writer, OpenWriter(folder));
    RETURN_IF_ERROR(ReportLeftOut(*writer));
    RETURN_IF_ERROR(Migrate(*writer, migrations));
    ASSIGN_OR_RETURN(Connection copier, OpenWriter(folder));
    ASSIGN_OR_RETURN(const DatabaseBytes bytes, MeasureDatabase(*writer));
    ASSIGN_OR_RETURN(const int64_t commit_number, CommitNumber(*writer));
    ASSIGN_OR_RETURN(auto files,
                     SqliteFiles::Open(DatabasePath(folder), commit_number));
    const int64_t log_limit_bytes =
        std::min(kLargestLogBytes, files->Measure(bytes).reserve_bytes / 2);
    RETURN_IF_ERROR(writer->RunScript(
        absl::StrCat("PRAGMA journal_size_limit = ", log_limit_bytes)));
    return std::make_unique<FolderStore>(
        folder, std::move(claim), std::move(files), std::move(writer),
        std::move(copier), bytes, log_limit_bytes);
  }

  FolderStore(fs::path folder, FolderClaim claim,
              std::unique_ptr<SqliteFiles> files, Connection writer,
              Connection copier, DatabaseBytes bytes, int64_t log_limit_bytes)
      : folder_(std::move(folder)),
        lock_(std::move(claim.lock)),
        files_(std::move(files)),
        writer_(std::move(writer)),
        checkpointer_(std::move(copier), writer_->handle(), *files_,
                      log_limit_bytes),
        readers_(kReaders, kReaderPatience, [this] { return NewReader(); }),
        bytes_(bytes),
        damaged_(claim.damaged) {}

  ~FolderStore() override {
    // Our log would ruin a database that was copied over ours.
    if (!files_->CheckContent().ok()) {
      sqlite3_db_config(writer_->handle(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1,
                        nullptr);
    }
  }

  absl::Status Read(Body body) override {
    ASSIGN_OR_RETURN(const auto reader, readers_.Borrow());
    RETURN_IF_ERROR(files_->CheckContent());
    absl::Status status = reader->Read(body);
    NoteDamage(*reader);
    return status;
  }

  absl::Status Write(Body body) override {
    absl::ReleasableMutexLock lock(mutex_);
    absl::Status status = WriteLocked(body);
    lock.Release();
    checkpointer_.CopyIfDue();
    return status;
  }

  bool exclusive() const override { return true; }

  absl::Status CheckRoom() override {
    RETURN_IF_ERROR(files_->CheckInPlace());
    const absl::MutexLock lock(room_mutex_);
    const VolumeSpace space = files_->Measure(bytes_);
    if (space.room_bytes >= resume_at_bytes_.value_or(space.reserve_bytes)) {
      resume_at_bytes_.reset();
      return absl::OkStatus();
    }
    return resume_at_bytes_ ? NoRoom() : NoteFull(space);
  }

  absl::StatusOr<StoreFigures> Measure() override {
    const VolumeSpace space = files_->Measure(bytes());
    return StoreFigures{.size_bytes = space.store_bytes,
                        .free_bytes = space.free_bytes,
                        .reserve_bytes = space.reserve_bytes,
                        .damaged = damaged_};
  }

  absl::StatusOr<bool> Shrink(KeepGoing keep_going) override {
    ASSIGN_OR_RETURN(const bool cut, CutUnusedPages(keep_going));
    const absl::MutexLock lock(mutex_);
    RETURN_IF_ERROR(files_->CheckInPlace());
    if (!keep_going() || !checkpointer_.EmptyLog()) return false;
    if (cut || !HasNewUnusedPages()) return true;
    // That needs no room, and may make the room for a rewrite.
    if (absl::Status punched = files_->PunchOutUnusedPages(); !punched.ok()) {
      if (absl::IsDataLoss(punched)) damaged_ = true;
      return punched;
    }
    punched_bytes_ = bytes().unused;
    if (!damaged_ && CanRewrite())
      RETURN_IF_ERROR(Rewrite(keep_going).status());
    return true;
  }

  absl::Status Repair(KeepGoing keep_going) override {
    if (!damaged_) return absl::OkStatus();
    const absl::MutexLock repairing(repair_mutex_);
    ASSIGN_OR_RETURN(const Connection reader, NewReader());
    if (!losses_) {
      ASSIGN_OR_RETURN(losses_, CopyReadable(*reader, nullptr, keep_going));
      LogDamage(*losses_, CanRewrite());
    }
    ASSIGN_OR_RETURN(const bool needed, HasAnyRun(*reader, *losses_));
    if (needed || !CanRewrite()) return absl::OkStatus();
    const absl::MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(losses_, Rewrite(keep_going));
    if (losses_) LogDamage(*losses_, /*rebuilds=*/true);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<StoreBackup>> StartBackup() override {
    ASSIGN_OR_RETURN(Connection reader, NewReader());
    if (HasRoomForCopies(1)) {
      auto backup = BackUpByCopy(*reader, folder_);
      NoteDamage(*reader);
      if (!absl::IsUnavailable(backup.status())) return backup;
    }
    if (absl::Status pages = CheckPages(*reader); !pages.ok()) {
      if (!absl::IsDataLoss(pages)) return pages;
      damaged_ = true;
      return BackUpByTemporaryCopy(*reader);
    }
    const absl::MutexLock lock(mutex_);
    return BackUpPages(std::move(reader), *files_, checkpointer_);
  }

  std::string Describe() const override { return folder_.lexically_normal(); }

 private:
  // A connection opens the files by their names.
  absl::StatusOr<Connection> NewReader() const {
    RETURN_IF_ERROR(files_->CheckInPlace());
    return OpenConnection(folder_, SQLITE_OPEN_READONLY, kReaderBusyTimeoutMs,
                          kReaderCacheKib);
  }

  void NoteDamage(SqliteConnection& connection) {
    if (connection.TakeMetDamage()) damaged_ = true;
  }

  DatabaseBytes bytes() const ABSL_LOCKS_EXCLUDED(room_mutex_) {
    const absl::MutexLock lock(room_mutex_);
    return bytes_;
  }

  void SetBytes(DatabaseBytes bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    punched_bytes_ = std::min(punched_bytes_, bytes.unused);
    const absl::MutexLock lock(room_mutex_);
    bytes_ = bytes;
  }

  absl::Status WriteLocked(Body body) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    RETURN_IF_ERROR(files_->CheckInPlace());
    SqliteConnection& writer = *writer_;
    const int64_t changes = sqlite3_total_changes64(writer.handle());
    DatabaseBytes needed;
    absl::Status status = writer.Write([&](Transaction& transaction) {
      RETURN_IF_ERROR(body(transaction));
      // An error that the body did not see may have ended the transaction.
      RETURN_IF_ERROR(transaction.Query(
          "SELECT 1", {}, [](const SqlRow&) { return absl::OkStatus(); }));
      ASSIGN_OR_RETURN(needed, MeasureDatabase(writer));
      RETURN_IF_ERROR(CheckGrowth(needed));
      return sqlite3_total_changes64(writer.handle()) == changes
                 ? absl::OkStatus()
                 : NumberCommit(writer, writer);
    });
    NoteDamage(writer);
    // On a full disk, an emptied log is the only room for a deletion.
    if (absl::IsUnavailable(status)) checkpointer_.CopyNow();
    RETURN_IF_ERROR(status);
    SetBytes(needed);
    const absl::Status in_place = files_->CheckInPlace();
    return in_place.ok() ? in_place : absl::UnknownError(in_place.message());
  }

  // Gives `target` the number that follows the writer's last commit.
  absl::Status NumberCommit(SqliteConnection& writer,
                            SqliteConnection& target) {
    ASSIGN_OR_RETURN(const int64_t last, CommitNumber(writer));
    const int64_t number = (last + 1) % kCommitNumbers;
    files_->NoteCommit(number);
    return target.RunScript(absl::StrCat("PRAGMA default_cache_size = ", number,
                                         "; PRAGMA cache_size = -",
                                         kWriterCacheKib));
  }

  // A commit that fits in the log but not in the database would never leave the
  // log, and then not even a deletion would fit.
  absl::Status CheckGrowth(DatabaseBytes needed)
      ABSL_LOCKS_EXCLUDED(room_mutex_) {
    const absl::MutexLock lock(room_mutex_);
    const int64_t growth_bytes = needed.used() - bytes_.used();
    if (growth_bytes <= 0) return absl::OkStatus();
    const VolumeSpace space = files_->Measure(needed);
    if (space.room_bytes - growth_bytes >= space.reserve_bytes / 2)
      return absl::OkStatus();
    return NoteFull(files_->Measure(bytes_));
  }

  // It stays full until space has really come free, so that health is steady.
  absl::Status NoteFull(const VolumeSpace& space)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(room_mutex_) {
    const int64_t reserve_bytes = space.reserve_bytes;
    resume_at_bytes_ =
        std::clamp(space.room_bytes, reserve_bytes, 3 * reserve_bytes) +
        reserve_bytes / 2;
    return NoRoom();
  }

  // Moves pages from the end of the file into unused ones. False for a database
  // that was made without the means, or whose damage may be in the way.
  absl::StatusOr<bool> CutUnusedPages(KeepGoing keep_going) {
    const int64_t step_pages = std::clamp<int64_t>(
        files_->Measure(bytes()).reserve_bytes / 8 / files_->page_bytes(), 1,
        1024);
    const std::string step =
        absl::StrCat("PRAGMA incremental_vacuum(", step_pages, ")");
    for (int64_t before = INT64_MAX; keep_going();) {
      const int64_t unused_bytes = bytes().unused;
      if (unused_bytes == 0) break;
      if (damaged_ || unused_bytes == std::exchange(before, unused_bytes))
        return false;
      const absl::Status status = Write([&](Transaction&) {
        mutex_.AssertHeld();
        return writer_->RunScript(step);
      });
      if (!status.ok()) return false;
    }
    return true;
  }

  // Punching goes through all unused pages, so it waits for a fair part more.
  bool HasNewUnusedPages() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const absl::MutexLock lock(room_mutex_);
    return bytes_.unused >
           punched_bytes_ + (resume_at_bytes_ ? 0 : punched_bytes_ / 16);
  }

  bool HasRoomForCopies(int copies) const {
    const DatabaseBytes needed = bytes();
    const VolumeSpace space = files_->Measure(needed);
    return space.free_bytes.value_or(INT64_MAX) - copies * needed.used() >
           2 * space.reserve_bytes;
  }

  // The copy goes to a file, and from there through the log.
  bool CanRewrite() const {
    return bytes().used() <= kLargestRewriteBytes && HasRoomForCopies(2);
  }

  // Replaces the database with a compact copy that can shrink, unless that
  // would lose a run: then it returns what.
  absl::StatusOr<std::optional<Losses>> Rewrite(KeepGoing keep_going)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ASSIGN_OR_RETURN(const Connection reader, NewReader());
    ASSIGN_OR_RETURN(const auto scratch, ScratchDatabase::Create(folder_));
    SqliteConnection& copy = scratch->connection();
    ASSIGN_OR_RETURN(Losses losses, CopyReadable(*reader, &copy, keep_going));
    NoteDamage(*reader);
    if (!losses.runs.empty()) {
      damaged_ = true;
      return losses;
    }
    RETURN_IF_ERROR(NumberCommit(*writer_, copy));
    RETURN_IF_ERROR(writer_->ReplaceWith(copy));
    ASSIGN_OR_RETURN(const DatabaseBytes needed, MeasureDatabase(*writer_));
    SetBytes(needed);
    damaged_ = false;
    checkpointer_.EmptyLog();
    Log(LogLevel::kInfo, "rewrote the store", {{"bytes", needed.total}});
    return std::nullopt;
  }

  // In this order, the writer closes after the other connections, and so
  // removes the log, and the lock goes last.
  const fs::path folder_;
  const FileDescriptor lock_;
  const std::unique_ptr<SqliteFiles> files_;
  absl::Mutex mutex_;
  const Connection writer_ ABSL_PT_GUARDED_BY(mutex_);
  int64_t punched_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  Checkpointer checkpointer_;
  Pool<SqliteConnection> readers_;

  mutable absl::Mutex room_mutex_ ABSL_ACQUIRED_AFTER(mutex_);
  DatabaseBytes bytes_ ABSL_GUARDED_BY(room_mutex_);
  // Set while it is full: the room at which it takes pushes again.
  std::optional<int64_t> resume_at_bytes_ ABSL_GUARDED_BY(room_mutex_);

  std::atomic<bool> damaged_;
  absl::Mutex repair_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  std::optional<Losses> losses_ ABSL_GUARDED_BY(repair_mutex_);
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

  absl::StatusOr<StoreFigures> Measure() override {
    absl::MutexLock lock(mutex_);
    ASSIGN_OR_RETURN(const DatabaseBytes bytes, MeasureDatabase(*connection_));
    return StoreFigures{.size_bytes = bytes.total};
  }

  absl::StatusOr<std::unique_ptr<StoreBackup>> StartBackup() override {
    absl::MutexLock lock(mutex_);
    return BackUpByTemporaryCopy(*connection_);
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
