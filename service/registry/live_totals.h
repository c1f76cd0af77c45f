#ifndef STEPSCOPE_SERVICE_REGISTRY_LIVE_TOTALS_H_
#define STEPSCOPE_SERVICE_REGISTRY_LIVE_TOTALS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/record/step_record.h"
#include "core/stats/stats_calculator.h"
#include "core/views/aggregate.h"
#include "service/store/store.h"
#include "service/tables/dictionary.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"

namespace stepscope {

// A run's lifetime calculator, all workers merged: a cache of the store. The
// first query loads it, and from then on it advances as steps commit, until
// nobody has asked for a while. Most runs are not being looked at, and so cost
// neither its memory nor a second addition of every step. Thread-safe.
class LiveTotals {
 public:
  // The records that one transaction committed, with consecutive serials.
  struct Commit {
    struct Entry {
      Record record;
      StepRecord step;  // If `record` is of a traced step.
    };
    DictionarySnapshot dictionary;
    std::vector<Entry> entries;
  };

  // Commits queue up, since adding many at once is cheaper, until they are
  // enough or someone looks. It never waits for a query. A commit that does not
  // follow on is ignored.
  void Advance(Commit commit) ABSL_LOCKS_EXCLUDED(queue_mutex_, mutex_);

  // A copy that is at least as new as `run`, which `transaction` read, and
  // which `dictionary` covers. Reads only what the cache lacks.
  absl::StatusOr<Aggregate> Get(Transaction& transaction, const RunRow& run,
                                const DictionarySnapshot& dictionary,
                                bool skip_warmup)
      ABSL_LOCKS_EXCLUDED(queue_mutex_, mutex_);

  // Adds what is queued, or lets go of all if nobody asks any more. Call it now
  // and then. Returns the memory that is then held. Ingest calls it too, so
  // while a query is at work it does nothing, and gives its last answer.
  size_t Settle(int64_t now_us) ABSL_LOCKS_EXCLUDED(queue_mutex_, mutex_);

 private:
  struct Totals {
    int64_t next_serial = 0;  // Every record before it is counted.
    DictionarySnapshot dictionary;
    StatsCalculator steady;
    StatsCalculator warmup;
    // A thousand workers' warm-up is slow to load, and diagnoses never want it.
    bool has_warmup = false;
  };

  void ApplyQueued() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_)
      ABSL_LOCKS_EXCLUDED(queue_mutex_);
  absl::Status CatchUp(Transaction& transaction, const RunRow& run,
                       const DictionarySnapshot& dictionary, bool needs_warmup)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable absl::Mutex mutex_ ABSL_ACQUIRED_BEFORE(queue_mutex_);
  std::optional<Totals> totals_ ABSL_GUARDED_BY(mutex_);
  // When Settle first saw that a query had come; unset if it has yet to.
  std::optional<int64_t> queried_us_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> watched_ = false;
  std::atomic<size_t> settled_bytes_ = 0;
  absl::Mutex queue_mutex_;
  std::vector<Commit> queue_ ABSL_GUARDED_BY(queue_mutex_);
  size_t queued_events_ ABSL_GUARDED_BY(queue_mutex_) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_REGISTRY_LIVE_TOTALS_H_
