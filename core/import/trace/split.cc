#include "core/import/trace/split.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/import/trace/collectives.h"
#include "core/import/trace/gaps.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

absl::int128 EndOf(const Span& span) {
  return span.start_ps + span.duration_ps;
}

// Such a span is in no step's rows or bounds, and occupies its lane in any. The
// backlog is the spans from `first_backlog` on.
bool IsOwnerless(uint32_t index, uint32_t first_backlog, const Trace& trace) {
  return index >= first_backlog ||
         trace.ops[trace.spans[index].op].role == OpRole::kUnrecorded;
}

// Shares out the spans of a trace that has markers.
class Splitter {
 public:
  Splitter(Trace& trace, uint32_t first_backlog, std::vector<TraceStep>& steps)
      : trace_(trace),
        first_backlog_(first_backlog),
        markers_(trace.markers),
        steps_(steps) {}

  void Run() {
    OpenSteps();
    is_interlude_ = FindInterludes(trace_);
    // Devices lag behind their markers, so their unlinked spans go by the
    // bounds that the other spans give.
    std::vector<uint32_t> unlinked;
    for (uint32_t i = 0; i < trace_.spans.size(); ++i) {
      const Span& span = trace_.spans[i];
      const uint32_t gap = GapOf(span, trace_);
      if (IsOwnerless(i, first_backlog_, trace_)) {
        ownerless_.push_back({i, i >= first_backlog_ ? 0 : kNoIndex});
      } else if (EnclosesAStep(span)) {
        ++trace_.anomalies[Anomaly::kRuntimeEventsSkipped];
      } else if (IsInterlude(gap)) {
        LeaveOut(i, gap);
      } else if (span.marker < markers_.size()) {
        Add(i, span.marker, EndOf(span));
      } else if (span.marker != kNoIndex && gap != kNoIndex) {
        Add(i, std::max(gap, 1U) - 1, EndOf(span));
      } else if (trace_.lanes[span.lane].side == Side::kHost) {
        AddHostSpan(i);
      } else {
        unlinked.push_back(i);
      }
    }
    WaitForBacklog();
    PreventOverlap();
    for (const uint32_t i : unlinked) {
      const Span& span = trace_.spans[i];
      const uint32_t step = StepAt(span.start_ps);
      const Bounds& bounds = *steps_[step].bounds;
      if ((span.start_ps < bounds.begin_ps && IsInterlude(step)) ||
          (span.start_ps >= bounds.end_ps && IsInterlude(step + 1))) {
        LeaveOut(i, kNoIndex);
        continue;
      }
      Add(i, step, EndOf(span));
      ++steps_[step].anomalies[Anomaly::kJoinedByTime];
    }
    PreventOverlap();
    DropEmptyTail();
    Lend();
  }

  bool IsInterlude(uint32_t gap) const {
    return gap < is_interlude_.size() && is_interlude_[gap];
  }

 private:
  struct Ownerless {
    uint32_t span = 0;
    uint32_t before_step = kNoIndex;  // The one that is queued behind it.
  };

  void LeaveOut(uint32_t index, uint32_t before_step) {
    if (Occupies(trace_.spans[index]))
      ownerless_.push_back({index, before_step});
    // Inferred steps have a note of their own.
    if (trace_.anomalies[Anomaly::kStepsFromOptimizer] == 0)
      ++trace_.anomalies[Anomaly::kOutsideSteps];
  }

  void OpenSteps() {
    steps_.resize(markers_.size());
    for (size_t i = 0; i < markers_.size(); ++i) {
      Marker& marker = markers_[i];
      marker.end_ps = std::clamp(marker.end_ps, marker.start_ps,
                                 marker.start_ps + kPsPerDay);
      marker.end_ps = BeforeNextMarker(i, marker.end_ps);
      steps_[i].number = marker.number;
      steps_[i].anomalies = marker.anomalies;
      steps_[i].bounds = Bounds{marker.start_ps, marker.end_ps};
    }
  }

  absl::int128 BeforeNextMarker(size_t step, absl::int128 time_ps) const {
    return step + 1 < markers_.size()
               ? std::min(time_ps, markers_[step + 1].start_ps)
               : time_ps;
  }

  // Such a range, an epoch say, would make all of its steps look busy.
  bool EnclosesAStep(const Span& span) const {
    return trace_.ops[span.op].role == OpRole::kAnnotation &&
           trace_.EnclosesAStep(span.start_ps, EndOf(span));
  }

