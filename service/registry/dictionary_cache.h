#ifndef STEPSCOPE_SERVICE_REGISTRY_DICTIONARY_CACHE_H_
#define STEPSCOPE_SERVICE_REGISTRY_DICTIONARY_CACHE_H_

#include <cstddef>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/record/catalog_builder.h"
#include "service/store/store.h"
#include "service/tables/dictionary.h"
#include "service/tables/runs.h"

namespace stepscope {

// Keeps a run's Dictionary between uses. Whoever must change it takes it out,
// and puts it back once all that it holds is committed. So no lock is held over
// a transaction, readers never see what may yet be rolled back, and a failure
// needs no undoing. It is for one RunIdentity. Thread-safe.
class DictionaryCache {
 public:
  explicit DictionaryCache(CatalogLimits limits) : limits_(limits) {}

  // An empty one, if the cached one is out.
  std::unique_ptr<Dictionary> Take() ABSL_LOCKS_EXCLUDED(mutex_);
  void Put(std::unique_ptr<Dictionary> dictionary) ABSL_LOCKS_EXCLUDED(mutex_);

  // The newest that was put, if any was.
  std::optional<DictionarySnapshot> Peek() const ABSL_LOCKS_EXCLUDED(mutex_);
  // One at least as new as `run`.
  absl::StatusOr<DictionarySnapshot> Get(Transaction& transaction,
                                         const RunRow& run)
      ABSL_LOCKS_EXCLUDED(mutex_);

  size_t memory_bytes() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  const CatalogLimits limits_;
  mutable absl::Mutex mutex_;
  std::unique_ptr<Dictionary> dictionary_ ABSL_GUARDED_BY(mutex_);
  std::optional<DictionarySnapshot> snapshot_ ABSL_GUARDED_BY(mutex_);
  size_t memory_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_DICTIONARY_CACHE_H_
