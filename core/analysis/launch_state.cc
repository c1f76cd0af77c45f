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
// A death and the errors that it causes are reported this near together.
constexpr int64_t kMomentUs = 50'000;
// Deaths this near together have one cause.
constexpr int64_t kOneCauseUs = 15 * kSecondUs;

bool KeepStep(const Pulse& a, const Pulse& b) {
  return std::max(a.steps, b.steps) - std::min(a.steps, b.steps) <= 1;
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
    }
    FindWhoWasOutlived();
  }

  LaunchState Assess() && {
    FindHang();
    FindLostWorkers();
    FindFatalDeath();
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
  bool Explains(size_t i, const Pulse& stuck, bool all_wait) const {
    const Pulse& pulse = PulseOf(i);
    if (out_.states[i] == RunState::kFinished) return false;
    // Some ranks may have collectives of their own in a long phase.
    if (Waits(pulse))
      return all_wait && IsLive(i) && pulse.stall && pulse.stall->limit_us > 0;
    if (IsDead(i) && all_wait && !OthersWentOn(i) && !WasToldToStop(pulse))
      return true;
    // They have yet to say that they go on too.
    if (IsLive(i) && pulse.recovered_us > stuck.heard_us - kSecondUs)
      return true;
    if (!pulse.stall && pulse.stepped_us > stuck.stepped_us + kTogetherUs)
      return false;
    // Not one that runs beside the job, as an evaluator does.
    return KeepStep(pulse, stuck) ||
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
    const bool all_wait =
        std::ranges::all_of(stuck, [&](size_t i) { return Waits(PulseOf(i)); });
    bool waits_for_the_dead = false;
    for (const size_t i : others) {
      if (!Explains(i, latest, all_wait)) continue;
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
    const std::optional<size_t> ended =
        First([&](size_t i) { return counts(i) && PulseOf(i).ending; });
    const std::optional<size_t> silent =
        First([&](size_t i) { return counts(i) && !PulseOf(i).ending; });
    // Unless it missed a heartbeat first, it may only have been killed with the
    // rest.
    if (silent && (!ended || EndUs(PulseOf(*ended)) >
                                 EndUs(PulseOf(*silent)) +
                                     PulseOf(*silent).period_us + kSecondUs))
      return silent;
    if (const auto own = First(
            [&](size_t i) { return is_own(i) && !WasToldToStop(PulseOf(i)); }))
      return own;
    const std::optional<size_t> told = First(is_own);
    const std::optional<size_t> follower = First([&](size_t i) {
      return counts(i) && FaultOf(PulseOf(i)) != PeerFault::kNone;
    });
    if (silent && (follower || (told && Waits(PulseOf(*told))))) return silent;
    if (!follower) return told;
    const int64_t lost_us = EndUs(PulseOf(*follower));
    if (told && EndUs(PulseOf(*told)) <= lost_us + kMomentUs) return told;
    const std::optional<size_t> quitter = First([&](size_t i) {
      return out_.states[i] == RunState::kFinished &&
             EndUs(PulseOf(i)) <= lost_us + kMomentUs;
    });
    return quitter ? quitter : follower;
  }

  bool OthersWentOn(size_t i) const { return others_went_on_[i]; }

  // Most of those that were there must have ended further steps. An evaluator
  // beside a dead job does not make it go on.
  void FindWhoWasOutlived() {
    others_went_on_.resize(launch_.size());
    std::vector<int64_t> stepped_us;
    std::vector<int64_t> ends_us;
    const Pulse* newest = &PulseOf(0);
    for (size_t i = 0; i < launch_.size(); ++i) {
      const Pulse& pulse = PulseOf(i);
      if (pulse.steps > 0) stepped_us.push_back(pulse.stepped_us);
      ends_us.push_back(IsLive(i) ? INT64_MAX : EndUs(pulse));
      if (pulse.steps > 0 &&
          (newest->steps == 0 || pulse.stepped_us > newest->stepped_us))
        newest = &pulse;
    }
    std::ranges::sort(stepped_us);
    std::ranges::sort(ends_us);
    const auto after = [](const std::vector<int64_t>& times_us,
                          int64_t time_us) {
      return times_us.end() - std::ranges::upper_bound(times_us, time_us);
    };
    for (size_t i = 0; i < launch_.size(); ++i) {
      const Pulse& pulse = PulseOf(i);
      // Heartbeats may be slow in coming, so times alone would not do.
      if (!IsDead(i) || KeepStep(pulse, *newest)) continue;
      const int64_t went_on =
          after(stepped_us, EndUs(pulse) + kTogetherUs +
                                (pulse.ending ? 0 : pulse.period_us));
      others_went_on_[i] =
          went_on > 0 &&
          2 * went_on >= after(ends_us, EndUs(pulse) - kOneCauseUs) - 1;
    }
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
    if (also_told && EndUs(PulseOf(*also_told)) <= stopped_us + kTogetherUs)
      return false;
    return follower.has_value();
  }

  void FindLostWorkers() {
    // Each search passes over all.
    constexpr size_t kMostLosses = 32;
    std::vector<int64_t> times_us;
    const auto is_lost = [&](size_t i) {
      return OthersWentOn(i) && !std::ranges::binary_search(out_.stuck, i);
    };
    for (size_t i = 0; i < launch_.size(); ++i) {
      if (is_lost(i)) times_us.push_back(EndUs(PulseOf(i)));
    }
    std::ranges::sort(times_us);
    std::vector<std::span<const int64_t>> losses;
    for (auto first = times_us.begin(); first != times_us.end();) {
      const auto end = std::ranges::upper_bound(times_us, *first + kOneCauseUs);
      losses.emplace_back(std::exchange(first, end), end);
    }
    for (const std::span<const int64_t> loss :
         std::span(losses).last(std::min(losses.size(), kMostLosses))) {
      const std::optional<size_t> first = FindFirstDeath([&](size_t i) {
        return is_lost(i) && loss.front() <= EndUs(PulseOf(i)) &&
               EndUs(PulseOf(i)) <= loss.back();
      });
      if (first)
        out_.deaths.push_back(
            {*first, loss.front(), /*others_went_on=*/true, loss.size() - 1});
    }
  }

  void FindFatalDeath() {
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
  std::vector<bool> others_went_on_;
  LaunchState out_;
};

}  // namespace

PeerFault FaultOf(const Pulse& pulse) {
  if (!pulse.ending) return PeerFault::kNone;
  // NCCL's watchdog aborts a rank that has waited for ten minutes.
  constexpr int64_t kWatchdogUs = 300 * kSecondUs;
  const Pulse::Ending& ending = *pulse.ending;
  const bool was_aborted =
      ending.state == RunState::kKilled && pulse.stall && pulse.stall->waits &&
      (ending.signal == SIGABRT ||
       (ending.signal == 0 && pulse.stall->still_us > kWatchdogUs));
  return was_aborted ? PeerFault::kTimedOut : ending.peer_fault;
}

bool Waits(const Pulse& pulse) {
  return (pulse.stall && pulse.stall->waits) ||
         FaultOf(pulse) != PeerFault::kNone;
}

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
      const Pulse& pulse = *stint.pulse;
      const int64_t until_us =
          EndUs(pulse) + (pulse.ending ? 0 : pulse.period_us);
      heard[i].push_back(
          {.first_step_us = pulse.first_heard_us,
           .last_step_us = std::max(pulse.first_heard_us, until_us)});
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
