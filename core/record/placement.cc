#include "core/record/placement.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/step_collectives.h"

namespace stepscope {
namespace {

// Events come in runs that share a head: these flags, and above them their lane
// plus 1, or 0 if they are not drawn.
constexpr uint64_t kHasLaunch = 1;
constexpr uint64_t kHasStart = 2;
constexpr uint64_t kHasCount = 4;  // Otherwise the run is one event.
constexpr int kLaneShift = 3;

}  // namespace

Layout LayOut(const Step& step, const StepRecord& record, Int128 origin_ps) {
  const std::span<const Event> events = step.events;
  const std::span<const Sample> samples = record.samples;
  const auto offset_of = [&](size_t i) {
    return static_cast<Int128>(events[i].start_ps) - origin_ps;
  };
  const auto head_of = [&](size_t i) -> uint64_t {
    const Event& event = events[i];
    const bool is_outside = samples[i].start_ps == kUnplaced;
    // So far off, its clock is broken.
    if (event.is_sum || (is_outside && (offset_of(i) < -kPsPerHour ||
                                        offset_of(i) > kPsPerHour)))
      return 0;
    return (uint64_t{event.lane} + 1) << kLaneShift |
           (event.launched_by != kNoIndex ? kHasLaunch : 0) |
           (is_outside ? kHasStart : 0);
  };
  ByteWriter writer;
  for (size_t begin = 0, end = 0; begin < events.size(); begin = end) {
    const uint64_t head = head_of(begin);
    for (++end; end < events.size() && head_of(end) == head;) ++end;
    writer.Uint(head | (end > begin + 1 ? kHasCount : 0));
    if (end > begin + 1) writer.Uint(end - begin);
    if ((head & (kHasLaunch | kHasStart)) == 0) continue;
    for (size_t i = begin; i < end; ++i) {
      if ((head & kHasLaunch) != 0) writer.Uint(events[i].launched_by);
      if ((head & kHasStart) != 0) writer.Round(offset_of(i));
    }
  }
  Layout layout = {
      .placements = writer.Finish(),
      .collectives = StepCollectives::Pack(step.collectives, origin_ps)};
  layout.lanes.reserve(step.lanes.size());
  for (const Lane& lane : step.lanes)
    layout.lanes.push_back({lane.side, lane.nests, lane.device, lane.name});
  return layout;
}

absl::StatusOr<std::vector<Placement>> PlacementsOf(const StepRecord& record) {
  const size_t size = record.samples.size();
  std::vector<Placement> placements;
  placements.reserve(size);
  ByteReader reader(record.layout.placements);
  while (placements.size() < size && reader.ok()) {
    const uint32_t head =
        reader.Below((record.layout.lanes.size() + 1) << kLaneShift);
    size_t count = (head & kHasCount) != 0
                       ? reader.Below(size - placements.size() + 1)
                       : 1;
    for (; count > 0; --count) {
      Placement placement = {record.samples[placements.size()].start_ps,
                             (head >> kLaneShift) - 1};
      if ((head & kHasLaunch) != 0) placement.launched_by = reader.Below(size);
      if ((head & kHasStart) != 0)
        placement.start_ps = static_cast<int64_t>(reader.Round());
      placements.push_back(placement);
    }
  }
  RETURN_IF_ERROR(reader.Finish("a step's timeline"));
  return placements;
}

}  // namespace stepscope
