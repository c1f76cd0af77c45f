#include "core/analysis/wall_time.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "core/analysis/median.h"
#include "core/analysis/throughput.h"
#include "core/record/stint.h"
#include "core/record/timing.h"
#include "core/stats/step_summary.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

constexpr char kOtherPhases[] = "(other phases)";

// An attempt as its timings show it.
struct Launch {
  int64_t start_us = INT64_MAX;
  int64_t end_us = 0;
  Period steps;
  // These three are of a typical worker.
  double first_end_us = 0;
  double first_duration_us = 0;
  double early_phases_us = 0;
  const Stint* longest = nullptr;
};

std::vector<Launch> LaunchesOf(const Attempts& attempts) {
  std::vector<Launch> launches;
  for (const Attempt& attempt : attempts.all()) {
    Launch launch{.end_us = attempt.steps.end_us - 1, .steps = attempt.steps};
    std::vector<double> ends_us;
    std::vector<double> durations_us;
    std::vector<double> phases_us;
    for (const auto& [worker, stint] : attempt.members) {
      if (!stint.warmups.timed) continue;
      launch.start_us =
          std::min({launch.start_us, stint.start_us, stint.first_step_us});
      launch.end_us = std::max(launch.end_us, stint.loop.end_us);
      ends_us.push_back(static_cast<double>(stint.warmups.timed->time_us));
      durations_us.push_back(PsToUs(stint.first_duration_ps));
      phases_us.push_back(static_cast<double>(stint.loop.early_phases_us));
      if (launch.longest == nullptr ||
          stint.timed_steps > launch.longest->timed_steps)
        launch.longest = &stint;
    }
    if (launch.longest == nullptr) continue;
    // A process may be started while its forerunner still works.
    if (!launches.empty())
      launch.start_us = std::max(launch.start_us, launches.back().end_us);
    launch.first_end_us = Median(ends_us);
    launch.first_duration_us = Median(durations_us);
    launch.early_phases_us = Median(phases_us);
    launches.push_back(launch);
  }
  return launches;
}

// Unset unless the job gave numbers that rise from step to step.
std::optional<double> FirstNumber(const Stint& stint) {
  const std::optional<int64_t>& first = stint.warmups.timed->number;
  if (!stint.loop.has_own_numbers || !first || !stint.last_number ||
      static_cast<double>(*stint.last_number) - static_cast<double>(*first) <
          static_cast<double>(stint.timed_steps) - 1)
    return std::nullopt;
  return static_cast<double>(*first);
}

// How many of its last steps in `period` have a number from `resumed` on.
double CountRepeated(const Launch& launch, double first, double resumed,
                     Period period) {
  const auto steps = static_cast<double>(launch.longest->timed_steps);
  const auto last = static_cast<double>(*launch.longest->last_number);
  const double stride = steps > 1 ? (last - first) / (steps - 1) : 1;
  const double count = std::clamp((last - resumed) / stride + 1, 0.0, steps);
  const auto length_us =
      static_cast<int64_t>(
          static_cast<double>(launch.steps.end_us - launch.steps.start_us) *
          count / steps) +
      1;
  const Period lost{
      std::max(launch.steps.start_us, launch.steps.end_us - length_us),
      launch.steps.end_us};
  return count * static_cast<double>(lost.SharedUs(period)) /
         static_cast<double>(lost.end_us - lost.start_us);
}

void MoveRepeated(std::span<const Launch> launches, Period period,
                  double useful_step_us, WallTime& wall) {
  std::optional<double> resumed;  // The least number of all later launches.
  for (const Launch& launch : launches | std::views::reverse) {
    const std::optional<double> first = FirstNumber(*launch.longest);
    if (first && resumed) {
      const double lost_us = std::min(
          wall.useful_us,
          useful_step_us * CountRepeated(launch, *first, *resumed, period));
      wall.repeated_us += lost_us;
      wall.useful_us -= lost_us;
    } else if (&launch != &launches.back() &&
               launch.steps.SharedUs(period) > 0) {
      ++wall.unnumbered_restarts;
    }
    if (first) resumed = std::min(*first, resumed.value_or(*first));
  }
}

