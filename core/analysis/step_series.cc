#include "core/analysis/step_series.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "core/analysis/median.h"

namespace stepscope {
namespace {

struct Occurrence {
  auto key() const { return std::tie(step.number, repeat); }

  SeriesStep step;
  size_t repeat = 0;  // How often its worker had the number before.
  double pace = 1;    // Of its worker.
};

struct Worker {
  std::vector<Occurrence> steps;  // By key.
  int64_t first_us = INT64_MAX;
  int64_t last_us = INT64_MIN;
  // Its step time over that of the median worker that ran beside it.
  std::optional<double> pace;
};

Worker WorkerOf(std::vector<SeriesStep> steps) {
  std::ranges::stable_sort(steps, {}, [](const SeriesStep& step) {
    return std::tie(step.number, step.time_us);
  });
  Worker worker;
  worker.steps.reserve(steps.size());
  for (size_t i = 0; i < steps.size(); ++i) {
    const bool again = i > 0 && steps[i].number == steps[i - 1].number;
    worker.steps.push_back(
        {steps[i], again ? worker.steps.back().repeat + 1 : 0});
    worker.first_us = std::min(worker.first_us, steps[i].time_us);
    worker.last_us = std::max(worker.last_us, steps[i].time_us);
  }
  return worker;
}

// How many times longer `worker` takes than `other` for the same steps, or 1 if
// that may be chance. Nothing unless they ran side by side: a slower successor
// that resumes from a checkpoint is a real shift.
std::optional<double> RelativePace(const Worker& worker, const Worker& other) {
  constexpr size_t kLeastSharedSteps = 10;
  constexpr double kLeastDeviations = 3;
  if (worker.first_us > other.last_us || other.first_us > worker.last_us)
    return std::nullopt;
  std::vector<double> ratios;
  double lead = 0;  // Of slower steps over faster ones.
  auto match = other.steps.begin();
  for (const Occurrence& own : worker.steps) {
    while (match != other.steps.end() && match->key() < own.key()) ++match;
    if (match == other.steps.end()) break;
    if (match->key() != own.key() || own.step.duration_us <= 0 ||
        match->step.duration_us <= 0)
      continue;
    ratios.push_back(own.step.duration_us / match->step.duration_us);
    if (ratios.back() != 1) lead += ratios.back() > 1 ? 1 : -1;
  }
  if (ratios.size() < kLeastSharedSteps) return std::nullopt;
  const double deviation = std::sqrt(static_cast<double>(ratios.size()));
  if (std::abs(lead) < kLeastDeviations * deviation) return 1.0;
  return Median(std::move(ratios));
}

// Paces pass from the busiest worker to those beside it, and on from them.
void SetPaces(std::vector<Worker>& workers) {
  std::ranges::stable_sort(workers, std::greater(), [](const Worker& worker) {
    return worker.steps.size();
  });
  for (Worker& first : workers) {
    if (first.pace) continue;
    first.pace = 1;
    std::vector<Worker*> group = {&first};
    std::vector<double> paces = {1};
    for (size_t next = 0; next < group.size();) {
      const Worker& known = *group[next++];
      for (Worker& worker : workers) {
        if (worker.pace) continue;
        if (const auto relative = RelativePace(worker, known)) {
          worker.pace = *relative * *known.pace;
          group.push_back(&worker);
          paces.push_back(*worker.pace);
        }
      }
    }
    const double typical = Median(std::move(paces));
    for (Worker* worker : group) *worker->pace /= typical;
  }
}

}  // namespace

std::vector<SeriesStep> JoinWorkers(
    std::vector<std::vector<SeriesStep>> workers) {
  std::vector<Worker> paced;
  paced.reserve(workers.size());
  for (std::vector<SeriesStep>& steps : workers)
    paced.push_back(WorkerOf(std::move(steps)));
  SetPaces(paced);
  std::vector<Occurrence> all;
  for (const Worker& worker : paced) {
    const auto earlier = std::ssize(all);
    for (const Occurrence& own : worker.steps)
      all.push_back({own.step, own.repeat, *worker.pace});
    std::ranges::inplace_merge(all, all.begin() + earlier, {},
                               &Occurrence::key);
  }

  std::vector<SeriesStep> joined;
  std::vector<double> durations_us;
  std::vector<double> paces;
  for (size_t i = 0; i < all.size();) {
    const Occurrence& first = all[i];
    SeriesStep& step = joined.emplace_back(first.step);
    durations_us.clear();
    paces.clear();
    for (; i < all.size() && all[i].key() == first.key(); ++i) {
      step.time_us = std::min(step.time_us, all[i].step.time_us);
      durations_us.push_back(all[i].step.duration_us);
      // The others wait for that within the step.
      step.between_us = std::max(step.between_us, all[i].step.between_us);
      paces.push_back(all[i].pace);
    }
    step.duration_us = Median(durations_us) / Median(paces);
  }
  std::ranges::stable_sort(joined, {}, &SeriesStep::time_us);
  return joined;
}

}  // namespace stepscope
