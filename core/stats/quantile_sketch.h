#ifndef STEPSCOPE_CORE_STATS_QUANTILE_SKETCH_H_
#define STEPSCOPE_CORE_STATS_QUANTILE_SKETCH_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/bytes.h"

namespace stepscope {

// Counts values in buckets: 32 to each power of two, so a bucket's middle is
// within 1/64 of all that it holds. The boundaries are part of the stored
// format. Only buckets in use take memory.
class QuantileSketch {
 public:
  // Values from `min` to `max`, both included.
  struct Bucket {
    int64_t min = 0;
    int64_t max = 0;
    uint64_t count = 0;

    friend bool operator==(const Bucket&, const Bucket&) = default;
  };

  // A negative value counts as 0.
  void Add(int64_t value) { AddSlot(kOne | KeyOf(value)); }
  void Merge(const QuantileSketch& other);

  // Ascending, without the empty ones.
  std::vector<Bucket> Buckets() const;
  size_t memory_bytes() const { return slots_.size() * sizeof(uint64_t); }
  const void* memory() const { return slots_.data(); }

  void Write(ByteWriter& writer) const;
  static QuantileSketch Read(ByteReader& reader);

 private:
  static constexpr int kSubBucketBits = 5;
  static constexpr uint64_t kSubBuckets = 1 << kSubBucketBits;
  // A slot is count << 11 | bucket + 1, or 0 when free.
  static constexpr uint64_t kOne = 1 << 11;
  static constexpr uint64_t kKeyMask = kOne - 1;
  static constexpr uint64_t kMaxKey = (64 - kSubBucketBits) * kSubBuckets;

  static uint64_t KeyOf(int64_t value) {
    const auto bits = static_cast<uint64_t>(std::max<int64_t>(value, 0));
    const int shift = std::bit_width(bits | kSubBuckets) - kSubBucketBits - 1;
    return shift * kSubBuckets + (bits >> shift) + 1;
  }
  // The top bits of a golden-ratio product, which spread near keys evenly.
  size_t Home(uint64_t key) const {
    return (uint64_t{static_cast<uint32_t>(key * 0x9e3779b1)} *
            slots_.size()) >>
           32;
  }

  void AddSlot(uint64_t added) {
    const uint64_t key = added & kKeyMask;
    if (!slots_.empty()) [[likely]] {
      uint64_t& slot = slots_[Home(key)];
      if ((slot & kKeyMask) == key) [[likely]] {
        slot += added - key;
        return;
      }
    }
    Probe(added);
  }
  void Probe(uint64_t added);
  void Reserve(size_t buckets);

  // An open-addressed table, at most half full; its size is a power of two.
  std::vector<uint64_t> slots_;
  uint32_t used_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_QUANTILE_SKETCH_H_
