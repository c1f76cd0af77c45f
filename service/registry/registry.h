// The runs that are in memory, by model, in shards. It is only a cache: the
// store is the truth, and any run may be dropped at any time. A shard's lock
// covers a look-up and nothing else. Thread-safe.
#ifndef STEPSCOPE_SERVICE_REGISTRY_REGISTRY_H_
#define STEPSCOPE_SERVICE_REGISTRY_REGISTRY_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/base/optimization.h"
#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "service/base/options.h"
#include "service/registry/dictionary_cache.h"
#include "service/registry/import_caches.h"
#include "service/registry/live_totals.h"
#include "service/tables/runs.h"

namespace stepscope {

struct LiveRun {
  LiveRun(RunIdentity identity, CatalogLimits limits)
      : identity(identity), dictionary(limits) {}

  const RunIdentity identity;
  DictionaryCache dictionary;
  ImportCaches imports;
  LiveTotals totals;
};

class Registry {
 public:
  explicit Registry(const Options& options) : options_(options) {}

  // Null if it is not in memory. The store may no longer have it.
  std::shared_ptr<LiveRun> Find(std::string_view model, std::string_view run);
  // `run` has been committed.
  std::shared_ptr<LiveRun> Get(const RunRow& run);
  void Forget(std::string_view model, std::string_view run, int64_t id);

  // Drops idle runs, and then the least recently used until the rest fit.
  void Trim(size_t max_bytes);
  void Trim() { Trim(max_bytes_); }
  // Whoever adds to a run says so, since much can be added between two trims.
  void Grew(size_t bytes);

  // One at least as new as `run`, which `transaction` read.
  absl::StatusOr<DictionarySnapshot> DictionaryOf(Transaction& transaction,
                                                  const RunRow& run);

 private:
  struct Entry {
    std::shared_ptr<LiveRun> run;
    int64_t used_us = 0;
  };
  using Runs = absl::flat_hash_map<std::string, Entry>;

  struct ABSL_CACHELINE_ALIGNED Shard {
    absl::Mutex mutex;
    absl::flat_hash_map<std::string, Runs> models ABSL_GUARDED_BY(mutex);
  };

  Shard& ShardOf(std::string_view model);

  const Options& options_;
  // The cache may grow by an eighth of its share before it is trimmed.
  const size_t slack_bytes_ = options_.Memory().runs_bytes / 8;
  const size_t max_bytes_ = options_.Memory().runs_bytes - slack_bytes_;
  std::atomic<size_t> untrimmed_bytes_ = 0;
  std::array<Shard, 64> shards_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_REGISTRY_H_
