#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_CHECKPOINTER_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_CHECKPOINTER_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "service/store/sqlite_connection.h"
#include "service/store/sqlite_files.h"

namespace stepscope {

// Keeps the write-ahead log short. It has a connection of its own, so that
// pushes are committed while a fold's large write is copied.
class Checkpointer {
 public:
  // Of the log's frames.
  struct Progress {
    int written = 0;
    int copied = 0;
  };

  // Past `log_limit_bytes`, the writer waits for the readers that keep the log
  // growing.
  Checkpointer(std::unique_ptr<SqliteConnection> connection, sqlite3* writer,
               SqliteFiles& files, int64_t log_limit_bytes);

  // Call after a write, without the writer's lock. The commit stands even if
  // the copy fails.
  void CopyIfDue();

  // Call these three with the writer's lock.
  // Returns whether the database has all of the log now.
  bool CopyNow();
  // The same, and whether no reader needs the log either.
  bool EmptyLog();
  // Calls `visit` while nothing is copied.
  absl::Status Pause(absl::FunctionRef<absl::Status(Progress)> visit);

 private:
  static int AfterCommit(void* self, sqlite3* writer, const char* schema,
                         int log_pages);
  void NoteLogSize(int log_pages);
  bool Copy(int mode) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  SqliteFiles& files_;
  const int64_t limit_bytes_;
  int64_t wait_at_bytes_ = limit_bytes_;  // Under the writer's lock.
  std::atomic<bool> due_ = false;
  absl::Mutex mutex_;
  const std::unique_ptr<SqliteConnection> connection_
      ABSL_PT_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_CHECKPOINTER_H_
