#include "core/import/kineto/frames.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"
#include "core/import/trace/unrecorded.h"
#include "core/model/anomalies.h"
#include "core/model/op_call.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// A time in which frames count.
struct Stretch {
  absl::int128 start_ps = 0;
  absl::int128 end_ps = 0;
  uint32_t marker = kNoIndex;
  bool has_functions = false;
};

// The steps that have ops, or else all the time from the first op to the last.
std::vector<Stretch> StretchesOf(const CallTree& tree, const Trace& trace) {
  Stretch whole = {absl::Int128Max(), absl::Int128Min()};
  std::vector<bool> has_ops(trace.markers.size());
  for (const Node& node : tree) {
    if (node.category == Category::kMarker) continue;
    whole.start_ps = std::min(whole.start_ps, node.start_ps);
    whole.end_ps = std::max(whole.end_ps, node.end_ps());
    const uint32_t marker = trace.MarkerAt(node.start_ps);
    if (marker != kNoIndex && node.start_ps <= trace.markers[marker].end_ps)
      has_ops[marker] = true;
  }
  if (trace.markers.empty()) return {whole};
  std::vector<Stretch> stretches;
  for (uint32_t i = 0; i < has_ops.size(); ++i) {
    const Marker& marker = trace.markers[i];
    if (!has_ops[i]) continue;
    if (!stretches.empty()) {
      absl::int128& end_ps = stretches.back().end_ps;
      end_ps = std::min(end_ps, marker.start_ps);
    }
    stretches.push_back({marker.start_ps, marker.end_ps, i});
  }
  return stretches;
}

// The thread that marks the steps, or else runs the most ops of those that run
// Python. The others mostly wait, which would look like work.
uint32_t MainLane(const CallTree& tree, const Events& events) {
  std::vector<std::tuple<bool, bool, size_t>> merits(events.trace.lanes.size());
  for (const Frame& frame : events.frames)
    std::get<0>(merits[frame.lane]) |= frame.kind == Frame::Kind::kFunction;
  for (const Node& node : tree) {
    auto& [runs_python, marks, ops] = merits[node.lane];
    marks |= node.category == Category::kMarker;
    ++ops;
  }
  const auto best = std::ranges::max_element(merits);
  return std::get<2>(*best) == 0 ? kNoIndex : best - merits.begin();
}

}  // namespace

void FrameReader::Add(std::string_view name, Frame frame, Events& events) {
  if (absl::ConsumePrefix(&name, kModuleRangePrefix)) {
    frame.kind = Frame::Kind::kModulePath;
  } else if (absl::ConsumePrefix(&name, "nn.Module: ")) {
    frame.kind = Frame::Kind::kModule;
  } else if (name.starts_with("<built-in ") || name.starts_with("stepscope/") ||
             absl::StrContains(name, "/stepscope/_")) {
    // For time.sleep, its caller is the one to mend. The hook's own frames are
    // noise.
    return;
  }
  if (frame.duration_ps < least_ps_) {
    ++events.trace.anomalies[Anomaly::kFramesDropped];
    return;
  }
  frame.name = events.trace.strings.Intern(name);
  events.frames.push_back(frame);
  if (events.frames.size() > max_frames_) DropShorterHalf(events);
}

void FrameReader::DropShorterHalf(Events& events) {
  std::vector<int64_t> durations_ps;
  durations_ps.reserve(events.frames.size());
  for (const Frame& frame : events.frames)
    durations_ps.push_back(frame.duration_ps);
  const auto middle = durations_ps.begin() + std::ssize(durations_ps) / 2;
  std::ranges::nth_element(durations_ps, middle);
  least_ps_ = *middle + 1;
  events.trace.anomalies[Anomaly::kFramesDropped] += std::erase_if(
      events.frames,
      [&](const Frame& frame) { return frame.duration_ps < least_ps_; });
}

void SortFrames(Events& events) {
  std::deque<Frame>& frames = events.frames;
  if (std::ranges::count(frames, Frame::Kind::kModulePath, &Frame::kind) > 0) {
    std::erase_if(frames, [](const Frame& frame) {
      return frame.kind == Frame::Kind::kModule;
    });
  }
  std::ranges::stable_sort(frames, {}, [](const Frame& frame) {
    return std::tuple(frame.lane, frame.start_ps, -frame.duration_ps);
  });
}

void AddFrameSpans(const CallTree& tree, Events& events) {
  if (events.frames.empty()) return;
  Trace& trace = events.trace;
  std::vector<Stretch> stretches = StretchesOf(tree, trace);
  const uint32_t main_lane = MainLane(tree, events);
  const StringId module = trace.strings.Intern(kModuleOp);
  const StringId python = trace.strings.Intern(kPythonType);
  absl::flat_hash_map<StringId, uint32_t> ops;  // By name.
  // For frames that go on into further steps. Real stacks are a few dozen deep,
  // and this keeps the work linear for any.
  size_t budget = events.frames.size() + 64 * stretches.size();
  for (; !events.frames.empty(); events.frames.pop_front()) {
    const Frame& frame = events.frames.front();
    const bool is_function = frame.kind == Frame::Kind::kFunction;
    if (is_function && frame.lane != main_lane) continue;
    const StringId name = is_function ? frame.name : module;
    const auto [op, is_new] = ops.try_emplace(name);
    if (is_new) {
      op->second = trace.ops.Intern({.name = name,
                                     .type = is_function ? python : module,
                                     .role = OpRole::kAnnotation});
    }
    const auto first = std::ranges::upper_bound(stretches, frame.start_ps, {},
                                                &Stretch::end_ps);
    for (auto stretch = first;
         stretch != stretches.end() && stretch->start_ps < frame.end_ps();
         ++stretch) {
      if (stretch != first && budget == 0) {
        ++trace.anomalies[Anomaly::kFramesDropped];
        break;
      }
      if (stretch != first) --budget;
      const absl::int128 start_ps = std::max(frame.start_ps, stretch->start_ps);
      const absl::int128 end_ps = std::min(frame.end_ps(), stretch->end_ps);
      if (end_ps <= start_ps) continue;
      stretch->has_functions |= is_function;
      trace.spans.push_back(
          {.start_ps = start_ps,
           .duration_ps = static_cast<int64_t>(end_ps - start_ps),
           .lane = frame.lane,
           .op = op->second,
           .call = frame.call});
    }
  }
  for (const Stretch& stretch : stretches) {
    if (stretch.has_functions)
      AnomaliesOf(stretch.marker, trace)[Anomaly::kPythonFrames] = 1;
  }
}

}  // namespace stepscope::kineto
