#include "client/cli/arguments.h"

#include <cmath>
#include <cstdlib>
#include <optional>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/cli/files/file_names.h"
#include "core/text/duration.h"
#include "utf8_validity.h"

namespace stepscope::cli {
namespace {

constexpr int64_t kLastYear = 9999;

absl::Status Expected(std::string_view wanted, std::string_view text) {
  return absl::InvalidArgumentError(
      absl::StrCat("expected ", wanted, ", not '", text, "'"));
}

std::optional<absl::Time> ReadTime(std::string_view text) {
  for (const std::string_view format :
       {"%E4Y-%m-%d%ET%H:%M:%E*S%Ez", "%E4Y-%m-%d %H:%M:%E*S%Ez",
        "%E4Y-%m-%d%ET%H:%M:%E*S", "%E4Y-%m-%d %H:%M:%E*S",
        "%E4Y-%m-%d%ET%H:%M%Ez", "%E4Y-%m-%d%ET%H:%M", "%E4Y-%m-%d %H:%M",
        "%E4Y-%m-%d"}) {
    absl::Time time;
    if (!absl::ParseTime(format, text, &time, nullptr)) continue;
    const int64_t year = absl::ToCivilYear(time, absl::UTCTimeZone()).year();
    if (year >= 1 && year <= kLastYear) return time;
  }
  return std::nullopt;
}

bool ReadBound(std::string_view text, int64_t& bound) {
  return text.empty() || (absl::SimpleAtoi(text, &bound) && bound >= 0);
}

}  // namespace

absl::StatusOr<Moment> ParseMoment(std::string_view text) {
  if (text == "now") return Moment{.relative = true};
  if (const auto time = ReadTime(text)) return Moment{.time = *time};
  // `now-6h` is how HTTP's parameters say it.
  if (const auto ago = ReadDuration(
          absl::StripPrefix(absl::StripSuffix(text, " ago"), "now-"))) {
    return Moment{.relative = true, .ago = *ago};
  }
  return Expected("a time such as 2025-01-31T09:00:00Z, 2025-01-31, 90m or 7d",
                  text);
}

absl::StatusOr<absl::Duration> ParseInterval(std::string_view text) {
  auto interval = ReadDuration(text);
  if (!interval) interval = ReadDuration(absl::StrCat(text, "s"));
  if (interval && *interval > absl::ZeroDuration()) return *interval;
  return Expected("a duration such as 500ms, 30s or 5m", text);
}

absl::StatusOr<int64_t> ParseStepNumber(std::string_view text) {
  if (int64_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  return absl::InvalidArgumentError(
      absl::StrCat("expected a step's number, not '", text, "'"));
}

absl::StatusOr<StepRange> ParseStepRange(std::string_view text) {
  StepRange range;
  const size_t colon = text.find(':');
  if (colon != std::string_view::npos &&
      ReadBound(text.substr(0, colon), range.begin) &&
      ReadBound(text.substr(colon + 1), range.end) && range.begin < range.end) {
    return range;
  }
  return Expected("A:B, A: or :B, with 0 <= A < B", text);
}

absl::StatusOr<std::pair<std::string, std::string>> ParseLabel(
    std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos ||
      !utf8_range::IsStructurallyValid(text)) {
    return Expected("KEY=VALUE", text);
  }
  return std::pair(std::string(text.substr(0, equals)),
                   std::string(text.substr(equals + 1)));
}

absl::StatusOr<double> ParseFraction(std::string_view text) {
  std::string_view number = text;
  const double whole = absl::ConsumeSuffix(&number, "%") ? 100 : 1;
  if (double value = 0;
      absl::SimpleAtod(number, &value) && value >= 0 && value <= whole) {
    return value / whole;
  }
  return Expected("a fraction from 0 to 1, or a percentage such as 90%", text);
}

absl::StatusOr<double> ParseChange(std::string_view text) {
  std::string_view number = text;
  const bool percent = absl::ConsumeSuffix(&number, "%");
  // A bare 5 is far more likely a forgotten sign than 500%.
  if (double value = 0; absl::SimpleAtod(number, &value) &&
                        std::isfinite(value) && value >= 0 &&
                        (percent || value < 1)) {
    return percent ? value / 100 : value;
  }
  return Expected("a percentage such as 5%, or a fraction below 1", text);
}

absl::StatusOr<double> ParsePositive(std::string_view text) {
  if (double value = 0;
      absl::SimpleAtod(text, &value) && std::isfinite(value) && value > 0) {
    return value;
  }
  return Expected("a number above 0", text);
}

absl::StatusOr<int32_t> ParseCount(std::string_view text) {
  if (int32_t value = 0; absl::SimpleAtoi(text, &value) && value >= 0) {
    return value;
  }
  return Expected("a whole number from 0 to 2147483647", text);
}

absl::StatusOr<int32_t> ParsePositiveCount(std::string_view text) {
  if (auto count = ParseCount(text); count.ok() && *count > 0) return count;
  return Expected("a whole number from 1 to 2147483647", text);
}

absl::StatusOr<std::string> ParseName(std::string_view text) {
  if (text.empty()) return absl::InvalidArgumentError("must not be empty");
  if (!utf8_range::IsStructurallyValid(text)) return Expected("UTF-8", text);
  return std::string(text);
}

absl::StatusOr<std::string> ParsePath(std::string_view text) {
  if (text.empty()) return absl::InvalidArgumentError("must not be empty");
  const char* base = std::getenv("BUILD_WORKING_DIRECTORY");
  if (base == nullptr || *base == '\0' || text.starts_with('/')) {
    return std::string(text);
  }
  return absl::StrCat(base, "/", text);
}

absl::StatusOr<std::string> ParseInputPath(std::string_view text) {
  if (text == kStandardInput) return std::string(text);
  return ParsePath(text);
}

}  // namespace stepscope::cli
