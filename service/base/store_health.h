#ifndef STEPSCOPE_SERVICE_BASE_STORE_HEALTH_H_
#define STEPSCOPE_SERVICE_BASE_STORE_HEALTH_H_

#include <atomic>
#include <functional>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "service/base/log.h"

namespace stepscope {

// Whether the store takes writes, going by the last that was tried. Logs each
// change once. Thread-safe.
class StoreHealth {
 public:
  using Listener = std::function<void(bool healthy)>;

  // Replaces the listener, which may be null, and calls it at once.
  void Listen(Listener listener) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    listener_ = std::move(listener);
    if (listener_) listener_(healthy_);
  }

  void Report(const absl::Status& write) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    last_ = write;
    if (healthy_.exchange(write.ok()) == write.ok()) return;
    if (write.ok()) {
      Log(LogLevel::kInfo, "the store takes writes again");
    } else {
      Log(LogLevel::kError, "the store takes no writes",
          {{"cause", write.message()}});
    }
    if (listener_) listener_(write.ok());
  }

  bool healthy() const { return healthy_; }

  // The last report.
  absl::Status status() const ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    return last_;
  }

 private:
  mutable absl::Mutex mutex_;
  absl::Status last_ ABSL_GUARDED_BY(mutex_);
  Listener listener_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> healthy_ = true;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_STORE_HEALTH_H_
