#ifndef STEPSCOPE_CORE_IMPORT_IN_ORDER_READER_H_
#define STEPSCOPE_CORE_IMPORT_IN_ORDER_READER_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/import/varint.h"

namespace stepscope {

// A shortcut for messages as protobuf's own writers make them: only expected
// fields, in the expected order, with short tags and lengths. Each field is one
// predictable comparison. On anything else, valid or not, it gives up; the
// caller then discards what it read, and starts again with a WireReader.
// Skimming StepStats with a WireReader alone costs the server 12% more CPU.
//
// It checks bounds once for each field, not for each byte, so it may look at
// kSlackBytes past the message. They have no effect on a result that is ok().
class InOrderReader {
 public:
  static constexpr int kAnySize = 0;
  // A tag of two bytes that starts in the message, the longest value, and room
  // for callers to read whole words from wherever that ends.
  static constexpr int kSlackBytes = 2 + kMaxVarintBytes + 32;

  // Whether `message`, a view into `whole`, has the slack after it.
  static bool CanRead(std::string_view whole, std::string_view message) {
    return (whole.data() + whole.size()) - (message.data() + message.size()) >=
           kSlackBytes;
  }

  // Requires CanRead.
  explicit InOrderReader(std::string_view message)
      : next_(message.data()), end_(message.data() + message.size()) {}

  // Passes over the next field's tag if that is kTag. Then take its value.
  template <uint32_t kTag>
  [[gnu::always_inline]] bool Consume() {
    static_assert(kTag < kVarintMore * kVarintMore);
    if (next_ >= end_) return false;
    if constexpr (kTag < kVarintMore) {
      if (Byte(0) != kTag) return false;
      next_ += 1;
    } else {
      if (Byte(0) != (kTag % kVarintMore | kVarintMore) ||
          Byte(1) != kTag / kVarintMore) {
        return false;
      }
      next_ += 2;
    }
    return true;
  }

  // kUsualSize is the varint's likeliest length in bytes, which is then faster.
  template <int kUsualSize>
  [[gnu::always_inline]] uint64_t Varint() {
    const VarintWord word(next_);
    if constexpr (kUsualSize == 1) {
      if (Byte(0) < kVarintMore) return static_cast<uint8_t>(*next_++);
    } else if constexpr (kUsualSize != kAnySize) {
      if (word.has_size<kUsualSize>()) [[likely]] {
        next_ += kUsualSize;
        return word.value();
      }
    }
    if (word.is_whole()) [[likely]] {
      next_ += word.size();
      return word.value();
    }
    uint64_t value = word.value() | uint64_t{Byte(8) % kVarintMore} << 56;
    if (Byte(8) >= kVarintMore) {
      value |= uint64_t{Byte(9)} << 63;
      if (Byte(9) >= kVarintMore) ok_ = false;
      ++next_;
    }
    next_ += VarintWord::kBytes + 1;
    return value;
  }

  [[gnu::always_inline]] std::string_view Bytes() {
    const size_t size = Length();
    next_ += size;
    return {next_ - size, size};
  }

  // Calls `read()` with this reader narrowed to the message in the field.
  template <typename Read>
  [[gnu::always_inline]] void Message(Read&& read) {
    const char* const outer_end = end_;
    const size_t size = Length();
    end_ = next_ + size;
    read();
    next_ = end_;
    end_ = outer_end;
  }

  // Gives up unless the current message has been read exactly to its end.
  [[gnu::always_inline]] void ExpectEnd() {
    if (next_ != end_) [[unlikely]] {
      ok_ = false;
    }
  }

  // Never more than a field's tag and value past the outermost message.
  const char* position() const { return next_; }
  bool ok() const { return ok_; }

 private:
  uint32_t Byte(int offset) const {
    return static_cast<uint8_t>(next_[offset]);
  }

  // A length of up to two bytes that the current message has room for.
  [[gnu::always_inline]] size_t Length() {
    ptrdiff_t size = Byte(0);
    if (size >= kVarintMore) [[unlikely]] {
      if (Byte(1) >= kVarintMore) ok_ = false;
      size += ptrdiff_t{Byte(1)} * kVarintMore - kVarintMore;
      ++next_;
    }
    ++next_;
    if (size > end_ - next_) [[unlikely]] {
      ok_ = false;
      return 0;
    }
    return size;
  }

  const char* next_;
  const char* end_;
  bool ok_ = true;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_IN_ORDER_READER_H_
