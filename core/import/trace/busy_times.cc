#include "core/import/trace/busy_times.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope {

// Appends the parts of `times` that `holes` do not cover. Both are in order of
// start. What an earlier one of `times` covers is left out too.
void BusyTimes::Subtract(std::span<const BusyTime> times,
                         std::span<const BusyTime> holes) {
  absl::int128 done_ps = absl::Int128Min();
  for (const BusyTime& time : times) {
    if (EndOf(time) <= done_ps) continue;
    done_ps = std::max(done_ps, time.start_ps);
    const auto keep_until = [&](absl::int128 end_ps) {
      step_.busy.push_back({done_ps, static_cast<int64_t>(end_ps - done_ps),
                            time.lane, time.kind});
      done_ps = end_ps;
    };
    for (; !holes.empty() && holes.front().start_ps < EndOf(time);
         holes = holes.subspan(1)) {
      if (holes.front().start_ps > done_ps) keep_until(holes.front().start_ps);
      done_ps = std::max(done_ps, EndOf(holes.front()));
    }
    if (done_ps <= EndOf(time)) keep_until(EndOf(time));
  }
}

void BusyTimes::Finish() {
  std::vector<BusyTime> host_waits;
  for (size_t lane = 0; lane < lanes_.size(); ++lane) {
    const auto& [compute, waits] = lanes_[lane];
    Subtract(compute, waits);
    step_.busy.insert(step_.busy.end(), waits.begin(), waits.end());
    if (step_.lanes[lane].side == Side::kHost)
      host_waits.insert(host_waits.end(), waits.begin(), waits.end());
  }
  std::ranges::stable_sort(annotations_, {}, [](const BusyTime& time) {
    return std::pair(time.start_ps, time.lane);
  });
  std::ranges::sort(host_waits, {}, &BusyTime::start_ps);
  Subtract(annotations_, host_waits);
}

}  // namespace stepscope
