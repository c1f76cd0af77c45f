// Walks the fields of a message that arrived in pieces, as a transport gives
// them. Joining the pieces first would cost the server 7% more CPU.
//
// It is a shortcut for well-formed, ordinary messages, and gives no reasons.
// When it fails, join the pieces and read them with a WireReader.
#ifndef STEPSCOPE_CORE_IMPORT_PIECE_READER_H_
#define STEPSCOPE_CORE_IMPORT_PIECE_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/import/varint.h"

namespace stepscope {

using Pieces = std::span<const std::string_view>;

// A view: copies read on by themselves.
class PieceReader {
 public:
  PieceReader() = default;
  explicit PieceReader(Pieces pieces) : next_piece_(pieces.data()) {
    for (const std::string_view piece : pieces) size_ += piece.size();
    Refill();
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // The rest of the current piece, which may go on past this reader's end.
  std::string_view piece() const { return piece_; }
  // The next byte, or 0 at the end.
  uint32_t Peek() const {
    return empty() ? 0 : static_cast<uint8_t>(piece_[0]);
  }

  std::optional<uint64_t> Varint(int max_bytes = kMaxVarintBytes) {
    uint64_t value = 0;
    for (int i = 0; i < max_bytes && !empty(); ++i) {
      const uint32_t byte = Peek();
      Skip(1);
      value |= uint64_t{byte % kVarintMore} << 7 * i;
      if (byte < kVarintMore) return value;
    }
    return std::nullopt;
  }

  // The value of the next field, if that has this one-byte BytesTag and is
  // whole. Otherwise the reader stays where it is.
  [[gnu::always_inline]] std::optional<PieceReader> Field(uint32_t tag) {
    constexpr int kMaxLengthBytes = 4;
    if (Peek() != tag) return std::nullopt;
    PieceReader value = *this;
    value.Skip(1);
    const std::optional<uint64_t> size = value.Varint(kMaxLengthBytes);
    if (!size || *size > value.size_) return std::nullopt;
    *this = value;
    Skip(*size);
    value.size_ = *size;
    return value;
  }

  // Calls `visit` with each piece of the next `bytes` <= size().
  template <typename Visit>
  void ForEachPiece(size_t bytes, Visit visit) const {
    for (PieceReader rest = *this; bytes > 0;) {
      const std::string_view piece = rest.piece_.substr(0, bytes);
      visit(piece);
      rest.Skip(piece.size());
      bytes -= piece.size();
    }
  }

  // A copy of all that is left, and then `padding` NULs.
  std::string Join(size_t padding = 0) const {
    std::string joined;
    joined.reserve(size_ + padding);
    ForEachPiece(size_, [&](std::string_view piece) { joined += piece; });
    joined.append(padding, '\0');
    return joined;
  }

 private:
  [[gnu::always_inline]] void Skip(size_t bytes) {
    size_ -= bytes;
    while (bytes > piece_.size()) [[unlikely]] {
      bytes -= piece_.size();
      piece_ = *next_piece_++;
    }
    piece_.remove_prefix(bytes);
    Refill();
  }
  [[gnu::always_inline]] void Refill() {
    while (piece_.empty() && size_ > 0) [[unlikely]] {
      piece_ = *next_piece_++;
    }
  }

  std::string_view piece_;  // Not empty unless the reader is.
  const std::string_view* next_piece_ = nullptr;
  size_t size_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_PIECE_READER_H_
