#ifndef STEPSCOPE_SERVICE_BASE_TICKER_H_
#define STEPSCOPE_SERVICE_BASE_TICKER_H_

#include <pthread.h>

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace stepscope {

// A thread that calls `tick` after each `period`, until this is destroyed.
class Ticker {
 public:
  Ticker(const char* name, absl::Duration period, std::function<void()> tick)
      : thread_([this, name, period, tick = std::move(tick)] {
          pthread_setname_np(pthread_self(), name);
          while (!stop_.WaitForNotificationWithTimeout(period)) tick();
        }) {}
  ~Ticker() { stop_.Notify(); }

 private:
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_TICKER_H_
