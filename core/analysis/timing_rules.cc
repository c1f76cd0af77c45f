#include "core/analysis/timing_rules.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/wall_time.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

// Of the time, from which each is a finding.
constexpr double kLeastShare = 0.1;
// Of the median, from which a step is slow. Noise reaches the lower one, so
// that is only for steps that recur in a rhythm.
constexpr double kSlowFactor = 3;
constexpr double kRhythmicFactor = 2;
// Fewer slow steps than this are a finding only if they lose a second.
constexpr double kLeastSlowSteps = 3;
constexpr double kLeastLoneExcessPs = 1e12;
// These bound how many workers' single steps are read.
constexpr size_t kMostSuspects = 3;
constexpr size_t kMostWitnesses = 8;

std::string Ordinal(int64_t number) {
  const int64_t last = number % 100 / 10 == 1 ? 0 : number % 10;
  return absl::StrCat(number, last == 1   ? "st"
                              : last == 2 ? "nd"
                              : last == 3 ? "rd"
                                          : "th");
}

double StepUs(const StepSummary& steps) {
  return PsToUs(steps.timed_ps.stat().mean());
}

// A part of every timing that tells a cause by itself.
struct Cause {
  Timing::Part part;
  std::string_view name;
  std::string_view action;
};
constexpr Cause kCauses[] = {
    {Timing::kCompilation, "compilation",
     "Find what makes it compile again, with TORCH_LOGS=recompiles or "
     "JAX_LOG_COMPILES=1. Pad inputs to a few shapes, or mark them dynamic."},
    {Timing::kCollection, "garbage collection",
     "Call gc.freeze() after setting up, or turn collection off and collect at "
     "the same step on all ranks."}};

const Cause* CauseOf(const SlowSteps& slow) {
  for (const Cause& cause : kCauses) {
    if (2 * slow.sampled_parts_ps[cause.part] > slow.sampled_excess_ps)
      return &cause;
  }
  return nullptr;
}

bool Matters(const SlowSteps& slow) {
  return slow.count > 0 && slow.excess_share() >= kLeastShare &&
         (slow.count >= kLeastSlowSteps ||
          slow.excess_ps >= kLeastLoneExcessPs);
}

// Whether the time is surely the worker's own, and no wait for a peer.
bool IsBusy(const SlowSteps& slow) {
  return CauseOf(slow) != nullptr ||
         2 * slow.sampled_parts_ps[Timing::kBetween] > slow.sampled_excess_ps;
}

// What a worker's slow steps were doing; empty if that is not known.
std::string Whereabouts(const SlowSteps& slow) {
  std::string location =
      slow.location.empty() ? "" : FormatLocation(slow.location);
  const Cause* cause = CauseOf(slow);
  if (cause == nullptr) return location;
  // A collection strikes anywhere.
  if (location.empty() || cause->part == Timing::kCollection)
    return std::string(cause->name);
  return absl::StrCat(cause->name, " from ", location);
}

class Rules {
 public:
  Rules(const v1::Selector& asked, const StepSummary& all,
        std::span<const WorkerSteps> workers, const TimedRun& timed,
        const v1::FindShiftsResponse& shifts, Findings& findings)
      : asked_(asked),
        all_(all),
        workers_(workers),
        timed_(timed),
        findings_(findings) {
    for (size_t i = 0; i < workers.size(); ++i) {
      if (workers[i].summary.timed_steps() >= kLeastTimedSteps)
        judged_.push_back(i);
    }
    // Levels hold the wait for input, which slow steps are judged without.
    const double input_us =
        all.times_input() ? PsToUs(all.timed_input_ps.mean()) : 0;
    for (const v1::Shift& shift : shifts.shifts()) {
      level_ps_ =
          std::max(level_ps_,
                   (std::max(shift.before_us(), shift.after_us()) - input_us) *
                       kPsPerUs);
    }
  }

