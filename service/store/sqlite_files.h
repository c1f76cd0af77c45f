#ifndef STEPSCOPE_SERVICE_STORE_SQLITE_FILES_H_
#define STEPSCOPE_SERVICE_STORE_SQLITE_FILES_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/store/file_descriptor.h"

namespace stepscope {

// What a database needs, counting the commits that are only in its log.
struct DatabaseBytes {
  int64_t used() const { return total - unused; }

  int64_t total = 0;
  int64_t unused = 0;
};

struct VolumeSpace {
  int64_t store_bytes = 0;
  int64_t log_bytes = 0;
  std::optional<int64_t> free_bytes;  // Some file systems do not say.
  int64_t reserve_bytes = 0;
  // What would be free if the files held only what the database needs.
  int64_t room_bytes = 0;
};

// The database and the log that a server has open, and their volume.
// Thread-safe. It must outlive the connections: closing any descriptor of the
// database drops the POSIX locks that SQLite holds on it.
class SqliteFiles {
 public:
  // `commit_number` is that of the newest commit.
  static absl::StatusOr<std::unique_ptr<SqliteFiles>> Open(
      const std::string& database_path, int64_t commit_number);

  int database() const { return database_.get(); }
  int log() const { return log_.get(); }
  int64_t page_bytes() const { return page_bytes_; }

  // Fails if a restart would not find what is written now. Writes to a file
  // that was removed succeed all the same.
  absl::Status CheckInPlace() const;
  // The part of that which reads need: that nothing was copied over the file.
  absl::Status CheckContent() const;

  // Call before each commit, and after each checkpoint.
  void NoteCommit(int64_t number) { newest_commit_ = number; }
  void NoteCheckpoint();

  VolumeSpace Measure(DatabaseBytes needed) const;

  // Frees the disk blocks of unused pages, leaving the file's length. The log
  // must be empty, and stay so.
  absl::Status PunchOutUnusedPages() const;

 private:
  SqliteFiles(const std::string& database_path, int64_t commit_number);

  const std::string database_path_;
  const std::string log_path_;
  const FileDescriptor database_;
  const FileDescriptor log_;
  int64_t page_bytes_ = 0;
  // The database's own header names a commit between these.
  std::atomic<int64_t> copied_commit_ = 0;
  std::atomic<int64_t> newest_commit_;
};

// Where SQLite keeps the log: beside the file itself, if the path is a link.
std::string LogPath(const std::string& database_path);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_STORE_SQLITE_FILES_H_
