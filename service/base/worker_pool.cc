#include "service/base/worker_pool.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cstddef>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/synchronization/mutex.h"

namespace stepscope {

// On Linux, both calls affect only the calling thread.
void SetUpThisThread(const char* name, Urgency urgency) {
  pthread_setname_np(pthread_self(), name);
  if (urgency == Urgency::kInteractive) {
    const sched_param no_priority = {};
    sched_setscheduler(0, SCHED_OTHER, &no_priority);
  } else {
    // A third of an interactive thread's share, when they compete.
    constexpr int kNiceness = 5;
    std::ignore = nice(kNiceness);
  }
}

WorkerPool::WorkerPool(const char* name, size_t threads, Urgency urgency) {
  for (size_t i = 0; i < threads; ++i) {
    threads_.emplace_back([this, name, urgency] {
      SetUpThisThread(name, urgency);
      while (Task task = Next()) std::move(task)();
    });
  }
}

WorkerPool::~WorkerPool() {
  const absl::MutexLock lock(mutex_);
  stopping_ = true;
  wake_.SignalAll();
}

void WorkerPool::Run(std::string_view party, Task task,
                     std::string_view topic) {
  const absl::MutexLock lock(mutex_);
  tasks_.Push(party, std::move(task), topic);
  wake_.Signal();
}

size_t WorkerPool::queued() const {
  const absl::MutexLock lock(mutex_);
  return tasks_.size();
}

size_t WorkerPool::queued(std::string_view party) const {
  const absl::MutexLock lock(mutex_);
  return tasks_.size(party);
}

WorkerPool::Task WorkerPool::Next() {
  const absl::MutexLock lock(mutex_);
  while (tasks_.empty() && !stopping_) wake_.Wait(&mutex_);
  return tasks_.empty() ? nullptr : tasks_.Pop();
}

}  // namespace stepscope
