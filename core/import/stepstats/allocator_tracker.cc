#include "core/import/stepstats/allocator_tracker.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <vector>

#include "core/base/radix_sort.h"
#include "core/base/wide_int.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

void AllocatorTracker::Select(std::string_view name) {
  const auto [entry, is_new] =
      ids_.try_emplace({task_, name}, allocators_.size());
  if (is_new) allocators_.push_back({.task = task_, .name = name});
  latest_ = entry->second;
  for (size_t i = attributed_changes_; i < changes_.size(); ++i)
    changes_[i].allocator = latest_;
}

std::vector<AllocatorPeak> AllocatorTracker::Peaks(SiteTable& sites) {
  int64_t earliest = std::numeric_limits<int64_t>::max();
  for (const Change& change : changes_)
    earliest = std::min(earliest, change.micros);
  std::vector<Change> scratch;
  RadixSort(changes_, scratch, [earliest](const Change& change) {
    return static_cast<uint64_t>(change.micros) -
           static_cast<uint64_t>(earliest);
  });
  // Most steps have one allocator, whose sums can then stay in registers.
  for (auto change = changes_.begin(); change != changes_.end();) {
    const size_t id = change->allocator;
    Int128 held_bytes = allocators_[id].held_bytes;
    Int128 peak_bytes = allocators_[id].peak_bytes;
    for (; change != changes_.end() && change->allocator == id; ++change) {
      held_bytes += change->bytes;
      if (held_bytes > peak_bytes) peak_bytes = held_bytes;
    }
    allocators_[id].held_bytes = held_bytes;
    allocators_[id].peak_bytes = peak_bytes;
  }
  std::vector<AllocatorPeak> peaks;
  for (const Allocator& allocator : allocators_) {
    const Int128 bytes =
        std::clamp<Int128>(allocator.peak_bytes, allocator.seen_bytes,
                           std::numeric_limits<int64_t>::max());
    peaks.push_back({sites.InternAllocator(allocator.task,
                                           sites.InternName(allocator.name)),
                     static_cast<int64_t>(bytes)});
  }
  return peaks;
}

}  // namespace stepscope::stepstats
