#ifndef STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_
#define STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/base/prefetch.h"
#include "absl/hash/hash.h"
#include "core/model/step.h"

namespace stepscope {

// A map from digests to indexes. Unlike a flat_hash_map's, a look-up touches
// one cache line, which can be asked for ahead of time, and does not branch on
// where in that line the digest is.
class DigestTable {
 public:
  size_t size() const { return size_; }

  void Prefetch(uint64_t digest) const {
    absl::PrefetchToLocalCache(&lines_[Wrap(Home(digest))]);
  }

  // kNoIndex if it is absent.
  uint32_t Find(uint64_t digest) const {
    for (size_t place = Home(digest);; ++place) {
      const Line& line = lines_[Wrap(place)];
      uint32_t index = kNoIndex;
      for (size_t i = 0; i < kSlots; ++i)
        index &= line.indexes[i] | (line.digests[i] == digest ? 0 : kNoIndex);
      if (index != kNoIndex || line.size < kSlots) [[likely]] {
        return index;
      }
    }
  }

  void Set(uint64_t digest, uint32_t index) {
    if (2 * size_ >= kSlots * lines_.size()) {
      size_ = 0;
      for (const Line& line :
           std::exchange(lines_, std::vector<Line>(2 * lines_.size()))) {
        for (size_t i = 0; i < line.size; ++i)
          Put(line.digests[i], line.indexes[i]);
      }
    }
    Put(digest, index);
  }

 private:
  static constexpr size_t kSlots = 5;

  // The first `size` slots are taken.
  struct alignas(64) Line {
    Line() { indexes.fill(kNoIndex); }

    std::array<uint64_t, kSlots> digests{};
    std::array<uint32_t, kSlots> indexes;
    uint32_t size = 0;
  };

  // Seeded by the process, so that no profile can crowd one place.
  static size_t Home(uint64_t digest) { return absl::HashOf(digest); }
  size_t Wrap(size_t place) const { return place & (lines_.size() - 1); }

  void Put(uint64_t digest, uint32_t index) {
    for (size_t place = Home(digest);; ++place) {
      Line& line = lines_[Wrap(place)];
      size_t i = 0;
      while (i < line.size && line.digests[i] != digest) ++i;
      if (i == kSlots) continue;
      if (i == line.size) {
        ++line.size;
        ++size_;
      }
      line.digests[i] = digest;
      line.indexes[i] = index;
      return;
    }
  }

  // A power of two. At least half of the slots are free.
  std::vector<Line> lines_ = std::vector<Line>(4);
  size_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_DIGEST_TABLE_H_
