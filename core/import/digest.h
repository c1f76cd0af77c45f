#ifndef STEPSCOPE_CORE_IMPORT_DIGEST_H_
#define STEPSCOPE_CORE_IMPORT_DIGEST_H_

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "core/base/hash.h"

namespace stepscope {

// A 64-bit hash of a few runs of bytes, for in-memory tables only. Most of a
// profile's bytes pass through it, so it spends one multiply on each 16, and
// takes few branches on lengths, which are unpredictable.
class Digest {
 public:
  // How many bytes must be readable from the start of any run, however short.
  static constexpr int kReadBytes = 32;

  // For a run that is most often no longer than kReadBytes.
  [[gnu::always_inline]] void AddShort(std::string_view bytes) {
    if (bytes.size() > kReadBytes) [[unlikely]] {
      return Add(bytes);
    }
    AddMasked(bytes);
  }

  [[gnu::always_inline]] void Add(std::string_view bytes) {
    if (bytes.size() < kPairBytes) [[unlikely]] {
      return AddMasked(bytes);
    }
    // The last bytes are read more than once, rather than branch.
    for (size_t lane = 0; lane < kLanes; ++lane) {
      MixPair(lane, bytes.data() +
                        std::min(lane * kPairBytes, bytes.size() - kPairBytes));
    }
    for (size_t done = kRoundBytes; done < bytes.size(); done += kRoundBytes) {
      const char* const round =
          bytes.data() + std::min(done, bytes.size() - kRoundBytes);
      for (size_t lane = 0; lane < kLanes; ++lane)
        MixPair(lane, round + lane * kPairBytes);
    }
    AddSize(bytes.size());
  }

  [[gnu::always_inline]] uint64_t Finish() const {
    return HashMix(FoldedProduct(lanes_[0] ^ kKeys[1], lanes_[1] ^ kKeys[2]),
                   FoldedProduct(lanes_[2] ^ kKeys[3], lanes_[3] ^ kKeys[0]));
  }

 private:
  static constexpr size_t kWordBytes = 8;
  static constexpr size_t kPairBytes = 2 * kWordBytes;
  static constexpr size_t kLanes = 4;
  static constexpr size_t kRoundBytes = kLanes * kPairBytes;
  // Digits of pi. A word that equals one would hide its partner, but these are
  // neither text nor likely sizes.
  static constexpr std::array<uint64_t, 2 * kLanes> kKeys = {
      0x243f6a8885a308d3, 0x13198a2e03707344, 0xa4093822299f31d0,
      0x082efa98ec4e6c89, 0x452821e638d01377, 0xbe5466cf34e90c6c,
      0xc0ac29b7c97c50dd, 0x3f84d5b5b5470917};
  static constexpr std::array<char, size_t{2} * kReadBytes> kMasks = [] {
    std::array<char, size_t{2} * kReadBytes> masks{};
    std::fill_n(masks.begin(), kReadBytes, '\xff');
    return masks;
  }();

  static uint64_t Load(const char* bytes) {
    uint64_t word = 0;
    std::memcpy(&word, bytes, kWordBytes);
    return word;
  }

  [[gnu::always_inline]] void AddMasked(std::string_view bytes) {
    const char* const mask = &kMasks[kReadBytes - bytes.size()];
    const auto word = [&](size_t index) {
      return Load(bytes.data() + index * kWordBytes) &
             Load(mask + index * kWordBytes);
    };
    Mix(0, word(0), word(1));
    Mix(1, word(2), word(3));
    AddSize(bytes.size());
  }

  // Spread over the word, so that no small change in the next run can undo it.
  void AddSize(size_t size) { lanes_[0] += size * kKeys[5] + kKeys[6]; }

  void MixPair(size_t lane, const char* pair) {
    Mix(lane, Load(pair), Load(pair + kWordBytes));
  }

  void Mix(size_t lane, uint64_t first, uint64_t second) {
    lanes_[lane] = FoldedProduct(first ^ kKeys[lane], second ^ lanes_[lane]);
  }

  std::array<uint64_t, kLanes> lanes_ = {kKeys[4], kKeys[5], kKeys[6],
                                         kKeys[7]};
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_DIGEST_H_
