#include "core/import/kineto/markers.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/names.h"
#include "core/import/kineto/op_flags.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"

namespace stepscope::kineto {
namespace {

bool MarkIterations(Events& events) {
  Trace& trace = events.trace;
  OpFlags is_iteration(trace, IsIteration);
  for (HostEvent& event : events.host) {
    if (event.category > Category::kOp || !is_iteration[event.op]) continue;
    event.category = Category::kMarker;
    trace.markers.push_back(
        {.start_ps = event.start_ps, .end_ps = event.end_ps()});
  }
  KeepOutermostMarkers(trace);
  // The engine schedules and samples between its ranges.
  for (size_t i = 1; i < trace.markers.size(); ++i)
    trace.markers[i - 1].end_ps = trace.markers[i].start_ps;
  return !trace.markers.empty();
}

// The nodes of all backward passes, by start.
class Backward {
 public:
  explicit Backward(const Events& events) {
    OpFlags is_backward(events.trace, [](std::string_view name) {
      return name.starts_with("autograd::engine::");
    });
    for (const HostEvent& event : events.host) {
      if (is_backward[event.op])
        nodes_.emplace_back(event.start_ps, event.end_ps());
    }
    std::ranges::sort(nodes_);
  }

  bool empty() const { return nodes_.empty(); }
  size_t CountIn(absl::int128 start_ps, absl::int128 end_ps) const {
    return CountBefore(end_ps) - CountBefore(start_ps);
  }
  bool Encloses(const HostEvent& event) const {
    const size_t before = CountBefore(event.start_ps + 1);
    return before > 0 && nodes_[before - 1].second >= event.end_ps();
  }

 private:
  size_t CountBefore(absl::int128 time_ps) const {
    return std::ranges::lower_bound(nodes_,
                                    std::pair(time_ps, absl::Int128Min())) -
           nodes_.begin();
  }

