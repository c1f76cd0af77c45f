#include "core/record/kept_steps.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/record/step_levels.h"

namespace stepscope {
namespace {

constexpr int64_t kUsPerMinute = 60'000'000;
// Ranks' files are pushed one by one, and may each get the time of their push.
constexpr int64_t kOneStepUs = 60 * kUsPerMinute;
constexpr double kBucketsPerLog = 100;
constexpr size_t kMostCaptured = 64;

using Number = std::optional<int64_t>;

auto OrderOf(const TracedStep& step) {
  return std::tuple(step.time_us(), step.number, step.workers.front().serial);
}

// Marks the new steps that the kept ones have left behind.
void MarkLate(std::span<const TracedStep> kept, std::span<TracedStep> added,
              const absl::flat_hash_map<int64_t, Number>& reached) {
  if (kept.empty()) return;
  const TracedStep& lead =
      *std::ranges::max_element(kept, {}, &TracedStep::number);
  for (TracedStep& step : added) {
    // A worker that has been further itself has started again.
    step.is_late =
        step.number && step.number < lead.number &&
        std::abs(step.time_us() - lead.time_us()) <= kOneStepUs &&
        std::ranges::all_of(
            step.workers,
            [&](const WorkerTrace& trace) {
              const auto own = reached.find(trace.worker_id);
              return own == reached.end() || own->second < step.number;
            });
  }
}

// Those with the most time of their own, and then the same peers in every step.
void PutSuspectsFirst(TracedStep& step) {
  std::ranges::sort(step.workers, {}, [](const WorkerTrace& trace) {
    return std::pair(-trace.own_ps, trace.worker_id);
  });
  std::ranges::sort(step.workers | std::views::drop(KeptStepLimits::kSuspects),
                    {}, &WorkerTrace::worker_id);
}

// The oldest of those nearest to the median, so that it stays the same step.
TracedStep* Typical(std::span<TracedStep* const> by_time,
                    const DurationCounts& durations) {
  if (durations.by_bucket.empty()) return nullptr;
  const double median_ps = durations.MedianPs();
  TracedStep* typical = nullptr;
  double least = HUGE_VAL;
  for (TracedStep* step : by_time) {
    const double distance =
        std::round(kBucketsPerLog *
                   std::abs(LogOf(step->duration_ps()) - std::log(median_ps)));
    if (step->is_late || step->capture_id != 0 || distance >= least) continue;
    least = distance;
    typical = step;
  }
  return typical;
}

// The steps to keep, the most wanted first. One may come several times.
std::vector<std::pair<TracedStep*, TracedStep::Reason>> Wanted(
    std::span<TracedStep* const> by_time, TracedStep* typical) {
  TracedStep* newest = nullptr;
  TracedStep* slowest = nullptr;
  std::vector<TracedStep*> captured;
  for (TracedStep* step : by_time | std::views::reverse) {
    if (newest == nullptr && !step->is_late) newest = step;
    if (step->capture_id != 0) {
      if (captured.size() < kMostCaptured) captured.push_back(step);
    } else if (slowest == nullptr ||
               step->duration_ps() > slowest->duration_ps()) {
      slowest = step;
    }
  }
  std::vector<std::pair<TracedStep*, TracedStep::Reason>> wanted = {
      {typical, TracedStep::kTypical},
      {newest, TracedStep::kNewest},
      {slowest, TracedStep::kSlowest}};
  const auto want_captured = [&](bool of_last_capture) {
    for (TracedStep* step : captured) {
      if ((step->capture_id == captured.front()->capture_id) == of_last_capture)
        wanted.emplace_back(step, TracedStep::kCaptured);
    }
  };
  want_captured(true);
  for (TracedStep* step : by_time | std::views::reverse) {
    if (step->level_steps > 0) wanted.emplace_back(step, TracedStep::kLevel);
  }
  want_captured(false);
  std::erase_if(wanted,
                [](const auto& entry) { return entry.first == nullptr; });
  return wanted;
}

void Keep(TracedStep& step, TracedStep::Reason reason, uint64_t& left_bytes) {
  const size_t most = reason == TracedStep::kCaptured
                          ? step.workers.size()
                          : KeptStepLimits::kWorkers;
  for (WorkerTrace& trace : step.workers | std::views::take(most)) {
    if (!trace.is_kept && trace.bytes > left_bytes) break;
    if (!std::exchange(trace.is_kept, true)) left_bytes -= trace.bytes;
    step.reasons |= 1 << reason;
  }
}

}  // namespace

int64_t TracedStep::time_us() const {
  return std::ranges::min(workers, {}, &WorkerTrace::time_us).time_us;
}

int64_t TracedStep::duration_ps() const {
  return std::ranges::max(workers, {}, &WorkerTrace::duration_ps).duration_ps;
}

void DurationCounts::Add(int64_t duration_ps) {
  ++by_bucket[static_cast<int32_t>(
      std::lround(kBucketsPerLog * LogOf(duration_ps)))];
}

double DurationCounts::MedianPs() const {
  uint64_t all = 0;
  for (const auto& [bucket, count] : by_bucket) all += count;
  auto median = by_bucket.begin();
  for (uint64_t below = median->second;
       below < all - below && std::next(median) != by_bucket.end();)
    below += (++median)->second;
  return std::exp(median->first / kBucketsPerLog);
}

void GroupSteps(std::vector<TracedStep> arrivals,
                std::vector<TracedStep>& steps) {
  std::ranges::sort(arrivals, {}, OrderOf);
  // A number comes again after a restart, and for every step that has none. A
  // worker's traces join the steps of one number in turn.
  absl::flat_hash_map<Number, std::vector<size_t>> by_number;
  absl::flat_hash_map<std::pair<Number, int64_t>, size_t> turns;
  const size_t known = steps.size();
  for (size_t i = 0; i < known; ++i) {
    std::vector<size_t>& namesakes = by_number[steps[i].number];
    namesakes.push_back(i);
    for (const WorkerTrace& trace : steps[i].workers)
      turns[{steps[i].number, trace.worker_id}] = namesakes.size();
  }
  for (TracedStep& arrival : arrivals) {
    const WorkerTrace trace = arrival.workers.front();
    const auto is_near = [&](size_t i) {
      // A kept step that is full has forgotten which other workers it had, so
      // theirs may be a second attempt at it.
      const bool is_full =
          i < known && steps[i].workers.size() >= KeptStepLimits::kWorkers;
      return std::abs(steps[i].workers.front().time_us - trace.time_us) <=
             (arrival.number && !is_full ? kOneStepUs : kUsPerMinute);
    };
    std::vector<size_t>& namesakes = by_number[arrival.number];
    size_t& turn = turns[{arrival.number, trace.worker_id}];
    while (turn < namesakes.size() && !is_near(namesakes[turn])) ++turn;
    if (turn == namesakes.size()) {
      namesakes.push_back(steps.size());
      steps.push_back(std::move(arrival));
    } else {
      TracedStep& step = steps[namesakes[turn]];
      step.workers.push_back(trace);
      step.capture_id = std::max(step.capture_id, arrival.capture_id);
    }
    ++turn;
  }
  for (TracedStep& step : steps) PutSuspectsFirst(step);
}

std::vector<TracedStep> ChooseKeptSteps(std::vector<TracedStep> kept,
                                        std::vector<TracedStep> arrivals,
                                        const KeptStepLimits& limits,
                                        DurationCounts& durations) {
  const auto is_old = [&](const TracedStep& step) {
    return step.time_us() < limits.from_us;
  };
  std::erase_if(kept, is_old);
  std::erase_if(arrivals, is_old);
  absl::flat_hash_map<int64_t, Number> reached;  // By worker.
  for (TracedStep& step : kept) {
    step.reasons = 0;
    for (WorkerTrace& trace : step.workers) {
      trace.is_kept = false;
      reached[trace.worker_id] =
          std::max(reached[trace.worker_id], step.number);
    }
  }
  const size_t known = kept.size();
  std::vector<TracedStep> steps = std::move(kept);
  GroupSteps(std::move(arrivals), steps);
  const std::span added = std::span(steps).subspan(known);
  MarkLate(std::span(steps).first(known), added, reached);

  std::vector<TracedStep*> by_time;
  by_time.reserve(steps.size());
  for (TracedStep& step : steps) by_time.push_back(&step);
  std::ranges::sort(by_time, {},
                    [](const TracedStep* step) { return OrderOf(*step); });
  std::vector<TracedStep*> former;
  std::ranges::copy_if(
      by_time, std::back_inserter(former),
      [](const TracedStep* step) { return step->level_steps > 0; });
  StepLevels levels(std::move(former));
  for (TracedStep& step : added) {
    // A capture may have Python frames, which slow it down.
    if (step.is_late || step.capture_id != 0) continue;
    levels.Add(step);
    durations.Add(step.duration_ps());
  }
  uint64_t left_bytes = limits.bytes;
  for (const auto [step, reason] : Wanted(by_time, Typical(by_time, durations)))
    Keep(*step, reason, left_bytes);

  std::vector<TracedStep> sorted;
  sorted.reserve(steps.size());
  for (TracedStep* step : by_time) sorted.push_back(std::move(*step));
  return sorted;
}

}  // namespace stepscope
