#ifndef STEPSCOPE_SERVICE_BASE_MEMORY_BUDGET_H_
#define STEPSCOPE_SERVICE_BASE_MEMORY_BUDGET_H_

#include <atomic>
#include <cstddef>
#include <utility>

namespace stepscope {

// Counts the memory that waiting requests hold. Thread-safe.
class MemoryBudget {
 public:
  // Counts until it is destroyed or replaced.
  class Charge {
   public:
    Charge() = default;
    Charge(MemoryBudget& budget, size_t bytes)
        : budget_(&budget), bytes_(bytes) {
      budget.used_bytes_ += bytes;
    }
    Charge(Charge&& other) noexcept { *this = std::move(other); }
    Charge& operator=(Charge&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Charge() {
      if (budget_ != nullptr) budget_->used_bytes_ -= bytes_;
    }

   private:
    MemoryBudget* budget_ = nullptr;
    size_t bytes_ = 0;
  };

  explicit MemoryBudget(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  size_t used_bytes() const { return used_bytes_; }
  // Streams slow down when it is tight, and are told to retry when it is spent.
  bool tight() const { return IsTightWith(0); }
  bool IsTightWith(size_t bytes) const {
    return used_bytes_ + bytes > limit_bytes_ / 2;
  }
  bool spent() const { return used_bytes_ > limit_bytes_; }

 private:
  const size_t limit_bytes_;
  std::atomic<size_t> used_bytes_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_MEMORY_BUDGET_H_
