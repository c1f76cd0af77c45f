#ifndef STEPSCOPE_SERVICE_INGEST_COMMITTER_H_
#define STEPSCOPE_SERVICE_INGEST_COMMITTER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "service/ingest/push.h"
#include "service/metrics/counters.h"
#include "service/registry/context.h"

namespace stepscope {

// Calls `push.done` with `push.ack`, and notes a rejection.
void Acknowledge(Context& context, Push& push);

// Commits pushes in order of arrival, on one thread. Each transaction takes all
// that is waiting: so a push commits at once when the server is idle, and many
// share one sync under load. Thread-safe.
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
  void CommitBatch(const Batch& batch);
  // Learns whether the last batch, whose answer was lost, did commit.
  absl::Status Resolve(std::span<const int64_t> locks)
      ABSL_LOCKS_EXCLUDED(mutex_);

  Context& context_;
  const int64_t writer_id_;
  int64_t batch_number_ = 0;  // Only the thread uses it.

  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::deque<std::unique_ptr<Push>> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  GaugeWatch watch_{Gauge::kQueueLength, "commit", [this] {
                      const absl::MutexLock lock(mutex_);
                      return waiting_.size();
                    }};
  std::jthread thread_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_COMMITTER_H_
