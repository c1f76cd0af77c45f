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
#include "core/analysis/wall_time.h"
#include "core/base/wide_int.h"
#include "core/record/timing.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// As for a finding on either part.
constexpr double kLeastShare = 0.1;
// With fewer, the start of a loader can make such a share.
constexpr uint64_t kLeastSteps = 20;

struct Part {
  std::string_view words;
  bool is_input;
};
constexpr Part kParts[] = {{"waiting for input", true},
                           {"between steps", false}};

}  // namespace

std::string DescribeLateStart(const v1::Selector& asked,
                              std::span<const WorkerSteps> workers,
                              std::span<const size_t> group,
                              double min_slowdown) {
  for (const auto [words, is_input] : kParts) {
    std::vector<std::pair<double, size_t>> shares;
    for (const size_t index : group) {
      const StepSummary& steps = workers[index].summary;
      if (steps.timed_steps() < kLeastSteps ||
          steps.timed_ps.stat().sum() == 0 ||
          (is_input && !steps.times_input()))
        continue;
      const Int128 part_ps = is_input ? steps.timed_input_ps.sum()
                                      : steps.part_ps(Timing::kBetween);
      shares.emplace_back(ShareOfTime(part_ps, steps), index);
    }
    if (shares.empty()) continue;
    std::ranges::sort(shares);
    // Of two, the median would hold half of what is sought.
    const double typical = shares[(shares.size() - 1) / 2].first;
    const auto [share, index] = shares.back();
    const StepSummary& own = workers[index].summary;
    const double excused =
        is_input ? 0 : ShareOfTime(PeersPhasesPs(own, workers), own);
    if (share - typical - excused <
        std::max({kLeastShare, min_slowdown, typical}))
      continue;
    return absl::StrFormat(
        "Worker %s spends %s of its time %s, against %s for a typical worker. "
        "Unless it waits for a peer there, that holds up a synchronous job, "
        "and traces miss it; %s says more.",
        workers[index].name, FormatFraction(share), words,
        FormatFraction(typical), Suggest("doctor", asked));
  }
  return "";
}

}  // namespace stepscope
