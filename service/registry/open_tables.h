#ifndef STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_
#define STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

struct OpenTable;

// Keeps tables between their pages. Sorting one anew for each page would take
// time for the square of its size. It is a cache: any table may be gone.
// Thread-safe.
class OpenTables {
 public:
  explicit OpenTables(size_t max_bytes) : max_bytes_(max_bytes) {}

  // `question` is what the table answers. Returns the table's id.
  uint64_t Keep(std::string question, std::shared_ptr<const OpenTable> table,
                size_t bytes, int64_t now_us) ABSL_LOCKS_EXCLUDED(mutex_);
  // Null unless it is still here, and answers `question`.
  std::shared_ptr<const OpenTable> Find(uint64_t id, std::string_view question)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void Close(uint64_t id) ABSL_LOCKS_EXCLUDED(mutex_);
  // Call it now and then.
  void CloseOld(int64_t now_us) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    uint64_t id = 0;
    std::string question;
    std::shared_ptr<const OpenTable> table;
    size_t bytes = 0;
    int64_t opened_us = 0;
  };

  const size_t max_bytes_;
  absl::Mutex mutex_;
  std::deque<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Oldest first.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_OPEN_TABLES_H_
