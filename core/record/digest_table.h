#ifndef STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_
#define STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/base/prefetch.h"
#include "absl/hash/hash.h"
#include "core/model/step.h"

namespace stepscope {

// A map from digests to indexes. Unlike a flat_hash_map's, a look-up
// touches one cache line, which can be asked for ahead of time.
class DigestTable {
 public:
  size_t size() const { return size_; }

  void Prefetch(uint64_t digest) const {
    absl::PrefetchToLocalCache(&slots_[Home(digest) & (slots_.size() - 1)]);
  }
  // kNoIndex if it is absent.
  uint32_t Find(uint64_t digest) const { return slots_[PlaceOf(digest)].index; }

  void Set(uint64_t digest, uint32_t index) {
    if (2 * size_ >= slots_.size()) {
      for (const Slot& slot :
           std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
        if (slot.index != kNoIndex) slots_[PlaceOf(slot.digest)] = slot;
      }
    }
    Slot& slot = slots_[PlaceOf(digest)];
    size_ += slot.index == kNoIndex ? 1 : 0;
    slot = {digest, index};
  }

 private:
  struct Slot {
    uint64_t digest = 0;
    uint32_t index = kNoIndex;
  };

  // Seeded by the process, so that no profile can crowd one place.
  static size_t Home(uint64_t digest) { return absl::HashOf(digest); }

  size_t PlaceOf(uint64_t digest) const {
    for (size_t i = Home(digest);; ++i) {
      const size_t place = i & (slots_.size() - 1);
      if (slots_[place].digest == digest || slots_[place].index == kNoIndex)
        return place;
    }
  }

  // A power of two, about half of them free.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_