// Of an average one of `workers` workers.
WallTime OfTimings(const StepSummary& all, double workers) {
  const auto each_us = [&](Int128 sum_ps) { return PsToUs(sum_ps) / workers; };
  WallTime wall{
      .input_us = each_us(all.timed_input_ps.sum()),
      .between_steps_us = each_us(all.part_ps(Timing::kBetween)),
      .garbage_collection_us = each_us(all.part_ps(Timing::kCollection)),
      .compilation_us = each_us(all.part_ps(Timing::kCompilation))};
  const double steps_us =
      each_us(all.timed_ps.stat().sum() - all.part_ps(Timing::kShared));
  // Where the fetch is an op of the graph, only traces see it.
  if (!all.times_input() && all.traced_ps.stat().sum() > 0) {
    wall.input_us = steps_us * PsToUs(all.input_ps().sum()) /
                    PsToUs(all.traced_ps.stat().sum());
  }
  wall.useful_us = std::max(0.0, steps_us - wall.input_us);
  for (const auto& [name, time_ps] : all.phases_ps)
    wall.phases_us[name] = each_us(time_ps);
  if (all.other_phases_ps > 0)
    wall.phases_us[kOtherPhases] += each_us(all.other_phases_ps);
  return wall;
}

// A phase of a few workers, such as the first rank's checkpoint, holds up all
// that keep step with them. Their timings have that wait as a slow step,
// so it is no more than `spare_us`.
void MoveWaitsForPhases(const Attempts& attempts,
                        std::span<const WorkerSteps> workers, Period period,
                        double spare_us, WallTime& wall) {
  constexpr double kMostStepsApart = 0.05;
  for (auto& [name, time_us] : wall.phases_us) {
    if (!IsNamedPhase(name)) continue;
    double in_phase = 0;
    double held_up = 0;
    for (const Attempt& attempt : attempts.In(period)) {
      const auto has_phase = [&](const Attempt::Member& member) {
        return workers[member.worker].summary.phases_ps.contains(name);
      };
      const auto first = std::ranges::find_if(attempt.members, has_phase);
      if (first == attempt.members.end()) continue;
      const auto steps = static_cast<double>(first->stint.timed_steps);
      for (const Attempt::Member& member : attempt.members) {
        if (has_phase(member)) {
          ++in_phase;
        } else if (std::abs(static_cast<double>(member.stint.timed_steps) -
                            steps) <= kMostStepsApart * steps) {
          ++held_up;
        }
      }
    }
    if (held_up == 0) continue;
    const double wait_us = std::min(spare_us, time_us * held_up / in_phase);
    spare_us -= wait_us;
    time_us += wait_us;
    wall.useful_us -= wait_us;
  }
}

}  // namespace

double ShareOfTime(Int128 part_ps, const StepSummary& steps) {
  const double all_us = PsToUs(steps.timed_ps.stat().sum());
  return all_us > 0 ? PsToUs(part_ps) / all_us : 0;
}

Int128 NamedPhasesPs(const StepSummary& steps) {
  Int128 sum_ps = steps.other_phases_ps;
  for (const auto& [name, time_ps] : steps.phases_ps)
    sum_ps += IsNamedPhase(name) ? time_ps : 0;
  return sum_ps;
}

Int128 PeersPhasesPs(const StepSummary& own,
                     std::span<const WorkerSteps> workers) {
  Int128 longest_ps = 0;
  for (const WorkerSteps& worker : workers)
    longest_ps = std::max(longest_ps, NamedPhasesPs(worker.summary));
  return longest_ps - NamedPhasesPs(own);
}

WallTime WallTime::Of(const Attempts& attempts,
                      std::span<const WorkerSteps> workers, Period period) {
  const std::vector<Launch> launches = LaunchesOf(attempts);
  if (launches.empty()) return {};
  StepSummary all;
  double worker_count = 0;
  for (const WorkerSteps& worker : workers) {
    all.Merge(worker.summary);
    if (worker.summary.timed_steps() > 0) worker_count += worker.share;
  }
  if (worker_count <= 0) worker_count = static_cast<double>(workers.size());
  WallTime wall = OfTimings(all, worker_count);
  const double steps = static_cast<double>(all.timed_steps()) / worker_count;
  double least_step_us = wall.useful_us;
  for (const WorkerSteps& worker : workers) {
    const Stat& own_ps = worker.summary.timed_ps.stat();
    if (!own_ps.empty() && NamedPhasesPs(worker.summary) > 0) {
      least_step_us =
          std::min(least_step_us,
                   PsToUs(own_ps.sum() - worker.summary.timed_input_ps.sum()) /
                       static_cast<double>(own_ps.count()));
    }
  }
  MoveWaitsForPhases(attempts, workers, period,
                     std::max(0.0, wall.useful_us - steps * least_step_us),
                     wall);
  const double useful_step_us = steps > 0 ? wall.useful_us / steps : 0;
  double uncovered_us = -wall.total_us();

  for (size_t i = 0; i < launches.size(); ++i) {
    const Launch& launch = launches[i];
    const auto first_end_us = static_cast<int64_t>(launch.first_end_us);
    uncovered_us +=
        static_cast<double>(period.SharedUs({first_end_us, launch.end_us}));
    if (i > 0) {
      wall.downtime_us += static_cast<double>(
          period.SharedUs({launches[i - 1].end_us, launch.start_us}));
    }
    auto start_up_us =
        static_cast<double>(period.SharedUs({launch.start_us, first_end_us}));
    if (period.Contains(first_end_us)) {
      const double useful_us =
          steps > 0 ? std::min(useful_step_us, launch.first_duration_us)
                    : launch.first_duration_us;
      wall.useful_us += useful_us;
      uncovered_us += launch.early_phases_us;
      start_up_us =
          std::max(0.0, start_up_us - useful_us - launch.early_phases_us);
      wall.restarts += i > 0 ? 1 : 0;
    }
    wall.start_up_us += start_up_us;
    if (i > 0) wall.restart_start_up_us += start_up_us;
  }
  wall.unaccounted_us = std::max(0.0, uncovered_us);
  MoveRepeated(launches, period, useful_step_us, wall);
  return wall;
}

