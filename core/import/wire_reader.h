// Reads the protobuf wire format in place:
//
//   WireReader reader(bytes);
//   while (reader.Next()) {
//     switch (reader.tag()) {
//       case BytesTag(1): name = reader.Bytes(); break;
//       case VarintTag(3): count = reader.Varint(); break;
//       default: reader.Skip();
//     }
//   }
//   RETURN_IF_ERROR(reader.status("the request"));
//
// A tag holds the wire type, so a known field of the wrong type is skipped as
// unknown, as protobuf does.
#ifndef STEPSCOPE_CORE_IMPORT_WIRE_READER_H_
#define STEPSCOPE_CORE_IMPORT_WIRE_READER_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/varint.h"

namespace stepscope {

enum class WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kBytes = 2,
  kStartGroup = 3,
  kEndGroup = 4,
  kFixed32 = 5,
};

constexpr uint32_t WireTag(uint32_t field, WireType type) {
  return field << 3 | static_cast<uint32_t>(type);
}
constexpr WireType WireTypeOf(uint32_t tag) {
  return static_cast<WireType>(tag & 7);
}
constexpr uint32_t VarintTag(uint32_t field) {
  return WireTag(field, WireType::kVarint);
}
// Of a string, a message or a packed list.
constexpr uint32_t BytesTag(uint32_t field) {
  return WireTag(field, WireType::kBytes);
}

// Never reads outside `bytes`. After each Next() that returns true, take the
// field's value exactly once. The first error sticks: from then on values are
// zero or empty and Next() is false, so one check after the loop is enough.
//
// Everything that is not inline is static, which lets a reader that is a local
// variable live in registers.
class WireReader {
 public:
  explicit WireReader(std::string_view bytes,
                      int max_nesting = ImportLimits().max_nesting)
      : WireReader(bytes, bytes, max_nesting) {}

  // Reads `part`, a view into `whole`. Errors give offsets in `whole`.
  WireReader(std::string_view whole, std::string_view part, int max_nesting)
      : next_(part.data()),
        end_(part.data() + part.size()),
        whole_begin_(whole.data()),
        max_nesting_(max_nesting) {}

  // Moves to the next field. False at the message's end and after an error.
  [[gnu::always_inline]] bool Next() {
    tag_ = 0;
    if (next_ == end_) return false;
    if (const uint32_t first = Byte(0); IsOneByteTag(first)) [[likely]] {
      tag_ = first;
      ++next_;
    } else {
      tag_ = static_cast<uint32_t>(Accept(ParseTag(next_, end_)));
    }
    return tag_ != 0;
  }

  // The current field's tag; 0 once Next() is false.
  uint32_t tag() const { return tag_; }

  // The value of a VarintTag field. Cast it to the field's type.
  [[gnu::always_inline]] uint64_t Varint() {
    if (next_ != end_ && Byte(0) < kVarintMore) {
      return static_cast<uint8_t>(*next_++);
    }
    if (end_ - next_ >= VarintWord::kBytes) {
      if (const VarintWord word(next_); word.is_whole()) {
        next_ += word.size();
        return word.value();
      }
    }
    return Accept(ParseVarint(next_, end_));
  }

  // The value of a BytesTag field, as a view of the input.
  [[gnu::always_inline]] std::string_view Bytes() {
    const size_t size = Length();
    next_ += size;
    return {next_ - size, size};
  }

  // The value of a kFixed64 field.
  double Double() {
    double value = 0;
    if (rest().size() >= sizeof(value))
      std::memcpy(&value, next_, sizeof(value));
    Skip();
    return value;
  }

  // Passes over the value of any field.
  [[gnu::always_inline]] void Skip() {
    if (WireTypeOf(tag_) == WireType::kVarint) {
      Varint();
    } else if (WireTypeOf(tag_) == WireType::kBytes) {
      Bytes();
    } else {
      Accept(SkipRareValue(tag_, next_, end_, max_nesting_));
    }
  }

  // Calls `read()` with this reader narrowed to the message in a BytesTag
  // field. Whatever it leaves unread is passed over.
  template <typename Read>
  [[gnu::always_inline]] void Message(Read&& read) {
    const char* const outer_end = end_;
    const size_t size = Length();
    end_ = next_ + size;
    read();
    next_ = end_;
    if (ok()) [[likely]] {
      end_ = outer_end;
    }
  }

  // What is left of the current message.
  std::string_view rest() const {
    return {next_, static_cast<size_t>(end_ - next_)};
  }

  bool ok() const { return error_ == Error::kNone; }

  // OK; or INVALID_ARGUMENT with `subject`, the cause and its byte offset; or
  // the nesting limit's error.
  absl::Status status(std::string_view subject = "the message") const {
    if (ok()) return absl::OkStatus();
    return Describe(error_, subject, next_ - whole_begin_, max_nesting_);
  }

 private:
  enum class Error : uint8_t {
    kNone,
    kTruncated,
    kLongVarint,
    kBadFieldNumber,
    kBadWireType,
    kUnmatchedGroupEnd,
    kTooDeep,
  };

  // The outcome of a slow path.
  struct Parsed {
    uint64_t value = 0;
    size_t size : 56 = 0;  // Up to the error, if there is one.
    Error error : 8 = Error::kNone;
  };

  static Parsed ParseVarint(const char* next, const char* end);
  static Parsed ParseTag(const char* next, const char* end);
  static Parsed SkipRareValue(uint32_t tag, const char* next, const char* end,
                              int max_nesting);
  static absl::Status Describe(Error error, std::string_view subject,
                               ptrdiff_t offset, int max_nesting);

  static constexpr bool IsOneByteTag(uint32_t byte) {
    return byte >= VarintTag(1) && byte < kVarintMore;
  }

  uint32_t Byte(int offset) const {
    return static_cast<uint8_t>(next_[offset]);
  }

  // A length that the current message has room for.
  [[gnu::always_inline]] size_t Length() {
    uint64_t size = 0;
    if (next_ != end_ && Byte(0) < kVarintMore) [[likely]] {
      size = Byte(0);
      ++next_;
    } else if (end_ - next_ >= 2 && Byte(1) < kVarintMore) [[likely]] {
      size = (Byte(0) - kVarintMore) | Byte(1) << 7;
      next_ += 2;
    } else {
      size = Accept(ParseVarint(next_, end_));
    }
    if (size > static_cast<uint64_t>(end_ - next_)) [[unlikely]] {
      Fail(Error::kTruncated);
      return 0;
    }
    return size;
  }

  [[gnu::always_inline]] uint64_t Accept(Parsed parsed) {
    next_ += parsed.size;
    if (parsed.error != Error::kNone) Fail(parsed.error);
    return parsed.value;
  }

  [[gnu::always_inline]] void Fail(Error error) {
    if (ok()) error_ = error;
    end_ = next_;
  }

  const char* next_;
  const char* end_;
  const char* whole_begin_;
  int max_nesting_;
  uint32_t tag_ = 0;
  Error error_ = Error::kNone;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_WIRE_READER_H_
