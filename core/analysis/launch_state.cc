#include "core/analysis/launch_state.h"

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/record/stint.h"

namespace stepscope {
namespace {

constexpr int64_t kSecondUs = 1'000'000;
constexpr int64_t kMissedHeartbeats = 3;
// Ranks that keep step end it this near together, by their heartbeats.
constexpr int64_t kTogetherUs = 2 * kSecondUs;
// What one signal does to several, they report this near together.
constexpr int64_t kMomentUs = 50'000;

PeerFault FaultOf(const Pulse& pulse) {
  return pulse.ending ? pulse.ending->peer_fault : PeerFault::kNone;
}

bool Waits(const Pulse& pulse) {
  return (pulse.stall && pulse.stall->waits) ||
         FaultOf(pulse) != PeerFault::kNone;
}

int64_t EndUs(const Pulse& pulse) {
  return pulse.ending ? pulse.ending->time_us : pulse.heard_us;
}

class Assessor {
 public:
  Assessor(const Launch& launch, int64_t now_us) : launch_(launch) {
    for (const Process& process : launch) {
      const Pulse& pulse = *process.pulse;
      const bool is_silent =
          now_us - pulse.heard_us > kMissedHeartbeats * pulse.period_us;
      out_.states.push_back(pulse.ending ? pulse.ending->state
                            : is_silent  ? RunState::kSilent
                                         : RunState::kRunning);
      if (pulse.steps > 0)
        newest_step_us_ = std::max(newest_step_us_, pulse.stepped_us);
    }
  }

  LaunchState Assess() && {
    FindHang();
    FindDeaths();
    out_.state = Overall();
    return std::move(out_);
  }

 private:
  const Pulse& PulseOf(size_t i) const { return *launch_[i].pulse; }
  bool IsLive(size_t i) const {
    return out_.states[i] == RunState::kRunning ||
           out_.states[i] == RunState::kHung;
  }
  bool IsDead(size_t i) const {
    return !IsLive(i) && out_.states[i] != RunState::kFinished;
  }
  bool IsReplaced(size_t i) const {
    return i + 1 < launch_.size() && launch_[i + 1].worker == launch_[i].worker;
  }

  // The one of those that `pick` takes that ended first.
  std::optional<size_t> First(const auto& pick) const {
    std::optional<size_t> first;
    for (size_t i = 0; i < launch_.size(); ++i) {
      if (pick(i) && (!first || EndUs(PulseOf(i)) < EndUs(PulseOf(*first))))
        first = i;
    }
    return first;
  }

  // Whether those that are as stuck as `stuck` may only be waiting for it.
  bool Explains(size_t i, const Pulse& stuck) const {
    const Pulse& pulse = PulseOf(i);
    if (out_.states[i] == RunState::kFinished || Waits(pulse)) return false;
    if (IsDead(i) && Waits(stuck) && !OthersWentOn(i)) return true;
    // They have yet to say that they go on too.
    if (IsLive(i) && pulse.recovered_us > stuck.heard_us - kSecondUs)
      return true;
    if (!pulse.stall && pulse.stepped_us > stuck.stepped_us + kTogetherUs)
      return false;
    // Not one that runs beside the job, as an evaluator does.
    return (pulse.steps + 1 >= stuck.steps && pulse.steps <= stuck.steps + 1) ||
           std::abs(pulse.stepped_us - stuck.stepped_us) <=
               (stuck.stall ? stuck.stall->limit_us : kTogetherUs);
  }

  void FindHang() {
    const std::optional<size_t> first_to_end =
        First([&](size_t i) { return IsDead(i) && PulseOf(i).ending; });
    const bool timed_out =
        first_to_end && FaultOf(PulseOf(*first_to_end)) == PeerFault::kTimedOut;
    std::vector<size_t> stuck;
    std::vector<size_t> others;
    for (size_t i = 0; i < launch_.size(); ++i) {
      if (IsReplaced(i)) continue;
      const Pulse& pulse = PulseOf(i);
      const bool is_stuck = (pulse.stall && pulse.stall->is_past_limit()) ||
                            FaultOf(pulse) == PeerFault::kTimedOut;
      (is_stuck ? stuck : others).push_back(i);
    }
    if (stuck.empty()) return;
    const Pulse& latest = PulseOf(std::ranges::max(
        stuck, {}, [&](size_t i) { return PulseOf(i).stepped_us; }));
    bool waits_for_the_dead = false;
    for (const size_t i : others) {
      if (!Explains(i, latest)) continue;
      if (timed_out && out_.states[i] != RunState::kSilent) {
        // The others gave up on it, however well it was getting on.
        stuck.push_back(i);
      } else if (IsDead(i)) {
        waits_for_the_dead = true;
      } else if (!out_.awaited || PulseOf(i).stall) {
        out_.awaited = i;
      }
    }
    if (out_.awaited && !waits_for_the_dead) return;
    for (const size_t i : stuck) {
      if (IsLive(i)) out_.states[i] = RunState::kHung;
    }
    std::ranges::sort(stuck);
    if (!waits_for_the_dead) out_.stuck = std::move(stuck);
  }

