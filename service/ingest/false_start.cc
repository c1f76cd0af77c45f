#include "service/ingest/false_start.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "service/ingest/heartbeat.h"
#include "service/tables/calendar.h"
#include "service/tables/runs.h"

namespace stepscope {

absl::StatusOr<v1::ReportFalseStartResponse> ReportFalseStart(
    Context& context, const v1::ReportFalseStartRequest& request) {
  if (request.model().empty() || request.run().empty() || !request.has_ending())
    return absl::InvalidArgumentError("model, run and ending are required");
  // It is checked and cut as a process's last heartbeat is.
  v1::Heartbeat last;
  last.set_uptime_us(request.uptime_us());
  last.set_period_us(kUsPerHour);
  *last.mutable_ending() = request.ending();
  const int64_t now_us = context.time.Now().latest_us;
  ASSIGN_OR_RETURN(const Heartbeat beat,
                   Heartbeat::Read(std::move(last), now_us));
  RETURN_IF_ERROR(context.store.Write([&](Transaction& transaction) {
    transaction.Lock(RunLock(request.model(), request.run()));
    ASSIGN_OR_RETURN(std::optional<RunRow> run,
                     FindRun(transaction, request.model(), request.run()));
    // Another of the launch's processes has stepped, or has failed first.
    if (!run || run->last_news_us() >= now_us - beat.pulse.uptime_us)
      return absl::OkStatus();
    run->false_start = {beat.ending, now_us};
    run->heard_us = std::max(run->heard_us + 1, now_us);
    PutRun(transaction, *run);
    return absl::OkStatus();
  }));
  return v1::ReportFalseStartResponse();
}

}  // namespace stepscope
