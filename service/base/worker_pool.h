#ifndef STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_
#define STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_

#include <cstddef>
#include <deque>
#include <list>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// Whether someone sits waiting for a thread's work.
enum class Urgency { kInteractive, kBackground };

// `name`, of at most 15 characters, is what profilers show.
void SetUpThisThread(const char* name, Urgency urgency);

// A fixed number of threads. Each party's tasks start in order of arrival, and
// parties take turns, however much each has waiting.
class WorkerPool {
 public:
  using Task = absl::AnyInvocable<void() &&>;

  WorkerPool(const char* name, size_t threads, Urgency urgency);
  // Runs what is queued first.
  ~WorkerPool();

  void Run(Task task) { Run("", std::move(task)); }
  void Run(std::string_view party, Task task) ABSL_LOCKS_EXCLUDED(mutex_);
  size_t queued() const ABSL_LOCKS_EXCLUDED(mutex_);
  size_t queued(std::string_view party) const ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Party {
    std::string name;
    std::deque<Task> tasks;
  };

  Task Next() ABSL_LOCKS_EXCLUDED(mutex_);

  mutable absl::Mutex mutex_;
  absl::CondVar wake_;
  // Those with a task waiting, in the order of their turns.
  std::list<Party> turns_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string_view, Party*> parties_
      ABSL_GUARDED_BY(mutex_);
  size_t queued_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_WORKER_POOL_H_
