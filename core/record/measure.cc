#include "core/record/measure.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "core/base/radix_sort.h"
#include "core/base/wide_int.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/record/device_occupancy.h"
#include "core/record/placement.h"
#include "core/record/step_record.h"
#include "core/step/step.h"

namespace stepscope {
namespace {

// These take an Event or a BusyTime.
Int128 StartOf(const auto& event) {
  return static_cast<Int128>(event.start_ps);
}
Int128 EndOf(const auto& event) { return StartOf(event) + event.duration_ps; }

// Calls `visit` with each Event and BusyTime that keeps its lane busy.
[[gnu::always_inline]] inline void ForEachOccupant(const Step& step,
                                                   const auto& visit) {
  for (const Event& event : step.events) {
    if (event.occupies) visit(event);
  }
  for (const BusyTime& busy : step.busy) visit(busy);
}

Int128 Distance(Int128 a, Int128 b) { return a < b ? b - a : a - b; }

// Of two middle values, the one nearer to `preferred`, or else the later: a
// broken clock most often reads 0.
Int128 Median(std::vector<Int128>& values, std::optional<Int128> preferred) {
  const auto middle =
      values.begin() + static_cast<ptrdiff_t>(values.size() / 2);
  std::ranges::nth_element(values, middle);
  if (values.size() % 2 == 1 || !preferred) return *middle;
  const Int128 lower = *std::max_element(values.begin(), middle);
  return Distance(lower, *preferred) < Distance(*middle, *preferred) ? lower
                                                                     : *middle;
}

// Sets each sample's nested time to the union of the events directly inside it.
// False if `order` does not give each lane's events by start, the longest
// first.
bool MeasureNestingInOrder(const Step& step, const auto& order,
                           std::span<Sample> samples) {
  struct Open {
    Int128 end_ps;
    Int128 children_end_ps;  // Its start, until it has a child.
    Sample* sample;
  };
  std::vector<std::vector<Open>> stacks(step.lanes.size());
  const std::span<const Event> events = step.events;
  const std::span<const Lane> lanes = step.lanes;
  for (const size_t i : order) {
    const Event& event = events[i];
    if (!lanes[event.lane].nests) continue;
    const Int128 start_ps = StartOf(event);
    const Int128 end_ps = EndOf(event);
    std::vector<Open>& stack = stacks[event.lane];
    if (!stack.empty() && start_ps <= stack.back().children_end_ps &&
        (start_ps < stack.back().children_end_ps ||
         end_ps > stack.back().end_ps)) {
      return false;
    }
    while (!stack.empty() && stack.back().end_ps < end_ps) stack.pop_back();
    if (!stack.empty()) {
      Open& parent = stack.back();
      const Int128 from_ps = std::max(start_ps, parent.children_end_ps);
      parent.children_end_ps = std::max(from_ps, end_ps);
      parent.sample->nested_ps +=
          static_cast<int64_t>(parent.children_end_ps - from_ps);
    }
    stack.emplace_back(end_ps, start_ps, &samples[i]);
  }
  return true;
}

void MeasureNesting(const Step& step, std::vector<Sample>& samples) {
  if (std::ranges::none_of(step.lanes, &Lane::nests)) return;
  const auto all = std::views::iota(size_t{0}, samples.size());
  if (MeasureNestingInOrder(step, all, samples)) return;
  for (Sample& sample : samples) sample.nested_ps = 0;
  std::vector<size_t> order(all.begin(), all.end());
  std::ranges::stable_sort(order, {}, [&](size_t i) {
    return std::pair(StartOf(step.events[i]), -step.events[i].duration_ps);
  });
  MeasureNestingInOrder(step, order, samples);
}

// Lowers `unit_ps`, a unit of StepRecord, until it divides `time_ps`.
void NarrowUnit(int64_t time_ps, int64_t& unit_ps) {
  if (unit_ps == kPsPerUs && time_ps % kPsPerUs != 0) [[unlikely]] {
    unit_ps = kPsPerNs;
  }
  if (unit_ps == kPsPerNs && time_ps % kPsPerNs != 0) [[unlikely]] {
    unit_ps = 1;
  }
}

// Measures one step.
class Meter {
 public:
  void Measure(const Step& step, StepRecord& record) {
    FindClocks(step, record.anomalies);
    if (step.bounds) {
      clocks_[0] = {static_cast<Int128>(step.bounds->begin_ps),
                    static_cast<Int128>(step.bounds->end_ps), true};
    }
    PlaceSamples(step, record);
    record.layout = LayOut(step, record, clocks_[0].start_ps);
    PlaceTimes(step.busy, Source::kBusyTime);
    PlaceTimes(step.unrecorded, Source::kUnrecorded);
    PlaceTimes(step.interpreted, Source::kInterpreted);
    MeasureDevices(step, record);
  }

