// Finds what is worth telling of a run, and words it for a webhook.
#ifndef STEPSCOPE_SERVICE_NOTIFY_EVENTS_H_
#define STEPSCOPE_SERVICE_NOTIFY_EVENTS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "service/tables/notices.h"
#include "service/tables/runs.h"

namespace stepscope {

struct RunEvents {
  std::vector<Notice> notices;
  bool is_running = false;
  bool is_final = true;  // Only a heartbeat can bring another.
};

// The hangs and deaths of its newest attempts. Silence counts only once the
// server has been listening since `listening_us` for long enough to hear all.
absl::StatusOr<RunEvents> FindIncidents(Context& context, const RunRow& run,
                                        int64_t listening_us);

// A slowdown that has lasted, and began after the last of those `told`.
absl::StatusOr<std::optional<Notice>> FindSlowdown(
    Context& context, const RunRow& run, std::span<const Notice> told);

// Older events are no news.
inline constexpr int64_t kNewsUs = int64_t{6} * 3600 * 1'000'000;

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_NOTIFY_EVENTS_H_
