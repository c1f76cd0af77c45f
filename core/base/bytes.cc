#include "core/base/bytes.h"

#include <array>
#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/hash.h"
#include "core/base/wide_int.h"

namespace stepscope {
namespace {

static_assert(std::endian::native == std::endian::little);

// A round number is a varint: quotient << 4 | scale << 2 | negative << 1 |
// wide. A wide one has no quotient, and three 64-bit limbs follow, lowest
// first.
constexpr std::array<uint64_t, 4> kScales = {1, 1'000, 1'000'000,
                                             1'000'000'000'000};
constexpr int kQuotientBits = 60;
constexpr Int128 kSumLimit = Int128{1} << 120;

using Checksum = std::array<char, 4>;

// Inverted, so that no block from before formats were named can pass.
Checksum ChecksumOf(std::string_view bytes) {
  return std::bit_cast<Checksum>(static_cast<uint32_t>(~HashBytes(bytes)));
}

// Divides `value` by the largest scale that it is a multiple of.
template <typename Unsigned>
std::pair<Uint128, uint64_t> Reduce(Unsigned value) {
  if (value % kScales[2] != 0) {
    if (value % kScales[1] != 0) return {value, 0};
    return {value / kScales[1], 1};
  }
  if (value % kScales[3] != 0) return {value / kScales[2], 2};
  return {value / kScales[3], 3};
}

Uint128 Expand(uint64_t head) {
  return Uint128{head >> 4} * kScales[(head >> 2) & 3];
}

}  // namespace

void ByteWriter::LongUint(uint64_t value, char* out) {
  size_t size = 0;
  for (; value >= 0x80; value >>= 7)
    out[size++] = static_cast<char>(value | 0x80);
  out[size++] = static_cast<char>(value);
  size_ += size;
}

void ByteWriter::Round(Int128 value) {
  const auto bits = static_cast<Uint128>(value);
  if (bits >> kQuotientBits == 0) [[likely]] {
    const auto [quotient, scale] = Reduce(static_cast<uint64_t>(bits));
    return Uint(static_cast<uint64_t>(quotient) << 4 | scale << 2);
  }
  Magnitude(value < 0 ? 0 - bits : bits, value < 0);
}

void ByteWriter::RoundSquares(Uint192 value) { Magnitude(value, false); }

void ByteWriter::Magnitude(Uint192 value, bool negative) {
  const uint64_t sign = negative ? 2 : 0;
  if (value >> 128 == 0) {
    const auto [quotient, scale] = value >> 64 == 0
                                       ? Reduce(static_cast<uint64_t>(value))
                                       : Reduce(static_cast<Uint128>(value));
    if (quotient >> kQuotientBits == 0) {
      Uint(static_cast<uint64_t>(quotient) << 4 | scale << 2 | sign);
      return;
    }
  }
  Uint(sign | 1);
  for (int shift = 0; shift < 192; shift += 64) {
    Uint(static_cast<uint64_t>(value >> shift));
  }
}

void ByteWriter::Grow(size_t bytes) { buffer_.resize(2 * (size_ + bytes)); }

std::string ByteWriter::Finish() {
  buffer_.resize(size_++);
  buffer_.insert(0, 1, kBlockFormat);
  const Checksum checksum = ChecksumOf(view());
  buffer_.append(checksum.data(), checksum.size());
  size_ = 0;
  return std::exchange(buffer_, {});
}

ByteReader::ByteReader(std::string_view block)
    : next_(block.data()), end_(block.data() + block.size()) {
  if (block.size() > sizeof(Checksum)) {
    end_ -= sizeof(Checksum);
    const Checksum expected = ChecksumOf({next_, end_});
    if (block.ends_with({expected.data(), expected.size()})) format_ = *next_++;
  }
  if (format_ != kBlockFormat) Fail();
}

uint64_t ByteReader::LongUint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && next_ != end_; shift += 7) {
    const auto byte = static_cast<uint8_t>(*next_++);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  Fail();
  return 0;
}

Int128 ByteReader::Round() {
  const uint64_t head = Uint();
  const auto bits =
      (head & 1) == 0 ? Expand(head) : static_cast<Uint128>(Limbs());
  return CheckedSum(static_cast<Int128>((head & 2) != 0 ? 0 - bits : bits));
}

Int128 ByteReader::CheckedSum(Int128 sum) {
  if (-kSumLimit < sum && sum < kSumLimit) return sum;
  Fail();
  return 0;
}

Uint192 ByteReader::RoundSquares() {
  const uint64_t head = Uint();
  return (head & 1) == 0 ? Expand(head) : Limbs();
}

Uint192 ByteReader::Limbs() {
  Uint192 value = 0;
  for (int shift = 0; shift < 192; shift += 64)
    value |= Uint192{Uint()} << shift;
  return value;
}

std::string_view ByteReader::Raw(uint64_t size) {
  if (size > static_cast<uint64_t>(end_ - next_)) {
    Fail();
    return {};
  }
  next_ += size;
  return {next_ - size, size};
}

absl::Status ByteReader::Finish(std::string_view what) const {
  if (ok_ && AtEnd()) return absl::OkStatus();
  if (format_ > kBlockFormat) {
    return absl::DataLossError(
        absl::StrCat("cannot read ", what, ": its format, ", format_,
                     ", is newer than this server's, ", kBlockFormat,
                     "; upgrade the server"));
  }
  return absl::DataLossError(
      absl::StrCat("the store is damaged: cannot read ", what));
}

}  // namespace stepscope
