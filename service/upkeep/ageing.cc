// Each server moves the calendar at start-up and every minute. If the clock is:
//   - within an hour of it, the calendar takes the clock's time;
//   - further ahead, it catches up at twice the speed of real time, or at real
//     speed if the steps that arrive say that the clock is wrong;
//   - further behind, it is set back to the clock, unless steps that have aged
//     are later than the clock: then it goes on at the speed of real time.
// It skips any stretch before the oldest step, since that ages nothing. While
// the two disagree, a push's time is refused only if both would refuse it.
#include "service/upkeep/ageing.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "core/views/units.h"
#include "service/base/log.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

constexpr int64_t kToleranceUs = Timekeeper::kToleranceUs;
// A calendar that is behind runs this many times as fast as time. So a wrong
// clock brings ageing forward by no more than the time that it has been wrong.
constexpr int64_t kCatchUpSpeed = 2;
// Any number that is unlikely to be a run's lock.
constexpr int64_t kCalendarLock = 0x63616c656e646172;

std::string DateOf(int64_t time_us) {
  return FormatUtc(absl::FromUnixMicros(time_us));
}

// Whether --confirm-date is the clock's date, in some time zone.
bool IsConfirmed(const Options& options, int64_t clock_us) {
  if (!options.confirmed_date) return false;
  const absl::CivilDay today =
      absl::ToCivilDay(absl::FromUnixMicros(clock_us), absl::UTCTimeZone());
  return std::abs(today - *options.confirmed_date) <= 1;
}

int64_t ExpiryAt(const Options& options, int64_t time_us) {
  if (!options.retention) return 0;
  const absl::Time time = absl::FromUnixMicros(time_us) - *options.retention;
  return WindowStart(Level::kDay,
                     std::max<int64_t>(absl::ToUnixMicros(time), 0));
}

absl::StatusOr<bool> HasStepsIn(Transaction& transaction, const RunRow& run,
                                Range range) {
  const auto spans = [&](const auto& steps) {
    return steps.first_time_us < range.end_us &&
           steps.last_time_us >= range.start_us;
  };
  if (!spans(run.activity)) return false;
  if (range.Contains(run.activity.first_time_us) ||
      range.Contains(run.activity.last_time_us))
    return true;
  // One misdated step makes a run seem to last through all the time between.
  bool found = false;
  RETURN_IF_ERROR(ForEachSummary(
      transaction, run.id, {},
      {Level::kDay, {WindowStart(Level::kDay, range.start_us), range.end_us}},
      [&](Window, const StepSummary& day) { found |= spans(day); }));
  RETURN_IF_ERROR(
      ForEachRecord(transaction, run.id, {},
                    {WindowStart(Level::kMinute, range.start_us), range.end_us},
                    Events::kOmit, [&](const Record&, std::string_view) {
                      found = true;
                      return absl::OkStatus();
                    }));
  return found;
}

// What the runs in the store have to say about the time.
class Witnesses {
 public:
  static absl::StatusOr<Witnesses> Read(Transaction& transaction,
                                        const Calendar& calendar,
                                        int64_t clock_us) {
    Witnesses witnesses;
    ASSIGN_OR_RETURN(witnesses.runs_, ListAllRuns(transaction));
    const Range aged{clock_us + kToleranceUs,
                     calendar.KeptFromUs(Level::kMinute, Owner::kRun)};
    for (const RunRow& run : witnesses.runs_) {
      if (aged.empty() || witnesses.clock_is_behind_) break;
      ASSIGN_OR_RETURN(witnesses.clock_is_behind_,
                       HasStepsIn(transaction, run, aged));
    }
    return witnesses;
  }

  // Steps that have aged, and yet are after the clock, say so.
  bool clock_is_behind() const { return clock_is_behind_; }

  // A calendar that goes no further than this ages nothing.
  int64_t OldestUs() const {
    int64_t oldest_us = kEndOfTimeUs;
    for (const RunRow& run : runs_) {
      oldest_us = std::min(
          {oldest_us, run.activity.first_time_us, run.activity.last_push_us});
    }
    return oldest_us;
  }

  // No step before `limit_us` is as late as this.
  int64_t EndOfStepsBeforeUs(int64_t limit_us) const {
    int64_t end_us = 0;
    for (const RunRow& run : runs_) {
      if (run.activity.first_time_us < limit_us)
        end_us = std::max(end_us, run.activity.last_time_us + 1);
    }
    return std::min(end_us, limit_us);
  }

  // Whether steps came while the clock was past `time_us`, and none of their
  // workers had reached that time.
  bool DenyThatItIsAfter(int64_t time_us) const {
    bool denied = false;
    for (const RunRow& run : runs_) {
      if (run.activity.last_time_us > time_us) return false;
      denied |= run.activity.has_steps() && run.activity.last_push_us > time_us;
    }
    return denied;
  }

 private:
  std::vector<RunRow> runs_;
  bool clock_is_behind_ = false;
};

// `calendar` at an earlier time. What has been deleted stays marked as gone,
// up to the last step that it concerns.
Calendar SetBack(const Calendar& calendar, int64_t time_us,
                 const Witnesses& witnesses) {
  const auto kept_from = [&](Level level, Owner owner, Level boundary) {
    const int64_t end_us = std::min(
        witnesses.EndOfStepsBeforeUs(calendar.KeptFromUs(level, owner)),
        time_us + kToleranceUs);
    return WindowCeiling(boundary, end_us);
  };
  return {
      .aged_us = time_us,
      .expired_us = kept_from(Level::kDay, Owner::kRun, Level::kDay),
      .minutes_from_us = kept_from(Level::kMinute, Owner::kRun, Level::kHour),
      .hours_from_us = kept_from(Level::kHour, Owner::kRun, Level::kDay),
      .worker_hours_from_us =
          kept_from(Level::kHour, Owner::kWorker, Level::kDay)};
}

