#include "core/import/xspace/nesting.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "core/step/step.h"

namespace stepscope::xspace {

void Nesting::Finish(
    absl::FunctionRef<void(uint32_t id, uint32_t parent)> nested) {
  std::ranges::sort(ranges_, [](const Range& a, const Range& b) {
    return std::tie(a.start_ps, b.end_ps, a.id) <
           std::tie(b.start_ps, a.end_ps, b.id);
  });
  std::vector<Range> open;
  const auto close_until = [&](absl::int128 time_ps) {
    while (!open.empty() && open.back().end_ps <= time_ps) {
      // A range that its child outlived ends with that child.
      const absl::int128 end_ps =
          std::max(open.back().end_ps, changes_.back().time_ps);
      open.pop_back();
      changes_.push_back({end_ps, open.empty() ? kNoIndex : open.back().id});
    }
  };
  for (const Range& range : ranges_) {
    close_until(range.start_ps);
    if (!open.empty()) nested(range.id, open.back().id);
    open.push_back(range);
    changes_.push_back({range.start_ps, range.id});
  }
  close_until(absl::Int128Max());
  ranges_ = std::vector<Range>();
}

uint32_t Nesting::At(absl::int128 time_ps) const {
  const auto after =
      std::ranges::upper_bound(changes_, time_ps, {}, &Change::time_ps);
  return after == changes_.begin() ? kNoIndex : std::prev(after)->id;
}

}  // namespace stepscope::xspace
