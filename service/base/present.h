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
  // What a worker's clock may rightly show.
  int64_t conceivable_us = latest_us;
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

  // The calendar stood at `time_us`. If that is only hours from the clock, no
  // stored step can tell which was right: the clock may be in the wrong zone.
  void NoteSetBack(int64_t time_us) {
    if (time_us - options_.NowUs() <= 24 * kToleranceUs)
      former_offset_us_ = time_us - options_.SteadyUs();
  }

  // How far the clock is ahead of the calendar; 0 while it is believed.
  int64_t ClockLeadUs() const { return LeadUs(options_.NowUs()); }

  Present Now() const {
    const int64_t clock_us = options_.NowUs();
    const int64_t calendar_us = clock_us - LeadUs(clock_us);
    Present now{std::min(clock_us, calendar_us),
                std::max(clock_us, calendar_us)};
    if (const int64_t offset_us = former_offset_us_; offset_us != kUnset)
      now.conceivable_us =
          std::max(now.latest_us, options_.SteadyUs() + offset_us);
    return now;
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
  std::atomic<int64_t> former_offset_us_ = kUnset;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_PRESENT_H_
