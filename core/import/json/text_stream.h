// Lets RapidJSON pass over strings and white space 16 bytes at a time. Its own
// SIMD code first steps to an aligned address, which for a trace's short
// strings costs more than it saves, and reads past the end of the text.
#ifndef STEPSCOPE_CORE_IMPORT_JSON_TEXT_STREAM_H_
#define STEPSCOPE_CORE_IMPORT_JSON_TEXT_STREAM_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/import/more_text.h"
#include "rapidjson/encodings.h"
#include "rapidjson/reader.h"
#include "rapidjson/stream.h"

namespace stepscope::json {

// UTF-8 that is not checked: names are repaired later.
struct Bytes : rapidjson::UTF8<> {};

// A text that is parsed in place. Unlike its base, the parser does not copy it
// for each value, which stalled the processor.
class TextStream : public rapidjson::GenericInsituStringStream<Bytes> {
  // Clang's own vectors, which become SSE2 or NEON.
  using Block [[clang::ext_vector_type(16)]] = uint8_t;
  using Bits [[clang::ext_vector_type(16)]] = bool;

 public:
  // `text` is the start, and later whichever piece is being read.
  TextStream(std::string& text, const MoreText& more)
      : GenericInsituStringStream(text.data()),
        text_(text),
        more_(more),
        end_(text.data() + text.size()),
        is_last_(!more.read) {
    TopUp();
  }

  std::string_view From(const char* next) const { return {next, end_}; }
  // Offsets count from the start of the whole text.
  size_t Tell() const { return passed_bytes_ + (src_ - head_); }
  char* At(size_t offset) const { return head_ + (offset - passed_bytes_); }
  bool is_last() const { return is_last_; }

  // Call it between values. Those before stay valid until Release.
  [[gnu::always_inline]] void TopUp() {
    while (!is_last_ && From(src_).size() < more_.ahead_bytes) [[unlikely]] {
      ReadPiece();
      SkipWhitespace();
    }
  }
  void Release() {
    if (passed_.empty()) return;
    spare_ = std::move(passed_.back());
    passed_.clear();
  }

  // Moves at least one byte of a string, and no quote, escape or control byte.
  void MovePlainBytes() {
    char* const begin = src_;
    char* const end = Skip(begin + 1, [](Block bytes) {
      return (bytes < ' ') | (bytes == '"') | (bytes == '\\');
    });
    // They differ only after an escape.
    if (dst_ != begin) std::memmove(dst_, begin, end - begin);
    dst_ += end - begin;
    src_ = end;
  }

  [[gnu::always_inline]] void SkipWhitespace() {
    char* next = src_;
    if (next[0] > ' ') return;
    if (next[0] == ' ' && next[1] > ' ') {
      src_ = next + 1;
      return;
    }
    while (IsWhitespace(*next)) {
      next = Skip(next + 1, [](Block bytes) { return bytes != ' '; });
    }
    src_ = next;
  }

 private:
  // Whether a value that starts before the last `ahead_bytes` of `piece`,
  // however long, ends soon enough to leave half of them for the key that
  // follows.
  bool EndsEarlierValues(std::string_view piece) const {
    const size_t end = piece.size() - more_.ahead_bytes / 2;
    for (size_t i = piece.size() - more_.ahead_bytes + 1; i < end; ++i) {
      if (piece[i] == '"' && piece[i - 1] != '\\') return true;
    }
    return false;
  }

  // Into memory that has been used before, which spares the page faults.
  [[gnu::noinline]] void ReadPiece() {
    std::string piece = std::move(spare_);
    piece.assign(From(src_));
    for (size_t size = piece.size() + 3 * more_.ahead_bytes;; size *= 2) {
      piece.reserve(size);
      more_.read(piece, size);
      is_last_ = piece.size() < size;
      if (is_last_ || EndsEarlierValues(piece)) break;
    }
    passed_bytes_ = Tell();
    passed_.push_back(std::exchange(text_, std::move(piece)));
    head_ = src_ = text_.data();
    end_ = head_ + text_.size();
  }

  static bool IsWhitespace(char byte) {
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
  }

  // Goes to the first byte for which `stops` holds. It stops early in the
  // last 16 bytes.
  char* Skip(char* next, auto stops) const {
    for (; end_ - next >= 16; next += 16) {
      Block bytes;
      std::memcpy(&bytes, next, sizeof bytes);
      const auto bits =
          std::bit_cast<uint16_t>(__builtin_convertvector(stops(bytes), Bits));
      if (bits != 0) return next + std::countr_zero(bits);
    }
    return next;
  }

  std::string& text_;
  const MoreText& more_;
  const char* end_;
  bool is_last_;
  size_t passed_bytes_ = 0;
  std::vector<std::string> passed_;
  std::string spare_;
};

}  // namespace stepscope::json

namespace rapidjson {

template <>
struct Transcoder<stepscope::json::Bytes, stepscope::json::Bytes> {
  // In place, the stream is both the source and the destination.
  static bool Transcode(stepscope::json::TextStream& text,
                        stepscope::json::TextStream& /*same*/) {
    text.MovePlainBytes();
    return true;
  }
  // These are named by branches that the parser's flags rule out.
  static bool Transcode(auto& /*from*/, auto& /*to*/) { return false; }
  static bool Validate(auto& /*from*/, auto& /*to*/) { return false; }
};

template <>
[[gnu::always_inline]] inline void SkipWhitespace(
    stepscope::json::TextStream& is) {
  is.SkipWhitespace();
}

}  // namespace rapidjson

#endif  // STEPSCOPE_CORE_IMPORT_JSON_TEXT_STREAM_H_
