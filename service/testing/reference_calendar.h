// How far history may have aged, by "The calendar" of docs/storage.md. Unlike
// the service, it knows the true time and every step. Where the page leaves a
// choice, it checks that the store's is allowed, and then goes by that.
#ifndef STEPSCOPE_SERVICE_TESTING_REFERENCE_CALENDAR_H_
#define STEPSCOPE_SERVICE_TESTING_REFERENCE_CALENDAR_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>

namespace stepscope {

class ReferenceCalendar {
 public:
  static constexpr int64_t kMinuteUs = 60'000'000;
  static constexpr int64_t kHourUs = 60 * kMinuteUs;
  static constexpr int64_t kDayUs = 24 * kHourUs;

  // The columns of the table `globals`.
  struct Row {
    int64_t aged_us = 0;
    int64_t expired_us = 0;
    int64_t minutes_from_us = 0;
    int64_t hours_from_us = 0;
    int64_t worker_hours_from_us = 0;
  };
  // One server process.
  struct Server {
    int64_t clock_error_us = 0;
    bool confirmed = false;  // An operator has vouched for its clock.
    // The true time of its last move, and where that left the calendar.
    std::optional<int64_t> moved_us;
    int64_t left_at_us = 0;
  };
  // A server's clock, and its idea of the calendar, in order.
  struct Now {
    int64_t earliest_us = 0;
    int64_t latest_us = 0;
  };

  explicit ReferenceCalendar(std::optional<int64_t> retention_us)
      : retention_us_(retention_us) {}

  // `server` has moved the calendar to `found`, in a store that has steps at
  // `steps_us`. Gives a line for each rule that this breaks.
  std::string Move(Server& server, int64_t true_us,
                   const std::set<int64_t>& steps_us, const Row& found);

  // For a server that has moved the calendar before.
  static Now NowOf(const Server& server, int64_t true_us);

  int64_t time_us() const { return row_.aged_us; }
  // From when windows of this length are kept; of single workers' ops, or else
  // of everything else.
  int64_t KeptFromUs(int64_t length_us, bool of_worker_ops) const;
  // The start of the oldest day within the retention at `time_us`.
  int64_t RetainedFromUs(int64_t time_us) const;

 private:
  std::optional<int64_t> retention_us_;
  Row row_;
  // How far wrong clocks have entitled it to be ahead of the true time.
  int64_t excused_lead_us_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TESTING_REFERENCE_CALENDAR_H_
