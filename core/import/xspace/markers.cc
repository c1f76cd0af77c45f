#include "core/import/xspace/markers.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "absl/strings/numbers.h"
#include "core/import/trace/gaps.h"
#include "core/import/trace/trace.h"
#include "core/import/xspace/space.h"
#include "core/import/xspace/stats.h"
#include "core/step/step.h"

namespace stepscope::xspace {
namespace {

// 7 for "7" or "train 7".
std::optional<int64_t> LastNumber(std::string_view label) {
  constexpr size_t kMaxChars = 21;
  if (label.size() > kMaxChars) label.remove_prefix(label.size() - kMaxChars);
  int64_t number = 0;
  if (!absl::SimpleAtoi(label.substr(label.rfind(' ') + 1), &number)) {
    return std::nullopt;
  }
  return number;
}

std::optional<MarkerSource> SourceOf(const Stats& stats,
                                     std::string_view name) {
  if (stats.Has(Stat::kStepNumber)) return MarkerSource::kNumbered;
  if (stats.Has(Stat::kFunctionCall) || name == "SessionRun") {
    return MarkerSource::kCall;
  }
  if (name == "FunctionRun" || name == "RunGraph") {
    return MarkerSource::kFunctionRun;
  }
  if (stats.Integer(Stat::kIsRoot).value_or(0) != 0 || name == "TraceContext") {
    return MarkerSource::kRoot;
  }
  return std::nullopt;
}

}  // namespace

std::optional<MarkerCandidate> HostCandidate(const Event& event,
                                             const Texts& texts) {
  const std::optional<MarkerSource> source =
      SourceOf(event.stats, texts[event.name]);
  if (!source) return std::nullopt;
  return MarkerCandidate{
      .marker = {event.start_ps, event.end_ps(),
                 event.stats.Integer(Stat::kStepNumber)},
      .source = *source,
      .name = event.name,
      .tracing_count = event.stats.Integer(Stat::kTracingCount).value_or(0),
      .was_traced =
          texts[event.stats.Text(Stat::kFunctionCall)].starts_with("traced"),
      .group = event.stats.Integer(Stat::kGroup)};
}

MarkerCandidate DeviceCandidate(const Event& event, int64_t index,
                                const Texts& texts) {
  std::optional<int64_t> number = event.stats.Integer(Stat::kStepNumber);
  if (!number) number = LastNumber(texts[event.stats.Text(Stat::kStepName)]);
  if (!number) number = LastNumber(texts[event.name]);
  return {
      .marker = {event.start_ps, event.end_ps(), number},
      .source = MarkerSource::kDevice,
      .group =
          event.stats.Integer(Stat::kGroup).value_or(number.value_or(index))};
}

void Markers::Add(const MarkerCandidate& candidate) {
  if (candidate.source > source_) return;
  if (candidate.source < source_) candidates_.clear();
  source_ = candidate.source;
  candidates_.push_back(candidate);
}

// Each device records its own part of a step.
void Markers::MergeDevices() {
  std::vector<MarkerCandidate> merged;
  absl::flat_hash_map<int64_t, size_t> by_group;
  for (const MarkerCandidate& part : candidates_) {
    const auto [index, added] =
        by_group.try_emplace(*part.group, merged.size());
    if (added) merged.push_back(part);
    Marker& whole = merged[index->second].marker;
    whole.start_ps = std::min(whole.start_ps, part.marker.start_ps);
    whole.end_ps = std::max(whole.end_ps, part.marker.end_ps);
  }
  candidates_ = std::move(merged);
}

// The call's own name if it ran no graph.
TextId Markers::GraphOf(const MarkerCandidate& call) const {
  const auto run = std::ranges::lower_bound(
      graph_runs_, std::pair(call.marker.start_ps, TextId{0}));
  return run != graph_runs_.end() && run->first < call.marker.end_ps
             ? run->second
             : call.name;
}

// Validation is no step, though Keras's function for it has the same name.
// Cheap ops have no events, so one call of a graph speaks for all.
void Markers::KeepTrainingCalls() {
  std::ranges::sort(graph_runs_);
  std::ranges::sort(gradients_ps_);
  absl::flat_hash_set<TextId> training;
  for (const MarkerCandidate& call : candidates_) {
    const auto gradient_ps =
        std::ranges::lower_bound(gradients_ps_, call.marker.start_ps);
    if (gradient_ps != gradients_ps_.end() &&
        *gradient_ps < call.marker.end_ps) {
      training.insert(GraphOf(call));
    }
  }
  if (training.empty()) return;
  std::erase_if(candidates_, [&](const MarkerCandidate& call) {
    return !training.contains(GraphOf(call));
  });
}

// A loop calls small functions too, to reset a metric or to log.
void Markers::KeepLongestFunction() {
  // While no count changes, two counts mean two functions with one name.
  const bool counts_hold =
      std::ranges::none_of(candidates_, &MarkerCandidate::was_traced);
  using Function = std::pair<TextId, int64_t>;
  const auto function_of = [&](const MarkerCandidate& call) {
    return Function(call.name, counts_hold ? call.tracing_count : 0);
  };
  absl::flat_hash_map<Function, absl::int128> times_ps;
  std::pair<absl::int128, Function> longest;
  for (const MarkerCandidate& call : candidates_) {
    absl::int128& time_ps = times_ps[function_of(call)];
    time_ps += call.marker.end_ps - call.marker.start_ps;
    longest = std::max(longest, {time_ps, function_of(call)});
  }
  std::erase_if(candidates_, [&](const MarkerCandidate& call) {
    return function_of(call) != longest.second;
  });
}

void Markers::Finish() {
  if (source_ == MarkerSource::kDevice) MergeDevices();
  if (source_ == MarkerSource::kCall) {
    KeepTrainingCalls();
    KeepLongestFunction();
  }
  std::ranges::stable_sort(candidates_, [](const auto& a, const auto& b) {
    return std::tie(a.marker.start_ps, b.marker.end_ps) <
           std::tie(b.marker.start_ps, a.marker.end_ps);
  });
  std::vector<Marker>& markers = trace_.markers;
  for (const MarkerCandidate& candidate : candidates_) {
    const bool is_nested =
        !markers.empty() && candidate.marker.end_ps <= markers.back().end_ps;
    if (!is_nested) markers.push_back(candidate.marker);
    if (candidate.group) {
      by_group_.try_emplace(*candidate.group, markers.size() - 1);
    }
  }
}

uint32_t Markers::Of(std::optional<absl::int128> asked_ps,
                     std::optional<int64_t> group) const {
  // The host runs ahead of a device's steps.
  if (asked_ps && !are_devices()) return MarkerOrGapAt(*asked_ps, trace_);
  const auto found = group ? by_group_.find(*group) : by_group_.end();
  return found == by_group_.end() ? kNoIndex : found->second;
}

}  // namespace stepscope::xspace