  void Input(const v1::FindStragglersResponse& stragglers) {
    if (!all_.times_input()) return;
    const auto worst = Worst([&](size_t i) { return InputShare(i); });
    if (!worst) return;
    const WorkerSteps* culprit = worst->culprit;
    const StepSummary& steps = culprit != nullptr ? culprit->summary : all_;
    const double share = ShareOfTime(steps.timed_input_ps.sum(), steps);
    const auto is_told = [&](const v1::Straggler& straggler) {
      return culprit != nullptr && straggler.worker() == culprit->name &&
             straggler.cause() == v1::STRAGGLER_CAUSE_INPUT;
    };
    if (share < kLeastShare ||
        std::ranges::any_of(stragglers.stragglers(), is_told))
      return;
    std::string message =
        absl::StrFormat("The job is input-bound: %s waits for data for %s.",
                        culprit != nullptr ? culprit->name : "it",
                        PartOfStep(share * StepUs(steps), StepUs(steps)));
    std::string action(kInputAction);
    constexpr double kBurstSteps = 5;
    if (const double longest_us = PsToUs(steps.timed_input_ps.max());
        longest_us > kBurstSteps * StepUs(steps)) {
      absl::StrAppend(&message, " Single waits last up to ",
                      FormatMicros(longest_us), ".");
      absl::StrAppend(&action, " ", Suggest("steps", asked_, " --slowest"),
                      " says when it stalls. If that is at the start "
                      "of each epoch, keep the loader's workers alive.");
    }
    Add(v1::FINDING_KIND_INPUT_BOUND, std::move(message), action, share, steps,
        culprit);
  }

  absl::Status Slow() {
    std::vector<std::pair<double, size_t>> suspects;
    for (const size_t i : judged_) {
      const SlowSteps slow =
          FindSlowSteps(workers_[i].summary, {}, {kRhythmicFactor, level_ps_});
      if (Matters(slow)) suspects.emplace_back(-slow.excess_share(), i);
    }
    std::ranges::sort(suspects);
    for (const auto& [share, i] : suspects | std::views::take(kMostSuspects)) {
      ASSIGN_OR_RETURN(const SlowSteps* slow, Examine(i));
      if (!Matters(*slow) || WaitsForPeer(*slow, i)) continue;
      std::vector<size_t> witnesses = {i};
      for (const auto& other : suspects | std::views::take(kMostWitnesses)) {
        if (other.second != i) witnesses.push_back(other.second);
      }
      // It is most often the first rank that saves and evaluates.
      witnesses.push_back(std::ranges::min(suspects | std::views::values));
      return AddSlow(*slow, i, std::move(witnesses));
    }
    return absl::OkStatus();
  }

  // Compilation or collection in so many steps that none stands out.
  absl::Status Steady(const Cause& cause) {
    const auto worst =
        Worst([&](size_t i) { return PartShare(i, cause.part); });
    if (!worst || &cause == slow_cause_) return absl::OkStatus();
    ASSIGN_OR_RETURN(const SlowSteps* slow, Examine(worst->index));
    const StepSummary& steps = workers_[worst->index].summary;
    const double share = (static_cast<double>(steps.part_ps(cause.part)) -
                          slow->early_parts_ps[cause.part]) /
                         slow->all_ps;
    if (!(share >= kLeastShare)) return absl::OkStatus();
    Add(v1::FINDING_KIND_SLOW_STEPS,
        absl::StrFormat("Steps spend %s of the time in %s.",
                        FormatFraction(share), cause.name),
        cause.action, share, steps, worst->culprit);
    return absl::OkStatus();
  }

  absl::Status Between() {
    const auto worst =
        Worst([&](size_t i) { return PartShare(i, Timing::kBetween); });
    if (!worst) return absl::OkStatus();
    ASSIGN_OR_RETURN(const SlowSteps* slow, Examine(worst->index));
    const StepSummary& steps = workers_[worst->index].summary;
    double between_ps = static_cast<double>(steps.part_ps(Timing::kBetween)) -
                        slow->early_parts_ps[Timing::kBetween];
    // Slow steps are a finding of their own, or too little to be one.
    if (slow->sampled_excess_ps > 0) {
      between_ps -= slow->excess_ps *
                    std::min(1.0, slow->sampled_parts_ps[Timing::kBetween] /
                                      slow->sampled_excess_ps);
    }
    // It may wait there in a barrier, as for the first rank's checkpoint.
    if (std::ranges::any_of(judged_, [&](size_t i) {
          return 2 * PartShare(i, Timing::kBetween) <
                 PartShare(worst->index, Timing::kBetween);
        }))
      between_ps -= static_cast<double>(PeersPhasesPs(steps, workers_));
    const double share = between_ps / slow->all_ps;
    if (!(share >= kLeastShare)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<SingleStep> located,
                     timed_.located(worst->index));
    std::vector<const Timing*> ordinary;
    for (const SingleStep& step : located) {
      if (step.timing.label != slow->location || !Matters(*slow))
        ordinary.push_back(&step.timing);
    }
    const std::string location =
        LeadingLocation(ordinary, [](const Timing& timing) {
          return static_cast<double>(timing.parts_ps[Timing::kBetween]);
        });
    Add(v1::FINDING_KIND_WORK_BETWEEN_STEPS,
        absl::StrFormat("%s does other work between steps for %s%s.",
                        worst->culprit != nullptr
                            ? absl::StrCat("The loop of ", worst->culprit->name)
                            : "The loop",
                        PartOfStep(share * StepUs(steps), StepUs(steps)),
                        location.empty()
                            ? ""
                            : ", most of it in " + FormatLocation(location)),
        "Do it less often or in the background. If it makes the batch, do that "
        "ahead of time in a loader. If it is part of training, put it inside "
        "`with profiler.step():`.",
        share, steps, worst->culprit);
    return absl::OkStatus();
  }

