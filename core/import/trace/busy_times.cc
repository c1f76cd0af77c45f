#include "core/import/trace/busy_times.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/base/radix_sort.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

absl::int128 EndOf(const BusyTime& time) {
  return time.start_ps + time.duration_ps;
}

// Appends the parts of `times` that `holes` do not cover. Both are in order of
// start. What an earlier one of `times` covers is left out too.
void Subtract(std::span<const BusyTime> times, std::span<const BusyTime> holes,
              std::vector<BusyTime>& busy) {
  absl::int128 done_ps = absl::Int128Min();
  for (const BusyTime& time : times) {
    if (EndOf(time) <= done_ps) continue;
    done_ps = std::max(done_ps, time.start_ps);
    const auto keep_until = [&](absl::int128 end_ps) {
      busy.push_back({done_ps, static_cast<int64_t>(end_ps - done_ps),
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

}  // namespace

void FindBusyTimes(std::span<const Lane> lanes,
                   std::vector<Occupant>& occupants,
                   std::vector<BusyTime>& busy) {
  std::vector<Occupant> scratch;
  RadixSort(occupants, scratch, [](const Occupant& occupant) {
    return uint64_t{occupant.time.lane};
  });
  std::vector<BusyTime> annotations;
  std::vector<BusyTime> host_waits;
  // Of the current lane. A wait is any outermost span that is not compute.
  std::vector<BusyTime> compute;
  std::vector<BusyTime> waits;
  for (size_t i = 0; i < occupants.size(); ++i) {
    const auto& [time, role] = occupants[i];
    const Lane& lane = lanes[time.lane];
    const bool on_host = lane.side == Side::kHost;
    if (role == OpRole::kBackground ||
        (role == OpRole::kAnnotation && !on_host)) {
      // It occupies nothing.
    } else if (!lane.nests) {
      busy.push_back(time);
    } else if (time.kind == OpKind::kCompute) {
      (role == OpRole::kAnnotation ? annotations : compute).push_back(time);
    } else if (waits.empty() || EndOf(time) > EndOf(waits.back())) {
      waits.push_back(time);
    }
    if (i + 1 < occupants.size() && occupants[i + 1].time.lane == time.lane)
      continue;
    Subtract(compute, waits, busy);
    busy.insert(busy.end(), waits.begin(), waits.end());
    if (on_host)
      host_waits.insert(host_waits.end(), waits.begin(), waits.end());
    compute.clear();
    waits.clear();
  }
  std::ranges::stable_sort(annotations, {}, &BusyTime::start_ps);
  std::ranges::sort(host_waits, {}, &BusyTime::start_ps);
  Subtract(annotations, host_waits, busy);
}

}  // namespace stepscope
