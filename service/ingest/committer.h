#ifndef STEPSCOPE_SERVICE_INGEST_COMMITTER_H_
#define STEPSCOPE_SERVICE_INGEST_COMMITTER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "service/base/counters.h"
#include "service/ingest/locked_runs.h"
#include "service/ingest/push.h"
#include "service/ingest/suspect_runs.h"
#include "service/registry/context.h"

namespace stepscope {

class RunWriter;

// Calls `push.done` with `push.ack`, and notes a rejection.
void Acknowledge(Context& context, Push& push);

// Commits pushes in order of arrival, on one thread. Each transaction takes all
// that is waiting: so a push commits at once when the server is idle, and many
// share one sync under load. Only routine heartbeats wait a moment for company.
// It waits for no run's lock: the pushes of a run that another writer holds
// stay in the queue, and other runs' pass them. Thread-safe.
class Committer {
 public:
  explicit Committer(Context& context);
  // Commits what is waiting first.
  ~Committer();

  void Commit(std::unique_ptr<Push> push) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  using Batch = std::vector<std::unique_ptr<Push>>;

  // Empty when it is time to stop.
  Batch NextBatch() ABSL_LOCKS_EXCLUDED(mutex_);
  // Takes the pushes whose runs are worth a try at `now`, and says when the
  // first of the others will be.
  Batch TakeDue(LockedRuns::Clock::time_point now,
                LockedRuns::Clock::time_point& next_try)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Leaves in `batch` the pushes that have their answer.
  void CommitBatch(Batch& batch) ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status Write(std::span<const std::unique_ptr<RunWriter>> writers,
                     bool needs_outcome) ABSL_LOCKS_EXCLUDED(mutex_);
  // Returns the pushes of `locked` runs to the queue, or tells them to retry.
  void PutOff(const absl::flat_hash_set<int64_t>& locked, Batch& batch)
      ABSL_LOCKS_EXCLUDED(mutex_);
  // Learns whether the last batch, whose answer was lost, did commit.
  absl::Status Resolve() ABSL_LOCKS_EXCLUDED(mutex_);

  Context& context_;
  const int64_t writer_id_;
  // Only the thread uses these three.
  int64_t batch_number_ = 0;
  LockedRuns locked_runs_;
  SuspectRuns suspects_;

  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::deque<std::unique_ptr<Push>> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  // When what is waiting must be committed.
  LockedRuns::Clock::time_point due_ ABSL_GUARDED_BY(mutex_);
  GaugeWatch watch_{Gauge::kQueueLength, "commit", [this] {
                      const absl::MutexLock lock(mutex_);
                      return waiting_.size();
                    }};
  std::jthread thread_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_COMMITTER_H_