 private:
  // Lanes within an hour of each other.
  struct Clock {
    Int128 start_ps = 0;
    Int128 end_ps = 0;
    bool used = false;
  };
  enum class Source : uint8_t { kEvent, kBusyTime, kUnrecorded, kInterpreted };
  struct Interval {
    int64_t start_ps = 0;
    int64_t end_ps = 0;
    uint32_t lane = 0;
    alignas(uint32_t) OpKind kind = OpKind::kCompute;
    Source source = Source::kEvent;
  };

  void FindClocks(const Step& step, Anomalies& anomalies);
  void SeparateClocks(const Step& step, Anomalies& anomalies);
  bool IsPlaced(uint32_t lane, Int128 start_ps) const;
  void PlaceSamples(const Step& step, StepRecord& record);
  void PlaceTimes(std::span<const BusyTime> times, Source source);
  void MeasureDevices(const Step& step, StepRecord& record);

  std::vector<Clock> clocks_;
  std::vector<uint32_t> lane_clocks_;
  std::vector<Int128> lane_medians_ps_;  // Empty when no event strays.
  std::vector<Interval> intervals_;
};

void Meter::FindClocks(const Step& step, Anomalies& anomalies) {
  const auto extend = [](Clock& clock, const auto& event) {
    if (!clock.used) clock = {StartOf(event), EndOf(event), true};
    clock.start_ps = std::min(clock.start_ps, StartOf(event));
    clock.end_ps = std::max(clock.end_ps, EndOf(event));
  };
  Clock whole;
  size_t occupants = 0;
  ForEachOccupant(step, [&](const auto& event) {
    extend(whole, event);
    ++occupants;
  });
  // Room for PlaceTimes, after that of PlaceSamples.
  intervals_.reserve(occupants + step.unrecorded.size());
  intervals_.resize(occupants - step.busy.size());
  lane_clocks_.assign(step.lanes.size(), 0);
  clocks_.assign(1, whole);
  if (whole.end_ps - whole.start_ps <= kPsPerHour) [[likely]] {
    return;
  }

  SeparateClocks(step, anomalies);
  ForEachOccupant(step, [&](const auto& event) {
    if (IsPlaced(event.lane, StartOf(event))) {
      extend(clocks_[lane_clocks_[event.lane]], event);
    } else {
      ++anomalies[Anomaly::kStrayStart];
    }
  });
}

void Meter::SeparateClocks(const Step& step, Anomalies& anomalies) {
  std::vector<std::vector<Int128>> starts_ps(step.lanes.size());
  std::vector<Int128> all_ps;
  std::vector<Int128> host_ps;
  ForEachOccupant(step, [&](const auto& event) {
    starts_ps[event.lane].push_back(StartOf(event));
    all_ps.push_back(StartOf(event));
    if (step.lanes[event.lane].side == Side::kHost)
      host_ps.push_back(StartOf(event));
  });
  const Int128 overall_ps = Median(all_ps, std::nullopt);
  const Int128 host_median_ps =
      host_ps.empty() ? overall_ps : Median(host_ps, overall_ps);

  lane_medians_ps_.assign(step.lanes.size(), host_median_ps);
  std::vector<uint32_t> far_lanes;
  for (uint32_t lane = 0; lane < step.lanes.size(); ++lane) {
    if (starts_ps[lane].empty()) continue;
    lane_medians_ps_[lane] = Median(starts_ps[lane], host_median_ps);
    if (Distance(lane_medians_ps_[lane], host_median_ps) > kPsPerHour) {
      far_lanes.push_back(lane);
    }
  }
  anomalies[Anomaly::kLaneClock] += far_lanes.size();

  // Lanes that are wrong together, such as one GPU's, share a clock.
  std::ranges::sort(far_lanes, {},
                    [&](uint32_t lane) { return lane_medians_ps_[lane]; });
  clocks_.assign(1, {});
  Int128 clock_median_ps = 0;
  for (const uint32_t lane : far_lanes) {
    if (clocks_.size() == 1 ||
        lane_medians_ps_[lane] - clock_median_ps > kPsPerHour) {
      clocks_.emplace_back();
      clock_median_ps = lane_medians_ps_[lane];
    }
    lane_clocks_[lane] = static_cast<uint32_t>(clocks_.size() - 1);
  }
}

bool Meter::IsPlaced(uint32_t lane, Int128 start_ps) const {
  return lane_medians_ps_.empty() ||
         Distance(start_ps, lane_medians_ps_[lane]) <= kPsPerHour;
}

void Meter::PlaceSamples(const Step& step, StepRecord& record) {
  record.samples.resize(step.events.size());
  Sample* sample = record.samples.data();
  // Records come roughly in order of their ends. Mirrored in time and taken
  // backwards, they are in order of their starts, and their unions are as long.
  Interval* const intervals_end = intervals_.data() + intervals_.size();
  Interval* interval = intervals_end;
  // Nested times are differences of these times, so the unit divides them too.
  int64_t unit_ps = kPsPerUs;
  const bool has_strays = !lane_medians_ps_.empty();
  Clock clock = clocks_[0];
  for (const Event& event : step.events) {
    if (has_strays) [[unlikely]] {
      clock = clocks_[lane_clocks_[event.lane]];
    }
    const Int128 offset_ps = StartOf(event) - clock.start_ps;
    NarrowUnit(event.duration_ps, unit_ps);
    int64_t start_ps = kUnplaced;
    if ((!has_strays || IsPlaced(event.lane, StartOf(event))) &&
        offset_ps >= 0 && StartOf(event) <= clock.end_ps) [[likely]] {
      start_ps = static_cast<int64_t>(offset_ps);
      NarrowUnit(start_ps, unit_ps);
      if (event.occupies) {
        const auto left_ps =
            static_cast<int64_t>(clock.end_ps - StartOf(event));
        *--interval = {left_ps - event.duration_ps, left_ps, event.lane,
                       event.kind};
      }
    } else {
      NarrowUnit(static_cast<int64_t>(offset_ps % kPsPerUs), unit_ps);
    }
    *sample++ = {event.site, start_ps, event.duration_ps};
  }
  intervals_.erase(intervals_.begin(),
                   intervals_.end() - (intervals_end - interval));
  record.unit_ps = unit_ps;
}

void Meter::PlaceTimes(std::span<const BusyTime> times, Source source) {
  for (const BusyTime& busy : times | std::views::reverse) {
    const Clock& clock = clocks_[lane_clocks_[busy.lane]];
    if (source == Source::kBusyTime && !IsPlaced(busy.lane, StartOf(busy)))
      continue;
    // One that is outside the step stays as an instant: its device took part,
    // and so can be idle.
    const auto inside = [&](Int128 time_ps) {
      return std::clamp(time_ps, clock.start_ps, clock.end_ps);
    };
    const Int128 from_ps = inside(StartOf(busy));
    const Int128 until_ps = inside(EndOf(busy));
    intervals_.push_back({static_cast<int64_t>(clock.end_ps - until_ps),
                          static_cast<int64_t>(clock.end_ps - from_ps),
                          busy.lane, busy.kind, source});
  }
}

void Meter::MeasureDevices(const Step& step, StepRecord& record) {
  // Events' times differ by a unit or more, so the bits below it need no
  // sorting.
  const int shift =
      step.busy.empty() && step.unrecorded.empty() && step.interpreted.empty()
          ? std::bit_width(static_cast<uint64_t>(record.unit_ps)) - 1
          : 0;
  std::vector<Interval> scratch;
  SortNearlySorted(intervals_, scratch, [shift](const Interval& interval) {
    return static_cast<uint64_t>(interval.start_ps) >> shift;
  });

  std::vector<int64_t> spans_ps;
  spans_ps.reserve(clocks_.size());
  for (const Clock& clock : clocks_) {
    spans_ps.push_back(static_cast<int64_t>(clock.end_ps - clock.start_ps));
  }
  DeviceOccupancy occupancy(step.lanes, lane_clocks_, spans_ps);
  for (const Interval& interval : intervals_) {
    const auto& [start_ps, end_ps, lane, kind, source] = interval;
    if (source == Source::kUnrecorded) [[unlikely]] {
      occupancy.AddUnrecorded(lane, start_ps, end_ps);
      continue;
    }
    if (source == Source::kInterpreted) [[unlikely]] {
      occupancy.AddInterpreted(lane, start_ps, end_ps);
      continue;
    }
    occupancy.Add(lane, kind, start_ps, end_ps);
    // A StepStats' host also sends and receives within its own process.
    if (source == Source::kBusyTime && kind == OpKind::kCommunication)
      occupancy.AddWaitForPeers(lane, start_ps, end_ps);
  }
  occupancy.Finish(/*is_marked=*/step.anomalies[Anomaly::kNoStepMarkers] == 0,
                   record.figures);
}

}  // namespace

StepRecord Measure(const Step& step) {
  StepRecord record{.figures = {.op_set_hash = step.op_set_hash},
                    .anomalies = step.anomalies};
  Meter().Measure(step, record);
  MeasureNesting(step, record.samples);
  std::optional<int64_t>& most_bytes = record.figures.peak_memory_bytes;
  for (const auto [allocator, bytes] : step.allocator_peaks) {
    record.allocator_peaks.push_back({allocator, bytes});
    most_bytes = std::max(most_bytes.value_or(0), bytes);
  }
  return record;
}

}  // namespace stepscope
