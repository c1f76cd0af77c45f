#include "service/notify/notifier.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/base/log.h"
#include "service/base/worker_pool.h"
#include "service/store/sql.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

// A round's pause is at least this many times its work.
constexpr int kRestPerWork = 20;
// If a replica dies while it posts, another sends the notice after this.
constexpr int64_t kClaimUs = kUsPerMinute;

}  // namespace

Notifier::Notifier(Context& context, Webhook webhook)
    : context_(context),
      webhook_(std::move(webhook)),
      listening_us_(NowUs()),
      watch_([this] { Repeat("watch", &Notifier::WatchRuns); }),
      sender_([this] { Repeat("notify", &Notifier::SendDue); }) {}

void Notifier::Repeat(const char* name, absl::Status (Notifier::*work)()) {
  SetUpThisThread(name, Urgency::kBackground);
  absl::Duration pause = absl::Seconds(1);
  while (!stop_.WaitForNotificationWithTimeout(pause)) {
    const absl::Time start = absl::Now();
    if (const absl::Status status = (this->*work)(); !status.ok()) {
      Log(LogLevel::kDebug, "could not look for what to notify of",
          {{"cause", status.message()}});
    }
    pause = std::clamp(kRestPerWork * (absl::Now() - start), absl::Seconds(1),
                       absl::Seconds(10));
  }
}

absl::Status Notifier::WatchRuns() {
  const absl::StatusOr<std::vector<RunRow>> runs =
      ReadValue(context_.store, ListAllRuns);
  if (!runs.ok() || !context_.health.status().ok()) listening_us_ = NowUs();
  RETURN_IF_ERROR(runs.status());
  absl::Status status;
  auto before = std::exchange(watched_, {});
  for (const RunRow& run : *runs) {
    if (run.activity.last_push_us < NowUs() - kNewsUs ||
        stop_.HasBeenNotified())
      continue;
    status.Update(WatchRun(run, watched_[run.id] = before[run.id]));
  }
  return status;
}

absl::Status Notifier::WatchRun(const RunRow& run, Watched& watched) {
  constexpr int64_t kLeastSearchPauseUs = 5 * kUsPerSecond;
  constexpr int64_t kRestPerSearch = 200;
  std::vector<Notice> found;
  bool is_final = false;
  if (run.heard_us > 0 && run.heard_us != watched.final_heard_us) {
    ASSIGN_OR_RETURN(RunEvents events,
                     FindIncidents(context_, run, listening_us_));
    found = std::move(events.notices);
    watched.is_running = events.is_running;
    is_final = events.is_final;
  }
  const int64_t now_us = NowUs();
  // Files have no timings, and a job that has ended needs no warning.
  const bool searches = watched.is_running && run.activity.timed_steps > 0 &&
                        run.next_serial != watched.searched_serial &&
                        now_us >= watched.next_search_us;
  std::vector<Notice> told;
  if (searches || !found.empty()) {
    ASSIGN_OR_RETURN(told, ReadValue(context_.store, ListNotices, run.id));
  }
  if (searches) {
    const absl::StatusOr<std::optional<Notice>> slowdown =
        FindSlowdown(context_, run, told);
    watched.searched_serial = run.next_serial;
    watched.next_search_us =
        now_us +
        std::max(kLeastSearchPauseUs, kRestPerSearch * (NowUs() - now_us));
    if (slowdown.ok() && *slowdown) found.push_back(**slowdown);
  }
  std::erase_if(found, [&](const Notice& notice) {
    return std::ranges::count(told, notice.event, &Notice::event) > 0;
  });
  if (found.empty()) {
    if (is_final) watched.final_heard_us = run.heard_us;
    return absl::OkStatus();
  }
  return context_.store.Write([&](Transaction& transaction) {
    for (const Notice& notice : found) AddNotice(transaction, notice);
    return absl::OkStatus();
  });
}

absl::Status Notifier::SendDue() {
  while (!stop_.HasBeenNotified()) {
    const int64_t now_us = NowUs();
    ASSIGN_OR_RETURN(const std::optional<Notice> due,
                     ReadValue(context_.store, FindDueNotice, now_us));
    if (!due) break;
    ASSIGN_OR_RETURN(const bool is_ours,
                     WriteValue(context_.store, ClaimNotice, *due, now_us,
                                now_us + kClaimUs));
    if (is_ours) RETURN_IF_ERROR(Send(*due));
  }
  return absl::OkStatus();
}

absl::Status Notifier::Send(const Notice& notice) {
  const absl::Status posted = webhook_.Post(notice.body);
  const int64_t age_us = NowUs() - notice.time_us;
  const bool tries_again = absl::IsUnavailable(posted) && age_us < kUsPerDay;
  if (!posted.ok()) {
    Log(LogLevel::kWarning,
        tries_again ? "--notify did not take an event, which will be sent again"
                    : "--notify did not take an event, which is dropped",
        {{"cause", posted.message()}});
  }
  return context_.store.Write([&](Transaction& transaction) {
    if (tries_again) {
      // Each pause is as long as all before it.
      PostponeNotice(
          transaction, notice,
          NowUs() + std::clamp(age_us, kUsPerSecond, 5 * kUsPerMinute));
    } else {
      CloseNotice(transaction, notice);
    }
    return absl::OkStatus();
  });
}

}  // namespace stepscope
