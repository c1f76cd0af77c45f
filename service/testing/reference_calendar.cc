#include "service/testing/reference_calendar.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <string>

#include "absl/strings/str_cat.h"

namespace stepscope {
namespace {

int64_t Floor(int64_t time_us, int64_t length_us) {
  return std::max<int64_t>(time_us, 0) / length_us * length_us;
}

bool HasAny(const std::set<int64_t>& times_us, int64_t from_us,
            int64_t to_us = INT64_MAX) {
  const auto first = times_us.lower_bound(from_us);
  return first != times_us.end() && *first < to_us;
}

}  // namespace

std::string ReferenceCalendar::Move(Server& server, int64_t true_us,
                                    const std::set<int64_t>& steps_us,
                                    const Row& found) {
  std::string faults;
  const auto expect = [&](const char* what, int64_t us, int64_t least_us,
                          int64_t most_us) {
    if (least_us <= us && us <= most_us) return;
    absl::StrAppend(&faults, what, " is ", us, ", not from ", least_us, " to ",
                    most_us, "\n");
  };

  const int64_t clock_us = true_us + server.clock_error_us;
  const int64_t passed_us = true_us - server.moved_us.value_or(true_us);
  const int64_t from_us = server.moved_us
                              ? std::min(server.left_at_us, row_.aged_us)
                              : row_.aged_us;
  const auto at_speed = [&](int speed) {
    return std::max(row_.aged_us, from_us + speed * passed_us);
  };
  // Going no further than this ages nothing.
  const int64_t harmless_us =
      steps_us.empty() ? clock_us : std::min(clock_us, *steps_us.begin());

  int64_t least_us = at_speed(1);
  int64_t most_us = least_us;
  bool set_back = false;
  if (row_.aged_us == 0 || std::abs(clock_us - at_speed(1)) <= kHourUs) {
    least_us = most_us = std::max(row_.aged_us, clock_us);
  } else if (server.confirmed) {
    set_back = clock_us < at_speed(1);
    least_us = most_us = clock_us;
  } else if (clock_us > at_speed(1)) {
    const int64_t catching_up_us = std::min(clock_us, at_speed(2));
    const bool steps_agree = HasAny(steps_us, at_speed(1) + kHourUs + 1);
    if (steps_agree) least_us = catching_up_us;
    most_us = std::max(catching_up_us, harmless_us);
  } else {
    const int64_t later_us = clock_us + kHourUs;
    const bool may = !HasAny(steps_us, later_us, KeptFromUs(kMinuteUs, false));
    set_back =
        !HasAny(steps_us, later_us) || (may && found.aged_us == clock_us);
    if (set_back) least_us = most_us = clock_us;
  }
  expect("the calendar", found.aged_us, least_us, most_us);

  // The promise that those rules are there to keep.
  if (server.clock_error_us > 0) {
    excused_lead_us_ =
        std::max(excused_lead_us_ + passed_us, harmless_us - true_us);
  }
  expect("its lead", found.aged_us - true_us, INT64_MIN, excused_lead_us_);

  // Only setting it back marks detail as gone, and none that was still there.
  // Queries show whether it marks too little.
  const auto expect_mark = [&](int64_t Row::* mark, int64_t length_us,
                               bool of_worker_ops) {
    expect("a mark", found.*mark, set_back ? 0 : row_.*mark,
           set_back ? KeptFromUs(length_us, of_worker_ops) : row_.*mark);
  };
  expect_mark(&Row::minutes_from_us, kMinuteUs, false);
  expect_mark(&Row::hours_from_us, kHourUs, false);
  expect_mark(&Row::worker_hours_from_us, kHourUs, true);
  const int64_t due_us = RetainedFromUs(std::min(found.aged_us, clock_us));
  const int64_t expired_us = std::max(row_.expired_us, due_us);
  expect("the expiry", found.expired_us, set_back ? due_us : expired_us,
         expired_us);

  row_ = found;
  server.moved_us = true_us;
  server.left_at_us = found.aged_us;
  return faults;
}

ReferenceCalendar::Now ReferenceCalendar::NowOf(const Server& server,
                                                int64_t true_us) {
  const int64_t clock_us = true_us + server.clock_error_us;
  const int64_t calendar_us = server.left_at_us + true_us - *server.moved_us;
  if (std::abs(clock_us - calendar_us) <= kHourUs) return {clock_us, clock_us};
  return {std::min(clock_us, calendar_us), std::max(clock_us, calendar_us)};
}

// By minute for 6 hours, by hour for 14 days, and then by day; a worker's ops
// by hour for 2 days. Detail goes once all of the coarser window is that old.
int64_t ReferenceCalendar::KeptFromUs(int64_t length_us,
                                      bool of_worker_ops) const {
  if (length_us == kDayUs) return row_.expired_us;
  const auto older_than = [&](int64_t age_us, int64_t coarser_us) {
    return std::max(row_.expired_us, Floor(row_.aged_us - age_us, coarser_us));
  };
  if (of_worker_ops) {
    if (length_us == kMinuteUs) return INT64_MAX;
    return std::max(older_than(2 * kDayUs, kDayUs), row_.worker_hours_from_us);
  }
  const int64_t hours_us =
      std::max(older_than(14 * kDayUs, kDayUs), row_.hours_from_us);
  if (length_us == kHourUs) return hours_us;
  return std::max(
      {hours_us, older_than(6 * kHourUs, kHourUs), row_.minutes_from_us});
}

int64_t ReferenceCalendar::RetainedFromUs(int64_t time_us) const {
  return retention_us_ ? Floor(time_us - *retention_us_, kDayUs) : 0;
}

}  // namespace stepscope
