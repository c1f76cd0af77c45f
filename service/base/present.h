// What time it is, for a server that cannot be sure of its clock.
#ifndef STEPSCOPE_SERVICE_BASE_PRESENT_H_
#define STEPSCOPE_SERVICE_BASE_PRESENT_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>

#include "service/base/options.h"

namespace stepscope {

// The clock's time and the store's calendar's, in order. Whatever refuses or
// drops data goes by the one that spares it.
struct Present {
  int64_t earliest_us = 0;
  int64_t latest_us = earliest_us;
};

// Carries the calendar's time forward on the steady clock. Thread-safe.
class Timekeeper {
 public:
  // A clock that is this near to the calendar is believed.
  static constexpr int64_t kToleranceUs = 3'600'000'000;

  explicit Timekeeper(const Options& options) : options_(options) {}

  void SetCalendar(int64_t time_us) {
    offset_us_ = time_us - options_.SteadyUs();
  }

  // How far the clock is ahead of the calendar; 0 while it is believed.
  int64_t ClockLeadUs() const { return LeadUs(options_.NowUs()); }

  Present Now() const {
    const int64_t clock_us = options_.NowUs();
    const int64_t calendar_us = clock_us - LeadUs(clock_us);
    return {std::min(clock_us, calendar_us), std::max(clock_us, calendar_us)};
  }

 private:
  static constexpr int64_t kUnset = INT64_MIN;

  int64_t LeadUs(int64_t clock_us) const {
    const int64_t offset_us = offset_us_;
    if (offset_us == kUnset) return 0;
    const int64_t lead_us = clock_us - (options_.SteadyUs() + offset_us);
    return std::abs(lead_us) > kToleranceUs ? lead_us : 0;
  }

  const Options& options_;
  std::atomic<int64_t> offset_us_ = kUnset;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_PRESENT_H_