  void Restarts() {
    const WallTime& wall = timed_.wall_time;
    const double lost_us =
        wall.downtime_us + wall.restart_start_up_us + wall.repeated_us;
    const double share = lost_us / wall.total_us();
    // One is as likely a second try by hand.
    if (wall.restarts < 2 || !(share >= kLeastShare)) return;
    v1::Finding& finding = AddFinding(
        v1::FINDING_KIND_RESTARTS,
        absl::StrFormat(
            "%s took %s of the wall time: %s down, %s starting up%s.",
            Counted(wall.restarts, "restart", "restarts"),
            FormatFraction(share), FormatMicros(wall.downtime_us),
            FormatMicros(wall.restart_start_up_us),
            wall.repeated_us > 0
                ? absl::StrCat(" and ", FormatMicros(wall.repeated_us),
                               " in steps that were done again")
                : ""),
        "Find why the job ends, in its logs. Save checkpoints more often and "
        "shorten its start-up. If these were separate tries, give each a run "
        "name of its own.",
        findings_);
    finding.set_step_fraction(share);
    finding.set_time_at_stake_per_step_us(share * StepUs(all_));
  }

  double slow_excess_us() const { return slow_excess_us_; }

 private:
  struct Leader {
    size_t index = 0;
    // Set if it has much more than the others.
    const WorkerSteps* culprit = nullptr;
  };

  double InputShare(size_t i) const {
    const StepSummary& steps = workers_[i].summary;
    return ShareOfTime(steps.timed_input_ps.sum(), steps);
  }
  double PartShare(size_t i, Timing::Part part) const {
    return ShareOfTime(workers_[i].summary.part_ps(part), workers_[i].summary);
  }

  // The worker with the greatest share, if that is enough for a finding.
  std::optional<Leader> Worst(absl::FunctionRef<double(size_t)> share) const {
    if (judged_.empty()) return std::nullopt;
    const size_t index = std::ranges::max(judged_, {}, share);
    if (share(index) < kLeastShare) return std::nullopt;
    double others = 0;
    for (const size_t i : judged_) others += i == index ? 0 : share(i);
    const auto count = static_cast<double>(judged_.size() - 1);
    return Leader{index, count > 0 && share(index) > 2 * others / count
                             ? &workers_[index]
                             : nullptr};
  }

  // Whether another worker's phases, or its stalls for data, explain these.
  bool WaitsForPeer(const SlowSteps& slow, size_t i) const {
    const StepSummary& own = workers_[i].summary;
    return !IsBusy(slow) && std::ranges::any_of(judged_, [&](size_t index) {
      const StepSummary& peer = workers_[index].summary;
      double explained =
          ShareOfTime(NamedPhasesPs(peer) - NamedPhasesPs(own), own);
      if (!peer.timed_input_ps.empty() &&
          2 * static_cast<double>(peer.timed_input_ps.max()) >=
              slow.excess_ps / slow.count)
        explained = std::max(explained, InputShare(index) - InputShare(i));
      return slow.excess_share() - explained < kLeastShare;
    });
  }

  absl::StatusOr<const SlowSteps*> Examine(size_t i) {
    if (!examined_.contains(i)) {
      ASSIGN_OR_RETURN(const std::vector<SingleStep> slowest,
                       timed_.slowest(i));
      const StepSummary& steps = workers_[i].summary;
      SlowSteps slow =
          FindSlowSteps(steps, slowest, {kRhythmicFactor, level_ps_});
      if (!slow.period)
        slow = FindSlowSteps(steps, slowest, {kSlowFactor, level_ps_});
      examined_[i] = std::move(slow);
    }
    return &examined_[i];
  }

