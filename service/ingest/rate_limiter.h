#ifndef STEPSCOPE_SERVICE_INGEST_RATE_LIMITER_H_
#define STEPSCOPE_SERVICE_INGEST_RATE_LIMITER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "service/base/options.h"
#include "service/ingest/push.h"

namespace stepscope {

// Holds each model to its requests and bytes a second. A model may be a second
// ahead, and within that a request of any size passes and is paid for after.
// Thread-safe.
class RateLimiter {
 public:
  explicit RateLimiter(const Options& options) : options_(options) {}

  // Counts the request, or says when to retry. `now_s` never goes back.
  Ack Admit(std::string_view model, size_t bytes, double now_s)
      ABSL_LOCKS_EXCLUDED(mutex_);

 private:
  // When all that was admitted will have been paid for.
  struct PaidAt {
    double requests_s = 0;
    double bytes_s = 0;
  };

  const Options& options_;
  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, PaidAt> models_ ABSL_GUARDED_BY(mutex_);
  size_t prune_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_RATE_LIMITER_H_