struct Reading {
  int64_t clock_us = 0;
  bool confirmed = false;
  // The calendar's time at this server's last move, and what has passed since.
  // Other replicas' moves must not count, or each would add its own.
  int64_t since_us = 0;
  int64_t passed_us = 0;
};

bool Believes(const Calendar& calendar, const Reading& reading) {
  const int64_t expected_us =
      std::max(calendar.aged_us, reading.since_us + reading.passed_us);
  return calendar.aged_us == 0 ||
         std::abs(reading.clock_us - expected_us) <= kToleranceUs;
}

Calendar Moved(Calendar calendar, const Reading& reading,
               const std::optional<Witnesses>& witnesses) {
  const int64_t clock_us = reading.clock_us;
  const int64_t really_us =
      std::max(calendar.aged_us, reading.since_us + reading.passed_us);
  int64_t time_us = really_us;
  if (Believes(calendar, reading)) {
    time_us = clock_us;
  } else if (clock_us > really_us) {
    if (!witnesses || !witnesses->DenyThatItIsAfter(really_us + kToleranceUs))
      time_us = reading.since_us + kCatchUpSpeed * reading.passed_us;
    if (witnesses) time_us = std::max(time_us, witnesses->OldestUs());
    time_us = reading.confirmed ? clock_us : std::min(time_us, clock_us);
  } else if (witnesses &&
             (reading.confirmed || !witnesses->clock_is_behind())) {
    return SetBack(calendar, clock_us, *witnesses);
  }
  calendar.aged_us = std::max(calendar.aged_us, time_us);
  return calendar;
}

}  // namespace

absl::StatusOr<bool> Ageing::Advance() {
  const int64_t steady_us = context_.options.SteadyUs();
  const int64_t clock_us = std::max<int64_t>(context_.options.NowUs(), 0);
  const bool is_first = !clock_us_;
  if (!is_first && steady_us - steady_us_ < kUsPerMinute &&
      WindowStart(Level::kHour, clock_us) ==
          WindowStart(Level::kHour, *clock_us_)) {
    return false;
  }
  const int64_t hour_us = WindowStart(Level::kHour, calendar_.aged_us);
  RETURN_IF_ERROR(Move(clock_us, is_first ? 0 : steady_us - steady_us_));
  steady_us_ = steady_us;
  clock_us_ = clock_us;
  context_.time.SetCalendar(calendar_.aged_us);
  ReportDoubt();
  // What is kept changes only on the hour.
  return is_first || WindowStart(Level::kHour, calendar_.aged_us) != hour_us;
}

absl::Status Ageing::Move(int64_t clock_us, int64_t passed_us) {
  const auto reading_for = [&](const Calendar& stored) {
    return Reading{.clock_us = clock_us,
                   .confirmed = IsConfirmed(context_.options, clock_us),
                   .since_us = clock_us_
                                   ? std::min(calendar_.aged_us, stored.aged_us)
                                   : stored.aged_us,
                   .passed_us = passed_us};
  };
  std::optional<Witnesses> witnesses;
  const absl::Status read = context_.store.Read([&](Transaction& transaction) {
    ASSIGN_OR_RETURN(const Calendar stored, GetCalendar(transaction));
    if (Believes(stored, reading_for(stored))) return absl::OkStatus();
    ASSIGN_OR_RETURN(witnesses, Witnesses::Read(transaction, stored, clock_us));
    return absl::OkStatus();
  });
  // A damaged run must not stop time for the others.
  if (!absl::IsDataLoss(read)) RETURN_IF_ERROR(read);

  int64_t former_us = 0;
  Calendar moved;
  RETURN_IF_ERROR(context_.store.Write([&](Transaction& transaction) {
    transaction.Lock(kCalendarLock);
    ASSIGN_OR_RETURN(const Calendar stored, GetCalendar(transaction));
    former_us = stored.aged_us;
    moved = Moved(stored, reading_for(stored), witnesses);
    moved.expired_us =
        std::max(moved.expired_us,
                 ExpiryAt(context_.options, std::min(moved.aged_us, clock_us)));
    PutCalendar(transaction, moved);
    return absl::OkStatus();
  }));
  calendar_ = moved;
  if (moved.aged_us < former_us) {
    context_.time.NoteSetBack(former_us);
    Log(LogLevel::kWarning, "set the calendar back to the clock",
        {{"from", DateOf(former_us)}, {"to", DateOf(moved.aged_us)}});
  }
  return absl::OkStatus();
}

int64_t Ageing::IdleRunsExpireUs() const {
  return std::min(calendar_.expired_us,
                  ExpiryAt(context_.options, context_.time.Now().earliest_us));
}

void Ageing::ReportDoubt() {
  const bool doubts = context_.time.ClockLeadUs() != 0;
  if (std::exchange(doubts_clock_, doubts) == doubts) return;
  if (!doubts) {
    Log(LogLevel::kInfo, "the clock agrees with the calendar again");
    return;
  }
  Log(LogLevel::kWarning, "the clock disagrees with the calendar",
      {{"clock", DateOf(*clock_us_)},
       {"calendar", DateOf(calendar_.aged_us)},
       {"action",
        "set the clock right or, if it is right, start with --confirm-date "
        "and today's date"}});
}

}  // namespace stepscope
