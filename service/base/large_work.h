#ifndef STEPSCOPE_SERVICE_BASE_LARGE_WORK_H_
#define STEPSCOPE_SERVICE_BASE_LARGE_WORK_H_

#include <cstddef>
#include <list>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// The memory that large requests and large queries take turns at. One that asks
// for more than all of it gets all of it. Thread-safe.
class LargeWork {
 public:
  // What one of them holds, until this is destroyed. For one thread at a time.
  class Lease {
   public:
    Lease() = default;
    Lease(const Lease&) = delete;
    ~Lease() { Release(); }

    void Release();

   private:
    friend LargeWork;

    LargeWork* owner_ = nullptr;
    size_t bytes_ = 0;
  };

  explicit LargeWork(size_t share_bytes) : share_bytes_(share_bytes) {}

  // Makes `lease` cover `bytes`, if that needs no waiting.
  bool TryToCover(Lease& lease, size_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);
  // Gives up what `lease` has, so that no two can wait for each other, and
  // waits for its turn or for an error of `go_on`.
  absl::Status Cover(Lease& lease, size_t bytes,
                     absl::FunctionRef<absl::Status()> go_on)
      ABSL_LOCKS_EXCLUDED(mutex_);

  size_t held_bytes() const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  void Grant(Lease& lease, size_t bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t share_bytes_;

  mutable absl::Mutex mutex_;
  size_t held_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  std::list<const Lease*> waiting_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_LARGE_WORK_H_
