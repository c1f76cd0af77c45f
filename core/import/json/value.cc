#include "core/import/json/value.h"

#include <charconv>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "core/base/wide_int.h"

namespace stepscope::json {
namespace {

constexpr int kMillion = 1'000'000;
constexpr int kMillionthsDigits = 6;
// Far past any clock, and few enough that times add up within 128 bits.
constexpr int kMaxDigits = 30;

std::string_view ConsumeDigits(std::string_view& text) {
  size_t size = 0;
  while (size < text.size() && text[size] >= '0' && text[size] <= '9') ++size;
  const std::string_view digits = text.substr(0, size);
  text.remove_prefix(size);
  return digits;
}

// As Millionths, for the digits and the point that nearly all times consist of.
std::optional<absl::int128> PlainMillionths(std::string_view text) {
  constexpr size_t kMaxSize = 19;  // So that the digits fit 64 bits.
  constexpr uint64_t kScales[] = {kMillion, 100'000, 10'000, 1000, 100, 10, 1};
  if (text.empty() || text.size() > kMaxSize) return std::nullopt;
  uint64_t value = 0;
  size_t decimals = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (const uint8_t digit = text[i] - '0'; digit <= 9) {
      value = value * 10 + digit;
    } else if (text[i] == '.' && i > 0 && decimals == 0) {
      decimals = text.size() - i - 1;
    } else {
      return std::nullopt;
    }
  }
  if (decimals > kMillionthsDigits) return std::nullopt;
  // Abseil's product is a call into its library.
  return Int128{value} * kScales[decimals];
}

// A decimal number times a million, to the nearest whole.
std::optional<absl::int128> Millionths(std::string_view text) {
  if (const auto plain = PlainMillionths(text)) return plain;
  const bool negative = absl::ConsumePrefix(&text, "-");
  const std::string_view whole = ConsumeDigits(text);
  const std::string_view fraction =
      absl::ConsumePrefix(&text, ".") ? ConsumeDigits(text) : "";
  int32_t exponent = 0;
  if (whole.empty()) return std::nullopt;
  if (!text.empty() && ((text[0] != 'e' && text[0] != 'E') ||
                        !absl::SimpleAtoi(text.substr(1), &exponent))) {
    return std::nullopt;
  }

  const int64_t digits = std::ssize(whole) + kMillionthsDigits + exponent;
  if (digits > kMaxDigits) return std::nullopt;
  if (digits < 0) return 0;
  const auto digit = [&](size_t i) {
    if (i < whole.size()) return whole[i] - '0';
    i -= whole.size();
    return i < fraction.size() ? fraction[i] - '0' : 0;
  };
  absl::int128 value = 0;
  for (int64_t i = 0; i < digits; ++i) value = value * 10 + digit(i);
  if (digit(digits) >= 5) ++value;
  return negative ? -value : value;
}

}  // namespace

std::optional<int64_t> Value::Integer() const {
  if (text().empty()) return std::nullopt;
  const char* const begin = &text().front();
  const char* const end = begin + text().size();
  int64_t value = 0;
  if (const auto read = std::from_chars(begin, end, value);
      read.ec == std::errc() && read.ptr == end) {
    return value;
  }
  const std::optional<absl::int128> millionths = Millionths(text());
  if (!millionths || *millionths % kMillion != 0) return std::nullopt;
  const absl::int128 whole = *millionths / kMillion;
  if (whole < std::numeric_limits<int64_t>::min() ||
      whole > std::numeric_limits<int64_t>::max()) {
    return std::nullopt;
  }
  return static_cast<int64_t>(whole);
}

std::optional<uint32_t> Value::Uint32() const {
  const std::optional<int64_t> value = Integer();
  if (!value || !std::in_range<uint32_t>(*value)) return std::nullopt;
  return static_cast<uint32_t>(*value);
}

std::optional<absl::int128> Value::MicrosAsPs() const {
  return Millionths(text());
}

}  // namespace stepscope::json
