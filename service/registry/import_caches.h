#ifndef STEPSCOPE_SERVICE_REGISTRY_IMPORT_CACHES_H_
#define STEPSCOPE_SERVICE_REGISTRY_IMPORT_CACHES_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "core/import/stepstats/step_stats.h"
#include "core/step/site_table.h"

namespace stepscope {

// The sites of the steps that one thread has imported.
struct SiteCache {
  explicit SiteCache(size_t max_name_bytes) : sites(max_name_bytes) {}

  SiteTable sites;
  StepStatsImporter step_stats{sites};
};

// What lets ingest skip work on a run's steps: a SiteCache for each thread that
// is busy with it, and the graphs already stored. Thread-safe.
class ImportCaches {
 public:
  // Null if none is free.
  std::unique_ptr<SiteCache> Take() ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    if (caches_.empty()) return nullptr;
    std::unique_ptr<SiteCache> cache = std::move(caches_.back());
    caches_.pop_back();
    return cache;
  }

  void Put(std::unique_ptr<SiteCache> cache) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    caches_.push_back(std::move(cache));
  }

  bool HasGraph(uint64_t fingerprint) const ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    return graphs_.contains(fingerprint);
  }

  void NoteGraphs(std::span<const uint64_t> fingerprints)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    constexpr size_t kMaxGraphs = 1 << 18;
    const absl::MutexLock lock(mutex_);
    if (graphs_.size() > kMaxGraphs) graphs_.clear();
    graphs_.insert(fingerprints.begin(), fingerprints.end());
  }

  size_t memory_bytes() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    size_t bytes = graphs_.capacity() * sizeof(uint64_t);
    for (const auto& cache : caches_) bytes += cache->sites.memory_bytes();
    return bytes;
  }

 private:
  mutable absl::Mutex mutex_;
  std::vector<std::unique_ptr<SiteCache>> caches_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<uint64_t> graphs_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_IMPORT_CACHES_H_
