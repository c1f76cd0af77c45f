// The primitives of every stored format; docs/storage.md describes them.
#ifndef STEPSCOPE_CORE_BASE_BYTES_H_
#define STEPSCOPE_CORE_BASE_BYTES_H_

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/wide_int.h"

namespace stepscope {

inline uint64_t ZigZag(int64_t value) {
  return (static_cast<uint64_t>(value) << 1) ^
         static_cast<uint64_t>(value >> 63);
}
inline int64_t UnZigZag(uint64_t value) {
  return static_cast<int64_t>((value >> 1) ^ (0 - (value & 1)));
}

// The first byte of every block.
inline constexpr uint8_t kBlockFormat = 2;

// Builds a block: its format, values, then a checksum.
class ByteWriter {
 public:
  [[gnu::always_inline]] void Uint(uint64_t value) {
    char* out = Room(kMaxVarintBytes);
    if (value >> 56 != 0) [[unlikely]] {
      return LongUint(value, out);
    }
    // Without a branch on the length, which is unpredictable.
    const size_t more = (std::bit_width(value | 1) - 1) * 37 / 256;  // ÷ 7
    uint64_t word = (value & 0x0fffffff) | (value & 0x00fffffff0000000) << 4;
    word = (word & 0x00003fff00003fff) | (word & 0x0fffc0000fffc000) << 2;
    word = (word & 0x007f007f007f007f) | (word & 0x3f803f803f803f80) << 1;
    word |= 0x8080808080808080 & ((uint64_t{1} << 8 * more) - 1);
    std::memcpy(out, &word, sizeof(word));
    size_ += more + 1;
  }
  void Int(int64_t value) { Uint(ZigZag(value)); }
  void OptionalInt(std::optional<int64_t> value) {
    Uint(value.has_value());
    if (value) Int(*value);
  }
  void Text(std::string_view text) {
    Uint(text.size());
    Raw(text);
  }
  void Message(const auto& protobuf) { Text(protobuf.SerializeAsString()); }
  // These two are short for multiples of powers of a thousand, as picoseconds
  // and their squares mostly are.
  void Round(Int128 value);
  void RoundSquares(Uint192 value);

  // The values so far, and nothing else.
  std::string_view view() const { return {buffer_.data(), size_}; }
  void Raw(std::string_view bytes) {
    std::ranges::copy(bytes, Room(bytes.size()));
    size_ += bytes.size();
  }

  // Returns the block, and leaves the writer empty.
  std::string Finish();

 private:
  static constexpr size_t kMaxVarintBytes = 10;

  char* Room(size_t bytes) {
    if (buffer_.size() - size_ < bytes) Grow(bytes);
    return buffer_.data() + size_;
  }
  void Grow(size_t bytes);
  void LongUint(uint64_t value, char* out);
  void Magnitude(Uint192 value, bool negative);

  std::string buffer_;
  size_t size_ = 0;
};

// Reads a block. The first fault sticks, and later reads give zeros, so a
// decoder checks once, with Finish().
class ByteReader {
 public:
  // A wrong checksum or format is a fault. `block` must outlive the reader.
  explicit ByteReader(std::string_view block);

  [[gnu::always_inline]] uint64_t Uint() {
    if (next_ != end_ && static_cast<uint8_t>(*next_) < 0x80)
      return static_cast<uint8_t>(*next_++);
    return LongUint();
  }
  int64_t Int() { return UnZigZag(Uint()); }
  std::optional<int64_t> OptionalInt() {
    return Uint() != 0 ? std::optional(Int()) : std::nullopt;
  }
  // A value that must be below `limit`, such as an index.
  uint32_t Below(uint64_t limit) {
    const uint64_t value = Uint();
    if (value < limit) return static_cast<uint32_t>(value);
    Fail();
    return 0;
  }
  // How many items follow. Each takes a byte or more, which bounds allocation.
  size_t Count() { return Below(end_ - next_); }
  std::string_view Text() { return Raw(Uint()); }
  void Message(auto& protobuf) {
    if (!protobuf.ParseFromString(Text())) Fail();
  }
  Int128 Round();
  Uint192 RoundSquares();
  // No real sum is so large that it could overflow when merged.
  Int128 CheckedSum(Int128 sum);

  void Fail() {
    ok_ = false;
    next_ = end_;
  }
  bool ok() const { return ok_; }
  bool AtEnd() const { return next_ == end_; }
  // DATA_LOSS, naming `what`, after a fault or with bytes left over.
  absl::Status Finish(std::string_view what) const;

 private:
  uint64_t LongUint();
  std::string_view Raw(uint64_t size);
  Uint192 Limbs();

  const char* next_;
  const char* end_;
  bool ok_ = true;
  uint8_t format_ = 0;
};

// A block of one protobuf message.
std::string BlockOf(const auto& message) {
  ByteWriter writer;
  writer.Message(message);
  return writer.Finish();
}
absl::Status ParseBlock(std::string_view block, std::string_view what,
                        auto& message) {
  ByteReader reader(block);
  reader.Message(message);
  return reader.Finish(what);
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_BYTES_H_