  // All ranks are slow when one is, and the others are then all in the same
  // place. So the rarest whereabouts lead.
  absl::Status AddSlow(const SlowSteps& slow, size_t index,
                       std::vector<size_t> witnesses) {
    std::ranges::sort(witnesses);
    witnesses.erase(std::ranges::unique(witnesses).begin(), witnesses.end());
    std::map<std::string, std::vector<size_t>> by_place;
    for (const size_t i : witnesses) {
      ASSIGN_OR_RETURN(const SlowSteps* own, Examine(i));
      // Lines of one function are one place.
      const std::string place = Whereabouts(*own);
      if (!place.empty())
        by_place[place.substr(0, place.rfind(':'))].push_back(i);
    }
    std::vector<std::vector<size_t>> groups;
    groups.reserve(by_place.size());
    for (auto& [place, group] : by_place) groups.push_back(std::move(group));
    const auto oddness = [&](const std::vector<size_t>& group) {
      return std::pair(!IsBusy(examined_[group[0]]), group.size());
    };
    std::ranges::sort(groups, {}, [&](const std::vector<size_t>& group) {
      return std::pair(oddness(group), group[0]);
    });

    // `slow` is of the work alone, and a reader's median is of whole steps.
    const StepSummary& steps = workers_[index].summary;
    const double median_ps = steps.timed_ps.percentiles().p50;
    const double each_ps = std::max(slow.time_ps / slow.count,
                                    median_ps + slow.excess_ps / slow.count);
    std::string message = absl::StrFormat(
        "%s%s took %.0f times the median and %s of the time",
        CountOf(static_cast<uint64_t>(slow.count), "step"),
        slow.period ? absl::StrCat(", every ", Ordinal(*slow.period), ",") : "",
        each_ps / std::max(median_ps, 1e6),
        FormatFraction(std::min(1.0, slow.count * each_ps / slow.all_ps)));
    const WorkerSteps* culprit = witnesses.size() == 1 && judged_.size() > 1
                                     ? &workers_[index]
                                     : nullptr;
    if (!groups.empty()) {
      const SlowSteps& first = examined_[groups[0][0]];
      slow_cause_ = CauseOf(first);
      absl::StrAppend(&message, ", in ", Whereabouts(first));
    }
    if (groups.size() > 1) {
      absl::StrAppend(&message, " on ", workers_[groups[0][0]].name, ". ",
                      workers_[groups[1][0]].name, " was then in ",
                      Whereabouts(examined_[groups[1][0]]));
      if (groups[0].size() == 1 && oddness(groups[0]) < oddness(groups[1]))
        culprit = &workers_[groups[0][0]];
    } else if (culprit != nullptr) {
      absl::StrAppend(&message, " on ", culprit->name);
    }
    const std::string_view action =
        slow_cause_ != nullptr
            ? slow_cause_->action
            : "Do that work less often or in the background. If it is meant to "
              "be there, give the job a `stepscope.Profiler` and put the work "
              "inside `with profiler.phase(NAME):`.";
    slow_excess_us_ = PsToUs(slow.excess_ps) / slow.all_steps;
    Add(v1::FINDING_KIND_SLOW_STEPS, absl::StrCat(message, "."),
        absl::StrCat(
            action,
            slow_cause_ != nullptr || steps.times_input() || IsBusy(slow)
                ? ""
                : " These timings do not tell waits for data, so check the "
                  "loader too.",
            " ", Suggest("steps", asked_, " --slowest"), " lists the steps."),
        slow.excess_share(), steps, culprit);
    return absl::OkStatus();
  }

  void Add(v1::FindingKind kind, std::string message, std::string_view action,
           double share, const StepSummary& steps, const WorkerSteps* culprit) {
    v1::Finding& finding =
        AddFinding(kind, std::move(message), action, findings_);
    SetStake(share * StepUs(steps), StepUs(steps), finding);
    if (culprit != nullptr) finding.set_worker(culprit->name);
  }

  const v1::Selector& asked_;
  const StepSummary& all_;
  std::span<const WorkerSteps> workers_;
  const TimedRun& timed_;
  Findings& findings_;
  std::vector<size_t> judged_;  // The workers that have enough timings.
  double level_ps_ = 0;
  std::map<size_t, SlowSteps> examined_;
  const Cause* slow_cause_ = nullptr;
  double slow_excess_us_ = 0;
};

}  // namespace

absl::StatusOr<double> AddTimingFindings(
    const v1::Selector& asked, const StepSummary& all,
    std::span<const WorkerSteps> workers, const TimedRun& timed,
    const v1::FindStragglersResponse& stragglers,
    const v1::FindShiftsResponse& shifts, Findings& findings) {
  if (all.timed_steps() == 0) return 0;
  Rules rules(asked, all, workers, timed, shifts, findings);
  rules.Input(stragglers);
  RETURN_IF_ERROR(rules.Slow());
  for (const Cause& cause : kCauses) RETURN_IF_ERROR(rules.Steady(cause));
  RETURN_IF_ERROR(rules.Between());
  rules.Restarts();
  return rules.slow_excess_us();
}

}  // namespace stepscope
