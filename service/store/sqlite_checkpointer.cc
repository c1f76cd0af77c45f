#include "service/store/sqlite_checkpointer.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

namespace stepscope {
namespace {

// The log is copied to the database once it holds this much, or a quarter of
// its limit.
constexpr int64_t kCheckpointBytes = 4 << 20;

// Before 3.51.3, a checkpoint beside a write could lose that write: see
// https://sqlite.org/wal.html#walresetbug
static_assert(SQLITE_VERSION_NUMBER >= 3'051'003);

}  // namespace

Checkpointer::Checkpointer(std::unique_ptr<SqliteConnection> connection,
                           sqlite3* writer, SqliteFiles& files,
                           int64_t log_limit_bytes)
    : files_(files),
      limit_bytes_(log_limit_bytes),
      connection_(std::move(connection)) {
  sqlite3_wal_hook(writer, &AfterCommit, this);
}

void Checkpointer::CopyIfDue() {
  if (!due_.exchange(false) || !mutex_.try_lock()) return;
  Copy(SQLITE_CHECKPOINT_PASSIVE);
  mutex_.unlock();
}

bool Checkpointer::CopyNow() {
  const absl::MutexLock lock(mutex_);
  return Copy(SQLITE_CHECKPOINT_PASSIVE);
}

bool Checkpointer::EmptyLog() {
  const absl::MutexLock lock(mutex_);
  // On a volume that others fill, the log's blocks are the room for a deletion.
  const VolumeSpace space = files_.Measure(DatabaseBytes());
  const bool keep_blocks =
      space.free_bytes.value_or(INT64_MAX) < space.reserve_bytes &&
      space.log_bytes <= limit_bytes_;
  // The second waits for readers. The first finds out if a long one is there.
  return Copy(SQLITE_CHECKPOINT_PASSIVE) &&
         Copy(keep_blocks ? SQLITE_CHECKPOINT_RESTART
                          : SQLITE_CHECKPOINT_TRUNCATE);
}

absl::Status Checkpointer::Pause(
    absl::FunctionRef<absl::Status(Progress)> visit) {
  const absl::MutexLock lock(mutex_);
  Progress progress;
  if (sqlite3_wal_checkpoint_v2(connection_->handle(), nullptr,
                                SQLITE_CHECKPOINT_NOOP, &progress.written,
                                &progress.copied) != SQLITE_OK) {
    return absl::UnavailableError("the store's log cannot be read");
  }
  return visit(progress);
}

int Checkpointer::AfterCommit(void* self, sqlite3* /*writer*/,
                              const char* /*schema*/, int log_pages) {
  static_cast<Checkpointer*>(self)->NoteLogSize(log_pages);
  return SQLITE_OK;
}

void Checkpointer::NoteLogSize(int log_pages) {
  const int64_t log_bytes = log_pages * files_.page_bytes();
  if (log_bytes < std::min(kCheckpointBytes, limit_bytes_ / 4)) {
    wait_at_bytes_ = limit_bytes_;
  } else if (log_bytes < wait_at_bytes_) {
    due_ = true;
  } else {
    // SQLite starts the log afresh only at an instant when nobody uses it,
    // which overlapping reads may never leave. A long read, such as a backup,
    // outlasts the wait: do not repeat it soon.
    wait_at_bytes_ = log_bytes + limit_bytes_;
    const absl::MutexLock lock(mutex_);
    Copy(SQLITE_CHECKPOINT_RESTART);
  }
}

bool Checkpointer::Copy(int mode) {
  if (!files_.CheckContent().ok()) return false;
  Progress progress;
  const int code =
      sqlite3_wal_checkpoint_v2(connection_->handle(), nullptr, mode,
                                &progress.written, &progress.copied);
  files_.NoteCheckpoint();
  return code == SQLITE_OK && progress.copied == progress.written;
}

}  // namespace stepscope
