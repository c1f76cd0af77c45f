#ifndef STEPSCOPE_SERVICE_TESTING_FAULTY_STORE_H_
#define STEPSCOPE_SERVICE_TESTING_FAULTY_STORE_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"

namespace stepscope {

// One replica's way to a store, on which a test can fail writes and come
// between transactions. Thread-safe.
class FaultyStore final : public Store {
 public:
  // Each strikes after the write's body has run.
  enum class Fault : uint8_t { kRolledBack, kUnknownButLost, kUnknownButKept };

  explicit FaultyStore(Store& store) : store_(store) {}

  // Each call is for one more write.
  void FailWrite(Fault fault) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    faults_.push_back(fault);
  }

  // Lets `passed` transactions by, and runs `action` before the next, on its
  // thread.
  void Interpose(int passed, std::function<void()> action)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    to_pass_ = passed;
    action_ = std::move(action);
  }

  absl::Status Read(Body body) override {
    if (const auto action = TakeAction()) action();
    return store_.Read(body);
  }

  absl::Status Write(Body body) override {
    if (const auto action = TakeAction()) action();
    const std::optional<Fault> fault = TakeFault();
    const bool kept = !fault || fault == Fault::kUnknownButKept;
    absl::Status status = store_.Write([&](Transaction& transaction) {
      RETURN_IF_ERROR(body(transaction));
      return kept ? absl::OkStatus() : absl::UnavailableError("disk full");
    });
    if (!fault || fault == Fault::kRolledBack) return status;
    return absl::UnknownError("the commit's answer was lost");
  }

  bool exclusive() const override { return false; }
  std::string Describe() const override { return store_.Describe(); }

 private:
  std::function<void()> TakeAction() ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    if (!action_ || to_pass_-- > 0) return nullptr;
    return std::exchange(action_, nullptr);
  }

  std::optional<Fault> TakeFault() ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    if (faults_.empty()) return std::nullopt;
    const Fault fault = faults_.front();
    faults_.pop_front();
    return fault;
  }

  Store& store_;
  absl::Mutex mutex_;
  std::deque<Fault> faults_ ABSL_GUARDED_BY(mutex_);
  int to_pass_ ABSL_GUARDED_BY(mutex_) = 0;
  std::function<void()> action_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TESTING_FAULTY_STORE_H_
