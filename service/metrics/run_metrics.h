// The series of the runs heard of lately. Scrapes drive the work, but it is
// done on a thread of its own and on a budget: however many runs and scrapers
// there are, it takes at most 2% of a core, and a slow store delays no scrape
// for long. Thread-safe.
#ifndef STEPSCOPE_SERVICE_METRICS_RUN_METRICS_H_
#define STEPSCOPE_SERVICE_METRICS_RUN_METRICS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "prometheus/metric_family.h"
#include "service/base/worker_pool.h"
#include "service/metrics/options.h"
#include "service/metrics/run_series.h"
#include "service/registry/context.h"

namespace stepscope {

class RunMetrics {
 public:
  RunMetrics(Context& context, const MetricsOptions& options)
      : context_(context), options_(options) {}
  ~RunMetrics() { stopping_ = true; }

  // Waits a short while for the figures that Collect would give to be brought
  // up to date.
  void AwaitRefresh(const Context::ModelFilter& may_see)
      ABSL_LOCKS_EXCLUDED(mutex_);
  std::vector<prometheus::MetricFamily> Collect(
      const Context::ModelFilter& may_see) ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  struct Entry {
    bool has_stale_steps() const {
      return is_live && read_serial != row.next_serial;
    }
    // Time alone can make a run silent.
    bool has_stale_state() const {
      return read_heard_us != row.heard_us ||
             state.is_false_start != row.has_false_start() ||
             (!state.is_final && !was_tried);
    }
    bool is_stale() const { return has_stale_steps() || has_stale_state(); }
    size_t series() const {
      return kActivitySeries + state.series.size() + recent.size();
    }

    RunRow row;
    bool is_live = false;  // It pushed within the window.
    std::vector<RunSeries> recent;
    int64_t read_serial = -1;  // The row's, when `recent` was read.
    StateSeries state;
    int64_t read_heard_us = 0;  // The row's, when `state` was read.
    // When it was last read or failed to be, or else first seen.
    uint64_t turn = 0;
    bool was_tried = false;  // In this refresh.
  };

  void Refresh() ABSL_LOCKS_EXCLUDED(mutex_);
  absl::Status ReadRuns(Context& context, absl::Time deadline)
      ABSL_LOCKS_EXCLUDED(mutex_);
  void ReadRun(Context& context, const RunRow& run) ABSL_LOCKS_EXCLUDED(mutex_);
  void TakeRows(std::vector<RunRow> rows) ABSL_LOCKS_EXCLUDED(mutex_);
  // The runs that are out of date and that a waiting scrape has room for, the
  // longest untried first. Once they are read, there may be room for more.
  std::vector<RunRow> RunsToRead() ABSL_LOCKS_EXCLUDED(mutex_);

  Context& context_;
  const MetricsOptions options_;
  std::atomic<bool> stopping_ = false;
  // When the work so far will have been paid for. Only the thread uses it.
  absl::Time paid_until_ = absl::InfinitePast();

  absl::Mutex mutex_;
  std::map<int64_t, Entry> runs_ ABSL_GUARDED_BY(mutex_);  // By id.
  // All of them, those to keep first.
  std::vector<const Entry*> order_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_turn_ ABSL_GUARDED_BY(mutex_) = 0;
  // What each of the scrapes that wait may see.
  std::list<const Context::ModelFilter*> scrapes_ ABSL_GUARDED_BY(mutex_);
  bool at_rest_ ABSL_GUARDED_BY(mutex_) = true;
  bool listed_ ABSL_GUARDED_BY(mutex_) = true;  // At the last try.

  WorkerPool thread_{"metrics", 1, Urgency::kBackground};
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_RUN_METRICS_H_
