#ifndef STEPSCOPE_CORE_TEXT_DURATION_H_
#define STEPSCOPE_CORE_TEXT_DURATION_H_

#include <optional>
#include <string_view>

#include "absl/time/time.h"

namespace stepscope {

// Keeps every moment that long ago within what a Timestamp can hold.
inline constexpr absl::Duration kLongestDuration = absl::Hours(24 * 365 * 1000);

// Weeks, days and then Abseil's units, such as `2w`, `1d12h` or `1.5s`. From
// zero to kLongestDuration. Flags, arguments and URLs all use this one form.
std::optional<absl::Duration> ReadDuration(std::string_view text);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TEXT_DURATION_H_
