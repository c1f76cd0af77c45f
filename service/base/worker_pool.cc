#include "service/base/worker_pool.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <cstddef>
#include <string>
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

void WorkerPool::Run(std::string_view party, Task task) {
  const absl::MutexLock lock(mutex_);
  auto found = parties_.find(party);
  if (found == parties_.end()) {
    Party& added = turns_.emplace_back(Party{.name = std::string(party)});
    found = parties_.emplace(added.name, &added).first;
  }
  found->second->tasks.push_back(std::move(task));
  ++queued_;
  wake_.Signal();
}

size_t WorkerPool::queued() const {
  const absl::MutexLock lock(mutex_);
  return queued_;
}

size_t WorkerPool::queued(std::string_view party) const {
  const absl::MutexLock lock(mutex_);
  const auto found = parties_.find(party);
  return found == parties_.end() ? 0 : found->second->tasks.size();
}

WorkerPool::Task WorkerPool::Next() {
  const absl::MutexLock lock(mutex_);
  while (turns_.empty() && !stopping_) wake_.Wait(&mutex_);
  if (turns_.empty()) return nullptr;
  Party& party = turns_.front();
  Task task = std::move(party.tasks.front());
  party.tasks.pop_front();
  --queued_;
  if (party.tasks.empty()) {
    parties_.erase(party.name);
    turns_.pop_front();
  } else {
    turns_.splice(turns_.end(), turns_, turns_.begin());
  }
  return task;
}

}  // namespace stepscope
