#ifndef STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_
#define STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_

#include <algorithm>
#include <cstdint>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// Spaces out heartbeats, so that a large fleet's cost no more than a small
// one's. Most of that cost is gRPC's, for each call. Thread-safe.
class HeartbeatPace {
 public:
  // Notes a heartbeat of the worker with this hash, and gives the period to ask
  // of it.
  int64_t NextPeriodS(uint64_t worker, int64_t steady_us)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    if (const int64_t age_us = steady_us - start_us_; age_us >= kWindowUs) {
      heard_before_ = age_us < 2 * kWindowUs ? std::ssize(heard_) : 0;
      heard_.clear();
      start_us_ = steady_us;
    }
    if (std::ssize(heard_) < kLongestS * kMostPerSecond) heard_.insert(worker);
    return std::max(
        std::max(std::ssize(heard_), heard_before_) / kMostPerSecond,
        kShortestS);
  }

 private:
  static constexpr int64_t kMostPerSecond = 500;
  static constexpr int64_t kShortestS = 5;
  static constexpr int64_t kLongestS = 30;
  // Every worker is heard in it.
  static constexpr int64_t kWindowUs = 2 * kLongestS * 1'000'000;

  absl::Mutex mutex_;
  int64_t start_us_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::flat_hash_set<uint64_t> heard_ ABSL_GUARDED_BY(mutex_);
  int64_t heard_before_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_
