#include "core/stats/quantile_sketch.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/base/bytes.h"

namespace stepscope {
namespace {

constexpr size_t kMinSlots = 16;

// With no branch on whether a slot is free, which is unpredictable.
template <typename Visit>
void ForEachUsed(std::span<const uint64_t> slots, Visit visit) {
  constexpr size_t kGroupSlots = 64;
  for (size_t first = 0; first < slots.size(); first += kGroupSlots) {
    uint64_t used = 0;
    const size_t size = std::min(kGroupSlots, slots.size() - first);
    for (size_t i = 0; i < size; ++i)
      used |= static_cast<uint64_t>(slots[first + i] != 0) << i;
    for (; used != 0; used &= used - 1)
      visit(slots[first + std::countr_zero(used)]);
  }
}

}  // namespace

void QuantileSketch::Probe(uint64_t added) {
  const uint64_t key = added & kKeyMask;
  Reserve(used_ + 1);
  for (size_t i = Home(key);; ++i) {
    uint64_t& slot = slots_[i & (slots_.size() - 1)];
    if (slot == 0) {
      slot = added;
      ++used_;
      return;
    }
    if ((slot & kKeyMask) == key) {
      slot += added - key;
      return;
    }
  }
}

void QuantileSketch::Reserve(size_t buckets) {
  if (2 * buckets <= slots_.size()) return;
  const std::vector<uint64_t> old = std::exchange(
      slots_,
      std::vector<uint64_t>(std::max(kMinSlots, std::bit_ceil(2 * buckets))));
  used_ = 0;
  ForEachUsed(old, [&](uint64_t slot) { Probe(slot); });
}

void QuantileSketch::Merge(const QuantileSketch& other) {
  if (slots_.empty()) {
    *this = other;
    return;
  }
  ForEachUsed(other.slots_, [&](uint64_t slot) { AddSlot(slot); });
}

std::vector<QuantileSketch::Bucket> QuantileSketch::Buckets() const {
  std::vector<Bucket> buckets;
  buckets.reserve(used_);
  ForEachUsed(slots_, [&](uint64_t slot) {
    const uint64_t index = (slot & kKeyMask) - 1;
    const uint64_t shift = std::max(index / kSubBuckets, uint64_t{1}) - 1;
    const uint64_t min = (index - shift * kSubBuckets) << shift;
    buckets.push_back({static_cast<int64_t>(min),
                       static_cast<int64_t>(min + (uint64_t{1} << shift) - 1),
                       slot / kOne});
  });
  std::ranges::sort(buckets, {}, &Bucket::min);
  return buckets;
}

void QuantileSketch::Write(ByteWriter& writer) const {
  writer.Uint(used_);
  ForEachUsed(slots_, [&](uint64_t slot) { writer.Uint(slot); });
}

QuantileSketch QuantileSketch::Read(ByteReader& reader) {
  QuantileSketch sketch;
  const size_t buckets = reader.Below(kMaxKey + 1);
  sketch.Reserve(buckets);
  for (size_t i = 0; i < buckets && reader.ok(); ++i) {
    const uint64_t slot = reader.Uint();
    if ((slot & kKeyMask) - 1 < kMaxKey) {
      sketch.Probe(slot);
    } else {
      reader.Fail();
    }
  }
  return sketch;
}

}  // namespace stepscope