  std::vector<std::pair<absl::int128, absl::int128>> nodes_;
};

// When the calls of one optimizer end, in order. Of several, it is the one that
// is called least, and then last.
std::vector<absl::int128> OptimizerEnds(const Events& events,
                                        const Backward& backward) {
  OpFlags is_step(events.trace, [](std::string_view name) {
    return name.starts_with("Optimizer.step#");
  });
  absl::btree_map<uint32_t, std::vector<absl::int128>> by_op;
  for (const HostEvent& event : events.host) {
    // Within a backward pass, each call updates one parameter.
    if (is_step[event.op] && !backward.Encloses(event))
      by_op[event.op].push_back(event.end_ps());
  }
  if (by_op.empty()) return {};
  for (auto& [op, ends_ps] : by_op) std::ranges::sort(ends_ps);
  return std::ranges::min_element(by_op, {},
                                  [](const auto& optimizer) {
                                    return std::pair(optimizer.second.size(),
                                                     -optimizer.second.front());
                                  })
      ->second;
}

// Optimizers of one class have one name. Where they take turns, as a GAN's do,
// the sizes of their backward passes repeat.
void JoinTurns(const Backward& backward, std::vector<Marker>& markers) {
  constexpr size_t kMostTurns = 8;
  std::vector<size_t> sizes;
  sizes.reserve(markers.size());
  for (const Marker& marker : markers)
    sizes.push_back(backward.CountIn(marker.start_ps, marker.end_ps));
  // The trace may begin within the first pass.
  for (size_t turns = 1; turns <= kMostTurns && 2 * turns < sizes.size();
       ++turns) {
    if (!std::equal(sizes.begin() + 1 + turns, sizes.end(), sizes.begin() + 1))
      continue;
    for (size_t i = 0; i < markers.size() / turns; ++i) {
      markers[i] = {.start_ps = markers[i * turns].start_ps,
                    .end_ps = markers[i * turns + turns - 1].end_ps};
    }
    markers.resize(markers.size() / turns);
    return;
  }
}

// The first step begins with the trace, unless ops that the loop never runs,
// such as the weights' initialisation, come before those that it does.
void LeaveOutStartUp(Events& events) {
  Trace& trace = events.trace;
  Marker& first = trace.markers[0];
  // By name, how often it runs in each of the first two steps.
  absl::flat_hash_map<StringId, std::array<size_t, 2>> counts;
  std::vector<const HostEvent*> ops;  // Of the first.
  for (const HostEvent& event : events.host) {
    if (event.category > Category::kOp ||
        event.start_ps >= trace.markers[1].end_ps) {
      continue;
    }
    const bool is_first = event.start_ps < first.end_ps;
    ++counts[trace.ops[event.op].name][is_first ? 0 : 1];
    if (is_first) ops.push_back(&event);
  }
  std::ranges::stable_sort(ops, {}, &HostEvent::start_ps);
  absl::int128 begin_ps = first.start_ps;
  absl::int128 start_up_end_ps = absl::Int128Min();
  bool is_start_up = false;
  for (const HostEvent* op : ops) {
    const auto [in_first, in_second] = counts[trace.ops[op->op].name];
    if (in_second == 0) {
      // A range around the loop is none of start-up.
      if (op->end_ps() >= first.end_ps) continue;
      start_up_end_ps = std::max(start_up_end_ps, op->end_ps());
      is_start_up = true;
    } else if (op->start_ps >= start_up_end_ps) {
      if (std::exchange(is_start_up, false)) begin_ps = op->start_ps;
      if (in_first != in_second) continue;
      first.start_ps = begin_ps;
      return;
    }
  }
}

// A user's range around a call lies in two steps, and would make the waits of
// both look busy.
void DropRangesAcrossSteps(Events& events) {
  Trace& trace = events.trace;
  for (HostEvent& event : events.host) {
    const absl::int128 end_ps =
        trace.markers[trace.MarkerAt(event.start_ps)].end_ps;
    if (event.category == Category::kAnnotation && event.start_ps < end_ps &&
        event.end_ps() > end_ps &&
        trace.ops[event.op].role == OpRole::kAnnotation) {
      event.category = Category::kMarker;
      ++trace.anomalies[Anomaly::kRuntimeEventsSkipped];
    }
  }
}

bool MarkOptimizerSteps(Events& events) {
  const Backward backward(events);
  const std::vector<absl::int128> ends_ps = OptimizerEnds(events, backward);
  if (ends_ps.size() < 2) return false;
  std::vector<Marker>& markers = events.trace.markers;
  markers.push_back({.start_ps = std::ranges::min_element(events.host, {},
                                                          &HostEvent::start_ps)
                                     ->start_ps,
                     .end_ps = ends_ps.front()});
  for (const absl::int128 end_ps : ends_ps) {
    // Calls with no backward pass between them update parts of one model.
    const absl::int128 start_ps = markers.back().end_ps;
    if (end_ps > start_ps &&
        (backward.empty() || backward.CountIn(start_ps, end_ps) > 0)) {
      markers.push_back({.start_ps = start_ps, .end_ps = end_ps});
    } else {
      markers.back().end_ps = end_ps;
    }
  }
  JoinTurns(backward, markers);
  if (markers.size() < 2) {
    markers.clear();
    return false;
  }
  LeaveOutStartUp(events);
  DropRangesAcrossSteps(events);
  return true;
}

}  // namespace

void KeepOutermostMarkers(Trace& trace) {
  std::ranges::stable_sort(trace.markers, {}, [](const Marker& marker) {
    return std::pair(marker.start_ps, -marker.end_ps);
  });
  absl::int128 end_ps = absl::Int128Min();
  std::vector<Marker> outermost;
  for (const Marker& marker : trace.markers) {
    if (marker.end_ps <= end_ps) continue;
    end_ps = marker.end_ps;
    outermost.push_back(marker);
  }
  trace.markers = std::move(outermost);
}

void CutUnfinishedRanges(Events& events) {
  if (events.trace.markers.empty()) return;
  const Marker& last = events.trace.markers.back();
  for (HostEvent& event : events.host) {
    if (event.is_unfinished && event.start_ps > last.start_ps &&
        event.start_ps < last.end_ps && event.end_ps() > last.end_ps)
      event.duration_ps = static_cast<int64_t>(last.end_ps - event.start_ps);
  }
}

void InferMarkers(Events& events) {
  if (MarkIterations(events)) {
    events.trace.anomalies[Anomaly::kStepsFromIterations] = 1;
  } else if (MarkOptimizerSteps(events)) {
    events.trace.anomalies[Anomaly::kStepsFromOptimizer] = 1;
  }
}

}  // namespace stepscope::kineto
