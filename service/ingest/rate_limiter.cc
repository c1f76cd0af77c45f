#include "service/ingest/rate_limiter.h"

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "core/base/limit_error.h"

namespace stepscope {

Ack RateLimiter::Admit(std::string_view model, size_t bytes, double now_s) {
  constexpr double kBurstS = 1;
  const auto max_requests = options_.max_model_requests_per_second;
  const size_t max_bytes = options_.max_model_bytes_per_second;
  PaidAt paid;
  {
    const absl::MutexLock lock(mutex_);
    if (models_.size() >= prune_at_) {
      absl::erase_if(models_, [&](const auto& entry) {
        return std::max(entry.second.requests_s, entry.second.bytes_s) <= now_s;
      });
      prune_at_ = 2 * models_.size() + 1024;
    }
    PaidAt& account = models_[model];
    paid = {std::max(account.requests_s, now_s),
            std::max(account.bytes_s, now_s)};
    if (std::max(paid.requests_s, paid.bytes_s) < now_s + kBurstS) {
      account = {paid.requests_s + 1 / static_cast<double>(max_requests),
                 paid.bytes_s + static_cast<double>(bytes) /
                                    static_cast<double>(max_bytes)};
      return {};
    }
  }
  const bool too_many = paid.requests_s > paid.bytes_s;
  const std::string_view flag = too_many ? "--max-model-requests-per-second"
                                         : "--max-model-bytes-per-second";
  const absl::Status limit =
      too_many
          ? LimitError("the model", max_requests, "requests a second", flag)
          : LimitError("the model", max_bytes, "bytes a second", flag);
  // Until half of the burst is back, so that a retry is not refused again.
  const double wait_s =
      std::max(paid.requests_s, paid.bytes_s) - now_s - kBurstS / 2;
  return {.status = CausedBy(flag, absl::UnavailableError(limit.message())),
          .retry_delay = absl::Seconds(wait_s)};
}

}  // namespace stepscope
