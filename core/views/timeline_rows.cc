#include "core/views/timeline_rows.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/placement.h"

namespace stepscope {
namespace {

using Event = TimelineRows::Event;

// Gives the events of one lane their rows, from `first_row`, and their count.
uint32_t Stack(std::span<Event> events, bool nests, uint32_t first_row) {
  using BusyUntil = std::pair<int64_t, uint32_t>;
  std::vector<int64_t> open_ns;  // The ends of the first row's open events.
  std::priority_queue<BusyUntil, std::vector<BusyUntil>, std::greater<>> busy;
  absl::btree_set<uint32_t> free;
  uint32_t rows = 1;
  for (Event& event : events) {
    while (!open_ns.empty() && open_ns.back() <= event.start_ns)
      open_ns.pop_back();
    if (open_ns.empty() || (nests && event.end_ns <= open_ns.back())) {
      open_ns.push_back(event.end_ns);
      event.row = first_row;
      continue;
    }
    for (; !busy.empty() && busy.top().first <= event.start_ns; busy.pop())
      free.insert(busy.top().second);
    event.row =
        free.empty() ? first_row + rows++ : free.extract(free.begin()).value();
    busy.emplace(event.end_ns, event.row);
  }
  return rows;
}

// Each lane's place from the top.
std::vector<uint32_t> RanksOf(const Layout& layout, const Catalog& catalog) {
  std::vector<uint32_t> order(layout.lanes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](uint32_t index) {
    const Layout::Lane& lane = layout.lanes[index];
    const std::string_view device =
        lane.side == Side::kDevice ? catalog.text(lane.device) : "";
    return std::tuple(lane.side, device.size(), device);
  });
  std::vector<uint32_t> ranks(order.size());
  for (uint32_t rank = 0; rank < order.size(); ++rank)
    ranks[order[rank]] = rank;
  return ranks;
}

}  // namespace

absl::StatusOr<TimelineRows> TimelineRows::Of(const StepRecord& record,
                                              const Catalog& catalog) {
  ASSIGN_OR_RETURN(const std::vector<Placement> placements,
                   PlacementsOf(record));
  std::vector<uint32_t> drawn;
  Int128 origin_ps = 0;
  for (uint32_t i = 0; i < placements.size(); ++i) {
    const Sample& sample = record.samples[i];
    // The report's events are the tables' over again.
    if (placements[i].lane == kNone || sample.duration_ps < 0 ||
        record.VariantOf(sample, catalog).shown_in == ShownIn::kReport)
      continue;
    drawn.push_back(i);
    origin_ps = std::min<Int128>(origin_ps, placements[i].start_ps);
  }
  TimelineRows timeline = {.origin_ns =
                               static_cast<int64_t>(origin_ps / kPsPerNs)};
  std::vector<Event>& events = timeline.events;
  events.reserve(drawn.size());
  for (const uint32_t i : drawn) {
    const Int128 start_ps = placements[i].start_ps - origin_ps;
    const Int128 end_ps = start_ps + record.samples[i].duration_ps;
    events.push_back({static_cast<int64_t>(start_ps / kPsPerNs),
                      static_cast<int64_t>(end_ps / kPsPerNs), i});
  }
  const std::vector<uint32_t> ranks = RanksOf(record.layout, catalog);
  const auto lane_of = [&](const Event& event) {
    return placements[event.sample].lane;
  };
  std::ranges::stable_sort(events, {}, [&](const Event& event) {
    return std::tuple(ranks[lane_of(event)], event.start_ns, -event.end_ns);
  });
  for (auto begin = events.begin(); begin != events.end();) {
    const uint32_t lane = lane_of(*begin);
    const auto end = std::find_if(begin, events.end(), [&](const Event& event) {
      return lane_of(event) != lane;
    });
    const uint32_t rows = Stack({begin, end}, record.layout.lanes[lane].nests,
                                timeline.rows.size());
    for (uint32_t i = 0; i < rows; ++i) timeline.rows.push_back({lane, i});
    begin = end;
  }
  std::vector<uint32_t> event_of(placements.size(), kNone);
  for (uint32_t i = 0; i < events.size(); ++i) event_of[events[i].sample] = i;
  for (Event& event : events) {
    const uint32_t launcher = placements[event.sample].launched_by;
    if (launcher != kNone) event.launcher = event_of[launcher];
  }
  return timeline;
}

}  // namespace stepscope
