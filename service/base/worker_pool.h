#ifndef STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_
#define STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_

#include <cstddef>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"
#include "service/base/fair_queue.h"

namespace stepscope {

// Whether someone sits waiting for a thread's work.
enum class Urgency { kInteractive, kBackground };

// `name`, of at most 15 characters, is what profilers show.
void SetUpThisThread(const char* name, Urgency urgency);

// A fixed number of threads, on which parties take turns: see FairQueue.
class WorkerPool {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  WorkerPool(const char* name, size_t threads, Urgency urgency);
  // Runs what is queued first.
  ~WorkerPool();

  void Run(Task task) { Run("", std::move(task)); }
  void Run(std::string_view party, Task task, std::string_view topic = "")
      ABSL_LOCKS_EXCLUDED(mutex_);
  size_t queued() const ABSL_LOCKS_EXCLUDED(mutex_);
  size_t queued(std::string_view party) const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  Task Next() ABSL_LOCKS_EXCLUDED(mutex_);

  mutable absl::Mutex mutex_;
  absl::CondVar wake_;
  FairQueue<Task> tasks_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_
