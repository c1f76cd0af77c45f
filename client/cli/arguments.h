// The values of flags, from text. Errors say what would have been right.
#ifndef STEPSCOPE_CLIENT_CLI_ARGUMENTS_H_
#define STEPSCOPE_CLIENT_CLI_ARGUMENTS_H_

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace stepscope::cli {

// A fixed time, or one that keeps its distance from the present.
struct Moment {
  absl::Time At(absl::Time now) const { return relative ? now - ago : time; }

  bool relative = false;
  absl::Time time;
  absl::Duration ago;
};

// From `begin` up to but not including `end`.
struct StepRange {
  bool Contains(int64_t step) const { return begin <= step && step < end; }

  int64_t begin = 0;
  int64_t end = std::numeric_limits<int64_t>::max();
};

// RFC 3339, a date, `now`, or how long ago: `90m`, `now-7d`. UTC unless it
// says.
absl::StatusOr<Moment> ParseMoment(std::string_view text);

// A positive duration: `500ms`, `1d12h`, or a bare number of seconds.
absl::StatusOr<absl::Duration> ParseInterval(std::string_view text);

// `A:B`, where either end may be left out.
absl::StatusOr<StepRange> ParseStepRange(std::string_view text);

absl::StatusOr<int64_t> ParseStepNumber(std::string_view text);

// `key=value`.
absl::StatusOr<std::pair<std::string, std::string>> ParseLabel(
    std::string_view text);

// From 0 to 1, as `0.9` or `90%`.
absl::StatusOr<double> ParseFraction(std::string_view text);

// A relative change of 0 or more: `5%`, `150%`, or a fraction below 1.
absl::StatusOr<double> ParseChange(std::string_view text);

// A finite number above 0.
absl::StatusOr<double> ParsePositive(std::string_view text);

// A whole number from 0 that fits a signed 32 bits.
absl::StatusOr<int32_t> ParseCount(std::string_view text);
absl::StatusOr<int32_t> ParsePositiveCount(std::string_view text);

// The name of something on the server: UTF-8, and not empty. An unset shell
// variable must not turn one run into all of them.
absl::StatusOr<std::string> ParseName(std::string_view text);

// Under `bazel run`, a relative path counts from where the user typed it.
absl::StatusOr<std::string> ParsePath(std::string_view text);
// The same, or `-` for standard input.
absl::StatusOr<std::string> ParseInputPath(std::string_view text);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_ARGUMENTS_H_
