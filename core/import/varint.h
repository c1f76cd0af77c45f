// Varints eight bytes at a time, with no branch on their length.
#ifndef STEPSCOPE_CORE_IMPORT_VARINT_H_
#define STEPSCOPE_CORE_IMPORT_VARINT_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace stepscope {

// Set in each byte of a varint but the last.
inline constexpr uint32_t kVarintMore = 0x80;
inline constexpr int kMaxVarintBytes = 10;

// The first eight bytes of a varint, and whatever follows a shorter one.
class VarintWord {
 public:
  static constexpr int kBytes = 8;

  explicit VarintWord(const char* bytes) {
    static_assert(std::endian::native == std::endian::little);
    std::memcpy(&word_, bytes, kBytes);
    stops_ = ~word_ & 0x8080808080808080;
  }

  // Whether the varint ends within the word.
  bool is_whole() const { return stops_ != 0; }

  // Whether the varint is exactly kSize bytes long. A branch on this lets the
  // processor run ahead, where size() makes it wait for the bytes.
  template <int kSize>
  bool has_size() const {
    static_assert(kSize >= 1 && kSize <= kBytes);
    return stops_ << 8 * (kBytes - kSize) == uint64_t{1} << 63;
  }

  // Of a whole varint.
  int size() const { return std::countr_zero(stops_) / 8 + 1; }

  // The value, or its low 56 bits if it is not whole.
  uint64_t value() const {
    uint64_t bits = word_ & (stops_ ^ (stops_ - 1));
    bits = (bits & 0x007f007f007f007f) | (bits & 0x7f007f007f007f00) >> 1;
    bits = (bits & 0x00003fff00003fff) | (bits & 0x3fff00003fff0000) >> 2;
    return (bits & 0x000000000fffffff) | (bits & 0x0fffffff00000000) >> 4;
  }

 private:
  uint64_t word_ = 0;
  uint64_t stops_ = 0;  // The top bit of each byte that ends a varint.
};

// How many varints end in `bytes`.
inline size_t CountVarints(std::string_view bytes) {
  constexpr uint64_t kOnes = 0x0101010101010101;
  size_t count = 0;
  for (uint64_t word = 0; bytes.size() >= sizeof(word);
       bytes.remove_prefix(sizeof(word))) {
    std::memcpy(&word, bytes.data(), sizeof(word));
    count += (~word >> 7 & kOnes) * kOnes >> 56;
  }
  for (const char byte : bytes)
    count += static_cast<uint8_t>(byte) < kVarintMore ? 1 : 0;
  return count;
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_VARINT_H_
