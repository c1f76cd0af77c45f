#ifndef STEPSCOPE_SERVICE_BASE_LOG_THROTTLE_H_
#define STEPSCOPE_SERVICE_BASE_LOG_THROTTLE_H_

#include <atomic>
#include <cstdint>
#include <ctime>

namespace stepscope {

// Keeps what clients can cause to a log line a second. Thread-safe.
class LogThrottle {
 public:
  // Counts an event. Returns how many a line would now stand for, or 0 if none
  // is due.
  int64_t Count() {
    ++unlogged_;
    const std::time_t now_s = std::time(nullptr);
    return logged_s_.exchange(now_s) == now_s ? 0 : unlogged_.exchange(0);
  }

 private:
  std::atomic<int64_t> unlogged_ = 0;
  std::atomic<std::time_t> logged_s_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_LOG_THROTTLE_H_