  // The launcher ends the others once one has died, and their collectives
  // break. So a death of its own comes first, whenever it was heard of.
  std::optional<size_t> FindFirstDeath(const auto& counts) const {
    const auto is_own = [&](size_t i) {
      return counts(i) && PulseOf(i).ending &&
             FaultOf(PulseOf(i)) == PeerFault::kNone;
    };
    if (const auto own = First(
            [&](size_t i) { return is_own(i) && !WasToldToStop(PulseOf(i)); }))
      return own;
    const std::optional<size_t> told = First(is_own);
    const std::optional<size_t> follower = First([&](size_t i) {
      return counts(i) && FaultOf(PulseOf(i)) != PeerFault::kNone;
    });
    const std::optional<size_t> silent =
        First([&](size_t i) { return counts(i) && !PulseOf(i).ending; });
    if (!follower) return told ? told : silent;
    if (silent) return silent;
    const int64_t lost_us = EndUs(PulseOf(*follower));
    if (told && EndUs(PulseOf(*told)) <= lost_us + kMomentUs) return told;
    const std::optional<size_t> quitter = First([&](size_t i) {
      return out_.states[i] == RunState::kFinished &&
             EndUs(PulseOf(i)) <= lost_us + kMomentUs;
    });
    return quitter ? quitter : follower;
  }

  bool OthersWentOn(size_t i) const {
    const Pulse& pulse = PulseOf(i);
    return newest_step_us_ >
           EndUs(pulse) + kTogetherUs + (pulse.ending ? 0 : pulse.period_us);
  }

  // Whether others hung or failed for want of it. When a whole job is stopped,
  // some may lose their peers before their own signal comes.
  bool SufferedFrom(size_t first) const {
    if (std::ranges::count(out_.states, RunState::kHung) > 0) return true;
    // Ctrl-C reaches a rank only once it has left its collective.
    if (PulseOf(first).ending.value_or(Pulse::Ending()).signal == SIGINT)
      return false;
    const int64_t stopped_us = EndUs(PulseOf(first));
    const auto follower = First(
        [&](size_t i) { return FaultOf(PulseOf(i)) != PeerFault::kNone; });
    const auto also_told = First(
        [&](size_t i) { return i != first && WasToldToStop(PulseOf(i)); });
    if (also_told && EndUs(PulseOf(*also_told)) <= stopped_us + kMomentUs)
      return false;
    return follower.has_value();
  }

  void FindDeaths() {
    for (size_t i = 0; i < launch_.size(); ++i) {
      if (IsDead(i) && OthersWentOn(i) &&
          !std::ranges::binary_search(out_.stuck, i))
        out_.deaths.push_back({i, EndUs(PulseOf(i)), /*others_went_on=*/true});
    }
    std::ranges::stable_sort(out_.deaths, {}, &LaunchState::Death::time_us);
    if (!out_.stuck.empty()) return;
    const auto counts = [&](size_t i) { return IsDead(i) && !OthersWentOn(i); };
    const std::optional<size_t> first = FindFirstDeath(counts);
    if (!first) return;
    out_.was_cancelled =
        WasToldToStop(PulseOf(*first)) && !SufferedFrom(*first);
    if (!out_.was_cancelled)
      out_.deaths.push_back({*first, EndUs(PulseOf(*first))});
  }

  RunState Overall() const {
    if (out_.was_cancelled) return RunState::kKilled;
    if (!out_.deaths.empty() && !out_.deaths.back().others_went_on) {
      const RunState first = out_.states[out_.deaths.back().process];
      return first == RunState::kFinished ? RunState::kFailed : first;
    }
    for (const RunState state : {RunState::kHung, RunState::kRunning}) {
      if (std::ranges::count(out_.states, state) > 0) return state;
    }
    const std::optional<size_t> ended = First([&](size_t i) {
      return !out_.stuck.empty() && IsDead(i) && PulseOf(i).ending;
    });
    if (ended) return out_.states[*ended];
    return out_.stuck.empty() ? RunState::kFinished : RunState::kSilent;
  }

  const Launch& launch_;
  int64_t newest_step_us_ = INT64_MIN;
  LaunchState out_;
};

}  // namespace

bool WasToldToStop(const Pulse& pulse) {
  if (!pulse.ending || pulse.ending->state != RunState::kKilled) return false;
  const uint32_t signal = pulse.ending->signal;
  return signal == SIGHUP || signal == SIGINT || signal == SIGTERM;
}

std::vector<Launch> LaunchesOf(std::span<const WorkerStints> workers) {
  // Attempts go by steps, so these stints step for as long as they are heard.
  std::vector<std::vector<Stint>> heard(workers.size());
  std::vector<WorkerStints> lives;
  for (size_t i = 0; i < workers.size(); ++i) {
    for (const Stint& stint : workers[i].stints) {
      if (!stint.pulse) continue;
      heard[i].push_back({.first_step_us = stint.pulse->first_heard_us,
                          .last_step_us = std::max(stint.pulse->first_heard_us,
                                                   EndUs(*stint.pulse))});
    }
    lives.push_back({workers[i].rank, heard[i]});
  }
  const Attempts attempts(lives);
  std::vector<Launch> launches(attempts.all().size());
  for (size_t i = 0; i < workers.size(); ++i) {
    for (const Stint& stint : workers[i].stints) {
      if (!stint.pulse) continue;
      const size_t begun =
          attempts.In({INT64_MIN, stint.pulse->first_heard_us + 1}).size();
      launches[std::max<size_t>(begun, 1) - 1].push_back(
          {i, stint.start_us, &*stint.pulse});
    }
  }
  std::erase_if(launches, [](const Launch& launch) { return launch.empty(); });
  return launches;
}

LaunchState LaunchState::Of(const Launch& launch, int64_t now_us) {
  return Assessor(launch, now_us).Assess();
}

}  // namespace stepscope
