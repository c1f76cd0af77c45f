#include "core/text/duration.h"

#include <cstddef>
#include <utility>

#include "absl/strings/numbers.h"

namespace stepscope {

std::optional<absl::Duration> ReadDuration(std::string_view text) {
  // No signs, spaces or words such as `inf`, which the library would take.
  if (text.empty() ||
      text.find_first_not_of("0123456789.wdhmsun") != std::string_view::npos)
    return std::nullopt;
  absl::Duration total;
  for (const auto& [unit, hours] : {std::pair('w', 7 * 24), {'d', 24}}) {
    const size_t end = text.find(unit);
    if (end == std::string_view::npos) continue;
    double count = 0;
    if (!absl::SimpleAtod(text.substr(0, end), &count)) return std::nullopt;
    total += count * absl::Hours(hours);
    text.remove_prefix(end + 1);
  }
  absl::Duration rest;
  if (!text.empty() && !absl::ParseDuration(text, &rest)) return std::nullopt;
  total += rest;
  return total <= kLongestDuration ? std::optional(total) : std::nullopt;
}

}  // namespace stepscope
