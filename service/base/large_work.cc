#include "service/base/large_work.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace stepscope {

void LargeWork::Lease::Release() {
  if (bytes_ == 0) return;
  const absl::MutexLock lock(owner_->mutex_);
  owner_->held_bytes_ -= std::exchange(bytes_, 0);
}

bool LargeWork::TryToCover(Lease& lease, size_t bytes) {
  bytes = std::min(bytes, share_bytes_);
  if (bytes <= lease.bytes_) return true;
  const absl::MutexLock lock(mutex_);
  const bool jumps_the_queue = lease.bytes_ == 0 && !waiting_.empty();
  if (jumps_the_queue || held_bytes_ - lease.bytes_ + bytes > share_bytes_)
    return false;
  Grant(lease, bytes);
  return true;
}

absl::Status LargeWork::Cover(Lease& lease, size_t bytes,
                              absl::FunctionRef<absl::Status()> go_on) {
  constexpr absl::Duration kLookPeriod = absl::Milliseconds(20);
  lease.Release();
  bytes = std::min(bytes, share_bytes_);
  const auto has_turn = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return waiting_.front() == &lease && held_bytes_ + bytes <= share_bytes_;
  };
  const absl::MutexLock lock(mutex_);
  const auto place = waiting_.insert(waiting_.end(), &lease);
  absl::Status status;
  while (status.ok() &&
         !mutex_.AwaitWithTimeout(absl::Condition(&has_turn), kLookPeriod))
    status = go_on();
  waiting_.erase(place);
  if (status.ok()) Grant(lease, bytes);
  return status;
}

size_t LargeWork::held_bytes() const {
  const absl::MutexLock lock(mutex_);
  return held_bytes_;
}

void LargeWork::Grant(Lease& lease, size_t bytes) {
  lease.owner_ = this;
  held_bytes_ += bytes - std::exchange(lease.bytes_, bytes);
}

}  // namespace stepscope
