#ifndef STEPSCOPE_CORE_STATS_SMALL_COUNTS_H_
#define STEPSCOPE_CORE_STATS_SMALL_COUNTS_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "core/base/bytes.h"

namespace stepscope {

// Counts for a handful of keys, most often one. Iterates by ascending key.
class SmallCounts {
 public:
  struct Entry {
    uint32_t key = 0;
    uint64_t count = 0;

    friend bool operator==(const Entry&, const Entry&) = default;
  };

  void Add(uint32_t key, uint64_t count) {
    auto* entry = entries_.begin();
    while (entry != entries_.end() && entry->key < key) ++entry;
    if (entry != entries_.end() && entry->key == key) [[likely]] {
      entry->count += count;
    } else {
      entries_.insert(entry, {key, count});
    }
  }
  void Merge(const SmallCounts& other) {
    for (const Entry& entry : other) Add(entry.key, entry.count);
  }

  bool empty() const { return entries_.empty(); }
  const Entry* begin() const { return entries_.begin(); }
  const Entry* end() const { return entries_.end(); }

  // Keys are stored as one more, so that UINT32_MAX is 0.
  void Write(ByteWriter& writer) const {
    writer.Uint(entries_.size());
    for (const Entry& entry : entries_) {
      writer.Uint(entry.key + 1);
      writer.Uint(entry.count);
    }
  }
  // Keys must be below `limit` or, if `allow_max`, UINT32_MAX.
  static SmallCounts Read(ByteReader& reader, uint32_t limit,
                          bool allow_max = false) {
    SmallCounts counts;
    counts.entries_.resize(reader.Count());
    for (Entry& entry : counts.entries_) {
      entry = {reader.Below(uint64_t{limit} + 1) - 1, reader.Uint()};
      if (entry.key == UINT32_MAX && !allow_max) reader.Fail();
      if (&entry != counts.begin() && (&entry - 1)->key >= entry.key)
        reader.Fail();
    }
    return counts;
  }

  friend bool operator==(const SmallCounts&, const SmallCounts&) = default;

 private:
  absl::InlinedVector<Entry, 1> entries_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_SMALL_COUNTS_H_