  void AddHostSpan(uint32_t index) {
    const Span& span = trace_.spans[index];
    const uint32_t step = trace_.MarkerAt(span.start_ps);
    const Marker& marker = markers_[step];
    const bool early = span.start_ps < marker.start_ps;
    Add(index, step,
        early ? marker.start_ps : BeforeNextMarker(step, EndOf(span)));
    if ((early || span.start_ps > marker.end_ps) && Occupies(span))
      ++steps_[step].anomalies[Anomaly::kJoinedByTime];
  }

  bool Occupies(const Span& span) const {
    return trace_.ops[span.op].role != OpRole::kBackground;
  }

  // The step lasts until `until_ps` at least, unless the span's clock is
  // broken.
  void Add(uint32_t index, uint32_t step, absl::int128 until_ps) {
    steps_[step].spans.push_back(index);
    const Span& span = trace_.spans[index];
    if (!Occupies(span) || span.start_ps > markers_[step].end_ps + kPsPerHour)
      return;
    absl::int128& end_ps = steps_[step].bounds->end_ps;
    end_ps = std::max(end_ps, until_ps);
  }

  // A step begins when the work before it that is no step's has left its
  // streams. A host that does not wait for them sets the pace, so the step is
  // no shorter than its marker.
  void WaitForBacklog() {
    // By step; empty until they are needed.
    std::vector<absl::flat_hash_set<uint32_t>> lanes(steps_.size());
    for (const auto [index, step] : ownerless_) {
      if (step >= steps_.size()) continue;
      if (lanes[step].empty()) {
        for (const uint32_t i : steps_[step].spans)
          lanes[step].insert(trace_.spans[i].lane);
      }
      const Span& span = trace_.spans[index];
      Bounds& bounds = *steps_[step].bounds;
      if (!lanes[step].contains(span.lane) || EndOf(span) >= bounds.end_ps)
        continue;
      const Marker& marker = markers_[step];
      const absl::int128 latest_ps =
          bounds.end_ps - (marker.end_ps - marker.start_ps);
      bounds.begin_ps =
          std::max(bounds.begin_ps, std::min(EndOf(span), latest_ps));
    }
  }

  void PreventOverlap() {
    for (size_t i = 1; i < steps_.size(); ++i) {
      Bounds& bounds = *steps_[i].bounds;
      bounds.begin_ps = std::max(bounds.begin_ps, steps_[i - 1].bounds->end_ps);
      bounds.end_ps = std::max(bounds.end_ps, bounds.begin_ps);
    }
  }

  // The last step that begins no later than `time_ps`, or else the first.
  uint32_t StepAt(absl::int128 time_ps) const {
    const auto after = std::ranges::upper_bound(
        steps_.begin() + 1, steps_.end(), time_ps, {},
        [](const TraceStep& step) { return step.bounds->begin_ps; });
    return static_cast<uint32_t>(after - steps_.begin() - 1);
  }

  void DropEmptyTail() {
    const auto occupies = [&](uint32_t i) { return Occupies(trace_.spans[i]); };
    while (steps_.size() > 1 &&
           std::ranges::none_of(steps_.back().spans, occupies)) {
      const std::vector<uint32_t> background = std::move(steps_.back().spans);
      steps_.pop_back();
      steps_.back().spans.insert(steps_.back().spans.end(), background.begin(),
                                 background.end());
      ++trace_.anomalies[Anomaly::kTrailingStepDropped];
    }
  }

  // A host runs ahead of its device, so it is busy with one step during
  // another.
  void Lend() {
    // Real spans touch a few steps at most. This keeps the work linear for any.
    size_t budget = 4 * trace_.spans.size() + 64 * steps_.size();
    const auto lend = [&](uint32_t i, size_t owner) {
      const Span& span = trace_.spans[i];
      for (size_t step = StepAt(span.start_ps);
           step < steps_.size() && budget > 0 &&
           steps_[step].bounds->begin_ps < EndOf(span);
           ++step, --budget) {
        if (step != owner && span.start_ps < steps_[step].bounds->end_ps)
          steps_[step].borrowed.push_back(i);
      }
    };
    for (const Ownerless& each : ownerless_) lend(each.span, steps_.size());
    for (size_t owner = 0; owner < steps_.size(); ++owner) {
      const Bounds own = *steps_[owner].bounds;
      for (const uint32_t i : steps_[owner].spans) {
        const Span& span = trace_.spans[i];
        const bool inside =
            span.start_ps >= own.begin_ps && EndOf(span) <= own.end_ps;
        if (!inside && Occupies(span)) lend(i, owner);
      }
    }
  }