void WallTime::Add(const WallTime& other) {
  for (double WallTime::* const part :
       {&WallTime::useful_us, &WallTime::input_us, &WallTime::start_up_us,
        &WallTime::repeated_us, &WallTime::downtime_us,
        &WallTime::unaccounted_us, &WallTime::between_steps_us,
        &WallTime::garbage_collection_us, &WallTime::compilation_us,
        &WallTime::restart_start_up_us})
    this->*part += other.*part;
  for (const auto& [name, time_us] : other.phases_us) {
    const bool fits =
        phases_us.size() < StepSummary::kMaxPhases || phases_us.contains(name);
    phases_us[fits ? name : kOtherPhases] += time_us;
  }
  restarts += other.restarts;
  unnumbered_restarts += other.unnumbered_restarts;
}

double WallTime::total_us() const {
  double sum_us = useful_us + input_us + start_up_us + repeated_us +
                  downtime_us + unaccounted_us;
  for (const auto& [name, time_us] : phases_us) sum_us += time_us;
  return sum_us;
}

v1::WallTime WallTime::ToProto() const {
  v1::WallTime out;
  out.set_total_us(total_us());
  out.set_useful_us(useful_us);
  out.set_input_us(input_us);
  for (const auto& [name, time_us] : phases_us) {
    v1::PhaseTime& phase = *out.add_phases();
    phase.set_name(name);
    phase.set_time_us(time_us);
  }
  std::ranges::stable_sort(*out.mutable_phases(), std::greater(),
                           &v1::PhaseTime::time_us);
  out.set_start_up_us(start_up_us);
  out.set_repeated_us(repeated_us);
  out.set_downtime_us(downtime_us);
  out.set_unaccounted_us(unaccounted_us);
  out.set_between_steps_us(between_steps_us);
  out.set_garbage_collection_us(garbage_collection_us);
  out.set_compilation_us(compilation_us);
  return out;
}

std::optional<double> ModelFlopsUtilization(
    const Attempts& attempts, std::span<const WorkerSteps> workers,
    Period period, std::optional<double> device_gflops) {
  std::vector<const LoopFacts*> newest(workers.size());
  for (const Attempt& attempt : attempts.In(period)) {
    for (const auto& [worker, stint] : attempt.members) {
      if (stint.loop.flops_per_token > 0) newest[worker] = &stint.loop;
    }
  }
  double flops_per_second = 0;
  double peak_flops_per_second = 0;
  for (size_t i = 0; i < workers.size(); ++i) {
    const LoopFacts* loop = newest[i];
    if (loop == nullptr || workers[i].summary.timed_steps() == 0) continue;
    const double gflops = loop->peak_tflops > 0 ? 1e3 * loop->peak_tflops
                                                : device_gflops.value_or(0);
    if (gflops <= 0) return std::nullopt;
    // A worker that counts no tokens, as a later stage may, still has devices.
    flops_per_second +=
        workers[i].share * loop->flops_per_token *
        Tally::OfTokens(workers[i].summary).PerSecond().value_or(0);
    peak_flops_per_second +=
        workers[i].share * std::max(loop->devices, 1U) * gflops * 1e9;
  }
  if (flops_per_second <= 0 || peak_flops_per_second < 1) return std::nullopt;
  return flops_per_second / peak_flops_per_second;
}

}  // namespace stepscope
