#include "core/analysis/late_start.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "core/record/timing.h"
#include "core/views/conversions.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {

std::string DescribeLateStart(const v1::Selector& asked,
                              std::span<const WorkerSteps> workers,
                              std::span<const size_t> group,
                              double min_slowdown) {
  // As for a finding on either part.
  constexpr double kLeastShare = 0.1;
  // With fewer, the start of a loader can make such a share.
  constexpr uint64_t kLeastSteps = 20;
  std::vector<std::pair<double, std::string_view>> shares;
  for (const size_t index : group) {
    const StepSummary& steps = workers[index].summary;
    const double all_us = PsToUs(steps.timed_ps.stat().sum());
    if (steps.timed_steps() < kLeastSteps || all_us <= 0) continue;
    const double before_us =
        PsToUs(steps.timed_input_ps.sum() + steps.part_ps(Timing::kBetween));
    shares.emplace_back(before_us / all_us, workers[index].name);
  }
  if (shares.empty()) return "";
  std::ranges::sort(shares);
  // Of two, the median would hold half of what is sought.
  const double typical = shares[(shares.size() - 1) / 2].first;
  const auto [share, name] = shares.back();
  if (share - typical < std::max({kLeastShare, min_slowdown, typical}))
    return "";
  return absl::StrFormat(
      "Worker %s spends %s of its time on input and between steps, against %s "
      "for a typical worker. A synchronous job waits for that, but traces miss "
      "it; %s says what it is.",
      name, FormatFraction(share), FormatFraction(typical),
      Suggest("doctor", asked));
}

}  // namespace stepscope
