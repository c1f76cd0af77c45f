#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_ALLOCATOR_TRACKER_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_ALLOCATOR_TRACKER_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/base/wide_int.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Finds the most that each allocator of each task held during one step. Keeps
// views of the names that it is given.
class AllocatorTracker {
 public:
  // Names the task of the calls that follow.
  void SetTask(TextId task) {
    task_ = task;
    latest_ = kNoIndex;
  }

  // Notes an allocation, or with negative `bytes` a free.
  void AddChange(int64_t micros, int64_t bytes) {
    changes_.push_back(
        {.micros = micros, .bytes = bytes, .allocator = latest_});
  }

  // Gives the changes since the last call to the allocator `name`, which was
  // seen to hold `held_bytes`.
  [[gnu::always_inline]] void Attribute(std::string_view name,
                                        int64_t held_bytes) {
    if (latest_ == kNoIndex || allocators_[latest_].name != name) [[unlikely]] {
      Select(name);
    }
    int64_t& seen_bytes = allocators_[latest_].seen_bytes;
    seen_bytes = std::max(seen_bytes, held_bytes);
    attributed_changes_ = changes_.size();
  }

  size_t item_count() const { return allocators_.size() + changes_.size(); }

  // Forgets the changes since change_count() was `count`.
  size_t change_count() const { return changes_.size(); }
  void Rewind(size_t count) {
    changes_.resize(count);
    attributed_changes_ = count;
  }

  // Replays the changes in time order, for each allocator's peak.
  std::vector<AllocatorPeak> Peaks(SiteTable& sites);

 private:
  struct Change {
    int64_t micros = 0;
    int64_t bytes = 0;
    size_t allocator = 0;
  };
  struct Allocator {
    TextId task = 0;
    std::string_view name;
    int64_t seen_bytes = 0;
    Int128 held_bytes = 0;
    Int128 peak_bytes = 0;
  };

  // Makes `name` the latest, and that of the changes not yet attributed.
  void Select(std::string_view name);

  absl::flat_hash_map<std::pair<TextId, std::string_view>, uint32_t> ids_;
  std::vector<Allocator> allocators_;
  std::vector<Change> changes_;
  size_t attributed_changes_ = 0;
  TextId task_ = 0;
  uint32_t latest_ = kNoIndex;  // Most nodes use the same allocator.
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_ALLOCATOR_TRACKER_H_
