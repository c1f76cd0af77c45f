#ifndef STEPSCOPE_SERVICE_REGISTRY_KEPT_MERGES_H_
#define STEPSCOPE_SERVICE_REGISTRY_KEPT_MERGES_H_

#include <algorithm>
#include <cstddef>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

struct KeptMerge;  // See query/run_merge.cc.

// The merged totals of models' runs, for the next query that asks the same. The
// least recently used go first. Thread-safe.
class KeptMerges {
 public:
  explicit KeptMerges(size_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if there is none.
  std::shared_ptr<const KeptMerge> Find(std::string_view key)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return found->merge;
  }

  void Keep(std::string key, std::shared_ptr<const KeptMerge> merge,
            size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_) {
    constexpr size_t kMostEntries = 256;
    std::list<Entry> dropped;  // Freed after the lock is released.
    const absl::MutexLock lock(mutex_);
    const auto old = std::ranges::find(entries_, key, &Entry::key);
    if (old != entries_.end()) dropped.splice(dropped.end(), entries_, old);
    if (bytes > max_bytes_) return;
    entries_.push_front({std::move(key), std::move(merge), bytes});
    auto end = entries_.begin();
    for (size_t count = 0, held_bytes = 0; end != entries_.end(); ++end) {
      held_bytes += end->bytes;
      if (held_bytes > max_bytes_ || ++count > kMostEntries) break;
    }
    dropped.splice(dropped.end(), entries_, end, entries_.end());
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const KeptMerge> merge;
    size_t bytes = 0;
  };

  const size_t max_bytes_;
  absl::Mutex mutex_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);  // Newest first.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_KEPT_MERGES_H_
