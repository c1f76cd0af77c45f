#include "service/upkeep/upkeep_thread.h"

#include <algorithm>
#include <thread>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "service/base/log.h"
#include "service/base/worker_pool.h"

namespace stepscope {

UpkeepThread::UpkeepThread(Context& context)
    : context_(context), upkeep_(context) {
  absl::Status status = upkeep_.AdvanceCalendar();
  status.Update(context.store.CheckRoom());
  context.health.Report(status);
  thread_ = std::jthread([this] {
    SetUpThisThread("upkeep", Urgency::kBackground);
    const absl::Duration longest_pause =
        std::min(context_.options.fold_after, absl::Seconds(1));
    absl::Duration pause = longest_pause;
    while (!stop_.HasBeenNotified()) {
      if (upkeep_.RunOnce([this] { return !stop_.HasBeenNotified(); })) {
        // Where there was work, there soon is more.
        pause = longest_pause / 8;
      } else {
        stop_.WaitForNotificationWithTimeout(pause);
        pause = std::min(2 * pause, longest_pause);
      }
    }
  });
}

void UpkeepThread::Stop() {
  if (!thread_.joinable()) return;
  stop_.Notify();
  thread_.join();
}

void UpkeepThread::Finish(absl::Time deadline) {
  Stop();
  if (!context_.store.exclusive() || !context_.store.CheckRoom().ok()) return;
  const absl::Status status =
      upkeep_.FoldAll([&] { return absl::Now() < deadline; });
  if (!status.ok())
    Log(LogLevel::kWarning, "the last fold failed",
        {{"cause", status.message()}});
}

}  // namespace stepscope
