#ifndef STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_
#define STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// Rows of a table that later pages will give, as they were at one moment.
struct OpenTable {
  struct Row {
    std::string message;  // Serialized.
    uint64_t digest = 0;  // Of the table up to and including this row.
  };

  // Of the whole table: just past the last of `rows`.
  size_t end_row() const { return first_row + rows.size(); }

  std::string question;  // What the table answers.
  std::string head;      // The serialized reply, without rows.
  size_t total_rows = 0;
  size_t first_row = 0;
  std::deque<Row> rows;
  size_t bytes = 0;  // What OpenTables has counted.
};

// Keeps tables between their pages. It is a cache: any table may be gone. All
// tables stay within `max_bytes`, from their first row until their last reader
// lets go. Thread-safe.
class OpenTables {
 public:
  explicit OpenTables(size_t max_bytes) : max_bytes_(max_bytes) {}

  // An empty table, which must not outlive this object.
  std::shared_ptr<OpenTable> Start();
  // False if there is no room. One table gets at most half of it.
  [[nodiscard]] bool Add(OpenTable::Row row, OpenTable& table)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the id by which to look for the table.
  uint64_t Keep(std::shared_ptr<OpenTable> table, int64_t now_us)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // Null unless it is still here, and answers `question`.
  std::shared_ptr<const OpenTable> Find(uint64_t id, std::string_view question,
                                        int64_t now_us)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Close(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  // Call it now and then.
  void CloseOld(int64_t now_us) ABSL_LOCKS_EXCLUDED(mutex_);

  size_t held_bytes() const { return held_bytes_; }

 private:
  struct Entry {
    uint64_t id = 0;
    std::shared_ptr<const OpenTable> table;
    int64_t used_us = 0;
  };

  // Closes other tables if it must. False if that does not make room.
  bool Count(size_t bytes, OpenTable& table)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t max_bytes_;
  // Grows only under the mutex. A table takes its bytes off as it is destroyed.
  std::atomic<size_t> held_bytes_ = 0;
  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Longest unused first.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_
