#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_ITEM_LIMIT_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_ITEM_LIMIT_H_

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/model/step.h"

namespace stepscope::stepstats {

// Applies ImportLimits::max_step_items to records before they are decoded. An
// item takes two bytes at least, so only records near the limit need a look.
class ItemLimit {
 public:
  ItemLimit(const ImportLimits& limits, const Step& step,
            const AllocatorTracker& allocators)
      : limits_(limits), step_(step), allocators_(allocators) {}

  bool Admits(std::string_view record) {
    if (record.size() > safe_bytes_) [[unlikely]] {
      return AdmitsOnCounting(record);
    }
    safe_bytes_ -= record.size();
    return true;
  }
  absl::Status Error() const;

 private:
  bool AdmitsOnCounting(std::string_view record);

  const ImportLimits& limits_;
  const Step& step_;
  const AllocatorTracker& allocators_;
  size_t safe_bytes_ = 0;  // Of records that cannot pass the limit.
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_ITEM_LIMIT_H_
