#ifndef STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_
#define STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace stepscope {

// Spaces out heartbeats, so that a large fleet's cost no more than a small
// one's. Most of that cost is gRPC's, for each call. Thread-safe.
class HeartbeatPace {
 public:
  // Takes a heartbeat's own period, and gives the one to ask for.
  int64_t NextPeriodUs(int64_t period_us, int64_t steady_us)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    if (const int64_t window_us = steady_us - start_us_;
        window_us >= kWindowUs) {
      // Each worker's periods add up to the time that has passed. Workers beat
      // in bunches, so one window's count is believed only if it is higher.
      workers_ = std::max(std::exchange(periods_us_, 0) / window_us,
                          workers_ - workers_ / 16);
      start_us_ = steady_us;
    }
    periods_us_ += std::min(period_us, kLongestUs);
    return std::clamp(workers_ * 1'000'000 / kMostPerSecond, kShortestUs,
                      kLongestUs);
  }

 private:
  static constexpr int64_t kMostPerSecond = 600;
  static constexpr int64_t kShortestUs = 5'000'000;
  static constexpr int64_t kLongestUs = 30'000'000;
  static constexpr int64_t kWindowUs = 10'000'000;

  absl::Mutex mutex_;
  int64_t start_us_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t periods_us_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t workers_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_HEARTBEAT_PACE_H_
