// Keeps the queries under way within their share of memory. Thread-safe.
#ifndef STEPSCOPE_SERVICE_API_QUERY_MEMORY_H_
#define STEPSCOPE_SERVICE_API_QUERY_MEMORY_H_

#include <cstddef>
#include <list>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// Half of the share is split among the threads, so a small query waits only for
// a thread. Large ones take turns at the other half, each on its thread, and
// one that needs more than that runs alone.
class QueryMemory {
 public:
  // What one query holds, until this is destroyed. For one thread at a time.
  class Lease {
   public:
    Lease() = default;
    Lease(const Lease&) = delete;
    ~Lease() { Release(); }

   private:
    friend QueryMemory;

    void Release();

    QueryMemory* owner_ = nullptr;
    size_t bytes_ = 0;
  };

  QueryMemory(size_t share_bytes, size_t threads)
      : large_share_bytes_(share_bytes / 2),
        small_bytes_(share_bytes / 2 / threads) {}

  // Makes `lease` cover `bytes`, if that needs no waiting.
  bool TryToCover(Lease& lease, size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Gives up what `lease` has, so that no two can wait for each other, and
  // waits for its turn or for an error of `go_on`.
  absl::Status Cover(Lease& lease, size_t bytes,
                     absl::FunctionRef<absl::Status()> go_on)
      ABSL_LOCKS_EXCLUDED(mutex_);

  // By large queries.
  size_t held_bytes() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Grant(Lease& lease, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t large_share_bytes_;
  const size_t small_bytes_;

  mutable absl::Mutex mutex_;
  size_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<const Lease*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_QUERY_MEMORY_H_
