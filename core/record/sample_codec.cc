#include "core/record/sample_codec.h"

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/base/bytes.h"
#include "core/model/op.h"
#include "core/record/step_record.h"

// A sample is a byte of lengths and then three little-endian numbers:
//
//   bits 0-1: its variant, less the one before, zigzagged
//   bits 2-4: its duration, in the unit
//   bits 5-7: its start, less the end of the one before, in the unit, zigzagged
//
// A variant's length is at least 1. A byte with 0 there comes before a sample
// that has more to say: bits 2-4 are the length of its nested time, which
// follows, and the others are the flags below.
//
// Padding at the end lets every number be read as one whole word. Arithmetic is
// unsigned throughout, so that nothing can overflow.

namespace stepscope {
namespace {

constexpr size_t kWordBytes = 8;
constexpr size_t kMaxSampleBytes = 1 + 4 * kWordBytes;
constexpr size_t kPaddingBytes = kMaxSampleBytes + kWordBytes;

constexpr uint32_t kIsUnlisted = 1 << 5;
constexpr uint32_t kIsUnplaced = 1 << 6;
// The sample's four fields follow instead, as whole words of picoseconds.
constexpr uint32_t kIsSpelledOut = 1 << 7;

void Put(uint64_t value, size_t bytes, char*& out) {
  std::memcpy(out, &value, kWordBytes);
  out += bytes;
}

// `bytes` is below 8.
uint64_t Get(size_t bytes, const char*& in) {
  static constexpr uint64_t kMasks[kWordBytes] = {
      0,          0xff,         0xffff,         0xffffff,
      0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff};
  uint64_t value = 0;
  std::memcpy(&value, in, kWordBytes);
  in += bytes;
  return value & kMasks[bytes];
}

int64_t GetWord(const char*& in) {
  int64_t value = 0;
  std::memcpy(&value, in, kWordBytes);
  in += kWordBytes;
  return value;
}

// Counting from the low end is several times quicker on some processors.
size_t LengthOf(uint64_t value) {
  return kWordBytes - std::countr_zero(__builtin_bswap64(value)) / 8;
}

// The unit is a template parameter so that dividing by it is a multiplication.
template <uint64_t kUnitPs>
char* Encode(std::span<const Sample> samples, char* out) {
  int64_t last_index = 0;
  uint64_t last_end = 0;
  for (const Sample& sample : samples) {
    const bool placed = sample.start_ps != kUnplaced;
    const int64_t index = sample.variant & ~StepRecord::kUnlistedBit;
    const uint64_t duration =
        static_cast<uint64_t>(sample.duration_ps) / kUnitPs;
    const uint64_t start =
        placed ? static_cast<uint64_t>(sample.start_ps) / kUnitPs : last_end;
    const uint64_t step = ZigZag(index - last_index);
    const uint64_t gap = ZigZag(static_cast<int64_t>(start - last_end));
    // Nested time is never more than the duration.
    if ((step >> 24 | (duration | gap) >> 56) != 0 || sample.duration_ps < 0)
        [[unlikely]] {
      Put(kIsSpelledOut, 1, out);
      for (const int64_t field : {int64_t{sample.variant}, sample.start_ps,
                                  sample.duration_ps, sample.nested_ps}) {
        Put(field, kWordBytes, out);
      }
      continue;
    }
    if (index != sample.variant || !placed || sample.nested_ps != 0)
        [[unlikely]] {
      const uint64_t nested = static_cast<uint64_t>(sample.nested_ps) / kUnitPs;
      Put(LengthOf(nested) << 2 | (index != sample.variant ? kIsUnlisted : 0) |
              (placed ? 0 : kIsUnplaced),
          1, out);
      Put(nested, LengthOf(nested), out);
    }
    Put(LengthOf(step | 1) | LengthOf(duration) << 2 | LengthOf(gap) << 5, 1,
        out);
    Put(step, LengthOf(step | 1), out);
    Put(duration, LengthOf(duration), out);
    Put(gap, LengthOf(gap), out);
    last_index = index;
    last_end = start + duration;
  }
  return out;
}

}  // namespace

std::string EncodeSamples(std::span<const Sample> samples, int64_t unit_ps) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(
      samples.size() * kMaxSampleBytes + kPaddingBytes);
  const auto encode = unit_ps == kPsPerUs   ? Encode<kPsPerUs>
                      : unit_ps == kPsPerNs ? Encode<kPsPerNs>
                                            : Encode<1>;
  char* const end = encode(samples, buffer.get());
  std::memset(end, 0, kPaddingBytes);
  return {buffer.get(), end + kPaddingBytes};
}

bool DecodeSamples(std::string_view bytes, uint32_t listed_variants,
                   StepRecord& record) {
  if (bytes.size() < kPaddingBytes) return false;
  const char* in = bytes.data();
  const char* const end = in + bytes.size() - kPaddingBytes;
  const auto unit_ps = static_cast<uint64_t>(record.unit_ps);
  const size_t unlisted_variants = record.unlisted.size();
  uint32_t index = 0;
  uint64_t last_end = 0;
  for (Sample& sample : record.samples) {
    if (in >= end) return false;
    uint64_t lengths = Get(1, in);
    uint64_t flags = 0;
    uint64_t nested = 0;
    if ((lengths & 3) == 0) [[unlikely]] {
      flags = lengths;
      if ((flags & kIsSpelledOut) == 0) {
        nested = Get(flags >> 2 & 7, in);
        lengths = Get(1, in);
      }
    }
    if ((flags & kIsSpelledOut) != 0) [[unlikely]] {
      sample = {static_cast<uint32_t>(GetWord(in)), GetWord(in), GetWord(in),
                GetWord(in)};
    } else {
      index += static_cast<uint32_t>(UnZigZag(Get(lengths & 3, in)));
      const uint64_t duration = Get(lengths >> 2 & 7, in);
      const uint64_t start =
          last_end + static_cast<uint64_t>(UnZigZag(Get(lengths >> 5, in)));
      last_end = start + duration;
      sample = {
          index | ((flags & kIsUnlisted) != 0 ? StepRecord::kUnlistedBit : 0),
          (flags & kIsUnplaced) != 0 ? kUnplaced
                                     : static_cast<int64_t>(start * unit_ps),
          static_cast<int64_t>(duration * unit_ps),
          static_cast<int64_t>(nested * unit_ps)};
    }
    if (sample.variant >= listed_variants &&
        (sample.variant ^ StepRecord::kUnlistedBit) >= unlisted_variants) {
      return false;
    }
    if (sample.nested_ps != 0 &&
        (sample.nested_ps < 0 || sample.nested_ps > sample.duration_ps)) {
      return false;
    }
  }
  return in == end;
}

}  // namespace stepscope