  Trace& trace_;
  uint32_t first_backlog_;
  std::vector<Marker>& markers_;
  std::vector<TraceStep>& steps_;
  std::vector<bool> is_interlude_;  // By gap.
  std::vector<Ownerless> ownerless_;
};

// An allocator has a peak in each step in which its level changes.
void FindPeaks(const Splitter& splitter, Trace& trace,
               std::vector<TraceStep>& steps) {
  if (!std::ranges::is_sorted(trace.memory_levels, {}, &MemoryLevel::time_ps))
    std::ranges::stable_sort(trace.memory_levels, {}, &MemoryLevel::time_ps);
  struct Allocator {
    int64_t bytes = 0;
    size_t step = SIZE_MAX;
    size_t peak = 0;  // In that step's peaks.
  };
  absl::flat_hash_map<StringId, Allocator> allocators;
  for (const MemoryLevel& level : trace.memory_levels) {
    const size_t step =
        std::min<size_t>(trace.MarkerAt(level.time_ps), steps.size() - 1);
    std::vector<TraceStep::Peak>& peaks = steps[step].peaks;
    Allocator& allocator = allocators[level.allocator];
    const int64_t held_bytes =
        std::exchange(allocator.bytes, std::max<int64_t>(level.bytes, 0));
    if (splitter.IsInterlude(GapAt(level.time_ps, trace))) continue;
    if (std::exchange(allocator.step, step) != step) {
      allocator.peak = peaks.size();
      peaks.push_back({level.allocator, held_bytes});
    }
    int64_t& peak_bytes = peaks[allocator.peak].bytes;
    peak_bytes = std::max(peak_bytes, allocator.bytes);
  }
  trace.memory_levels = {};
}

}  // namespace

absl::Status CheckTraceSteps(uint64_t steps, const ImportLimits& limits) {
  if (steps <= limits.max_trace_steps) return absl::OkStatus();
  return LimitError("the trace", limits.max_trace_steps, "steps",
                    "--max-trace-steps");
}

absl::Status CheckStepEvents(uint64_t events, const ImportLimits& limits) {
  if (events <= limits.max_step_events) return absl::OkStatus();
  return LimitError("a step", limits.max_step_events, "events",
                    "--max-step-events");
}

absl::StatusOr<SplitTrace> Split(Trace trace, const ImportLimits& limits) {
  if (trace.spans.empty()) {
    return absl::InvalidArgumentError(
        "the trace holds no ops: nothing ran while it was recorded, or the "
        "profiler was set not to record ops");
  }
  const auto first_backlog = static_cast<uint32_t>(trace.spans.size());
  const std::vector<Span> backlog = std::exchange(trace.backlog, {});
  trace.spans.insert(trace.spans.end(), backlog.begin(), backlog.end());
  RETURN_IF_ERROR(CheckTraceEvents(trace.spans.size(), limits));
  RETURN_IF_ERROR(CheckTraceSteps(trace.markers.size(), limits));
  // Sorted markers stay as they are, so spans' links to them hold.
  trace.SortMarkers();
  std::vector<TraceStep> steps;
  Splitter splitter(trace, first_backlog, steps);
  if (trace.markers.empty()) {
    TraceStep& step = steps.emplace_back();
    for (uint32_t i = 0; i < trace.spans.size(); ++i) {
      (IsOwnerless(i, first_backlog, trace) ? step.borrowed : step.spans)
          .push_back(i);
    }
    trace.anomalies[Anomaly::kNoStepMarkers] = 1;
  } else {
    splitter.Run();
  }
  steps.front().anomalies[Anomaly::kLaunchedBeforeTrace] = backlog.size();
  for (const TraceStep& step : steps) {
    RETURN_IF_ERROR(
        CheckStepEvents(step.spans.size() + step.borrowed.size(), limits));
  }
  FindPeaks(splitter, trace, steps);
  if (trace.collectives.empty()) FindCollectivesByName(trace);
  for (TraceStep& step : steps)
    step.collectives = TakeCollectives(step.spans, trace);
  steps.back().anomalies.Merge(std::exchange(trace.anomalies, {}));
  return SplitTrace{std::move(trace), std::move(steps)};
}

}  // namespace stepscope
