// Averages miss two kinds of straggler. One has only a few traced steps: it is
// named if it is slower than the spread of its peers explains. The other has
// just turned slow: one traced step is enough if step time shifted then by
// about as much, and without timings it takes three.
#include "core/analysis/late_ranks.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numbers>
#include <optional>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/analysis/finding.h"
#include "core/analysis/usual_noise.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/model/peer_group.h"
#include "core/views/conversions.h"
#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

using Rank = MatchedStep::Rank;

// Of the waiting in its collectives, a late rank makes at least this.
constexpr double kLeastCausedShare = 0.75;
// That anyone in a healthy run is accused.
constexpr double kChanceOfFalseAlarm = 0.003;
// The same, where a shift in step time bears it out.
constexpr double kChanceBesideAShift = 0.05;
// With this many, averages tell better, and warm-up is not needed.
constexpr size_t kEnoughSteps = 3;
constexpr size_t kStepsForAverages = 10;
constexpr size_t kMostLateRanks = 16;
// By which healthy workers differ for good.
constexpr double kLastingSpread = 0.01;

double PartUs(const StepFigures& figures, OpKind kind) {
  return PsToUs(figures.busy_ps[static_cast<size_t>(kind)]);
}

double OwnUs(const StepFigures& figures) {
  return PsToUs(figures.duration_ps) - PartUs(figures, OpKind::kCommunication);
}

// One worker against its peers in one step.
struct Standing {
  double log_ratio() const { return std::log(own_us / peer_us); }

  const MatchedStep* step = nullptr;
  const Rank* rank = nullptr;
  const Rank* typical = nullptr;
  double own_us = 0;
  double peer_us = 0;  // Their median.
  double next_us = 0;  // The slowest of them.
  size_t peers = 0;
  // Of the logarithms of their times, around their mean.
  double peer_squares = 0;
};

// `peers` are by their own time.
void AddStandings(const MatchedStep& step, std::span<const Rank* const> peers,
                  std::vector<std::vector<Standing>>& by_worker) {
  const size_t others = peers.size() - 1;
  const double middle_us = OwnUs(peers[others / 2]->figures);
  std::vector<double> logs;
  double sum = 0;
  double squares = 0;
  for (const Rank* rank : peers) {
    sum += logs.emplace_back(std::log(OwnUs(rank->figures) / middle_us));
    squares += logs.back() * logs.back();
  }
  for (size_t i = 0; i < peers.size(); ++i) {
    const auto other = [&](size_t j) { return peers[j < i ? j : j + 1]; };
    const double rest = sum - logs[i];
    by_worker[peers[i]->worker].push_back(
        {.step = &step,
         .rank = peers[i],
         .typical = other(others / 2),
         .own_us = OwnUs(peers[i]->figures),
         .peer_us = (OwnUs(other((others - 1) / 2)->figures) +
                     OwnUs(other(others / 2)->figures)) /
                    2,
         .next_us = OwnUs(other(others - 1)->figures),
         .peers = others,
         .peer_squares =
             std::max(0.0, squares - logs[i] * logs[i] -
                               rest * rest / static_cast<double>(others))});
  }
}

// By worker, oldest first.
std::vector<std::vector<Standing>> StandingsOf(const LateRankQuery& query) {
  constexpr double kMostUnknownShare = 0.1;
  const bool needs_warmup = std::cmp_less(
      std::ranges::count(query.steps, false, &MatchedStep::is_warmup),
      kEnoughSteps);
  std::vector<uint64_t> roles;
  for (const WorkerSteps& worker : query.workers) {
    roles.push_back(
        HashBytes(worker
                      .Label(query.peer_label.empty() ? kPeerGroupLabel
                                                      : query.peer_label)
                      .value_or(query.peer_label.empty() ? "" : worker.name)));
  }
  std::vector<std::vector<Standing>> by_worker(query.workers.size());
  for (const MatchedStep& step : query.steps) {
    if (step.is_warmup && !needs_warmup) continue;
    absl::flat_hash_map<uint64_t, std::vector<const Rank*>> cohorts;
    for (const Rank& rank : step.ranks) {
      if (rank.count > 0 && PsToUs(rank.figures.unknown_ps) <
                                kMostUnknownShare * OwnUs(rank.figures))
        cohorts[HashMix(rank.cohort, roles[rank.worker])].push_back(&rank);
    }
    for (auto& [cohort, peers] : cohorts) {
      std::ranges::sort(peers, {},
                        [](const Rank* rank) { return OwnUs(rank->figures); });
      if (peers.size() > 1) AddStandings(step, peers, by_worker);
    }
  }
  return by_worker;
}

double Mean(std::span<const Standing> steps, const auto& of) {
  double sum = 0;
  for (const Standing& step : steps)
    sum += static_cast<double>(std::invoke(of, step));
  return steps.empty() ? 0 : sum / static_cast<double>(steps.size());
}

double Sum(std::span<const Standing> steps, const auto& of) {
  return Mean(steps, of) * static_cast<double>(steps.size());
}

// A worker's steps, split where it may have turned slow.
class Suspicion {
 public:
  // Nothing unless it makes most of the waiting in its newest steps.
  static std::optional<Suspicion> Of(std::span<const Standing> steps) {
    size_t best = 0;
    double best_weight = 0;
    double log_ratios = 0;
    double caused_us = 0;
    double waiting_us = 0;
    for (size_t count = 1; count <= steps.size(); ++count) {
      const Standing& step = steps[steps.size() - count];
      log_ratios += step.log_ratio();
      caused_us += step.rank->caused_waiting_us;
      waiting_us += step.rank->group_waiting_us;
      const double weight = log_ratios / std::sqrt(static_cast<double>(count));
      if (weight > best_weight && caused_us > kLeastCausedShare * waiting_us) {
        best_weight = weight;
        best = count;
      }
    }
    if (best == 0) return std::nullopt;
    const Suspicion turned(steps.first(steps.size() - best), steps.last(best));
    if (turned.before_.size() > 1 &&
        2 * Mean(turned.before_, &Standing::log_ratio) <
            Mean(turned.since_, &Standing::log_ratio))
      return turned;
    return AllAlong(steps);
  }

  static std::optional<Suspicion> AllAlong(std::span<const Standing> steps) {
    if (Sum(steps, [](const Standing& step) {
          return step.rank->caused_waiting_us -
                 kLeastCausedShare * step.rank->group_waiting_us;
        }) <= 0)
      return std::nullopt;
    return Suspicion({}, steps);
  }

  bool has_turned() const { return !before_.empty(); }
  std::span<const Standing> before() const { return before_; }
  std::span<const Standing> since() const { return since_; }
  double lost_us() const { return Mean(since_, &Standing::own_us) - peer_us(); }
  double peer_us() const { return Mean(since_, &Standing::peer_us); }

  // Of so great a difference in one healthy worker. Its collectives are no
  // separate samples: a rank that is slow in a step is late all through it.
  double Chance(std::optional<double> timed_variance) const {
    const auto peers = static_cast<double>(since_.back().peers);
    const double weight = 1 + (peers > 2 ? std::numbers::pi / 2 : 1) / peers;
    double squares = 0;
    double degrees = 0;
    for (const std::span<const Standing> part : {before_, since_}) {
      const double mean = Mean(part, &Standing::log_ratio);
      for (const Standing& step : part) {
        squares +=
            step.peer_squares + std::pow(step.log_ratio() - mean, 2) / weight;
        degrees += static_cast<double>(step.peers);
      }
      degrees -= part.empty() ? 0 : 1;
    }
    const double effect = Mean(since_, &Standing::log_ratio) -
                          std::max(0.0, Mean(before_, &Standing::log_ratio));
    NoiseEvidence noise = {
        .traced = {squares / std::max(degrees, 1.0), degrees},
        .timed_variance = timed_variance};
    // Being last far more often than its share makes steps that vary less the
    // likelier, if its peers can show how much they do.
    constexpr double kSpreadIfEverLast = 0.065;
    if (peers > 1 && IsLastTooOften())
      noise.usual_variance = kSpreadIfEverLast * kSpreadIfEverLast;
    const auto steps = static_cast<double>(since_.size());
    return Weigh(noise,
                 [&](double variance) {
                   return effect /
                          std::sqrt(weight * (variance / steps +
                                              kLastingSpread * kLastingSpread));
                 })
        .chance;
  }

  // That anyone is accused. A healthy worker is seldom last in step after step,
  // so then less is asked of the difference.
  double AllowedChance() const {
    constexpr double kChanceIfEverLast = 0.01;
    // That some worker is the slowest in all, as of four ranks in three steps.
    constexpr double kSeldom = 1.0 / 15;
    const auto ranks = static_cast<double>(since_.back().peers + 1);
    const bool is_ever_last =
        since_.size() >= kEnoughSteps && ranks > 2 && IsLastTooOften() &&
        std::pow(ranks, 1 - static_cast<double>(since_.size())) <= kSeldom &&
        std::ranges::all_of(since_, [](const Standing& step) {
          return step.own_us > step.next_us;
        });
    return is_ever_last ? kChanceIfEverLast : kChanceOfFalseAlarm;
  }

  v1::Straggler Figures() const {
    v1::Straggler out;
    out.set_slowdown(lost_us() / peer_us());
    out.set_time_us(peer_us() + lost_us());
    out.set_peer_time_us(peer_us());
    out.set_lost_time_per_step_us(lost_us());
    out.set_steps(since_.size());
    out.set_peers(since_.back().peers);
    for (const Standing& step : since_) {
      out.set_collectives(out.collectives() + step.rank->count);
      out.set_last_count(out.last_count() + step.rank->last_count);
    }
    const auto makes_half = [&](const auto& part_us) {
      return 2 * Mean(since_,
                      [&](const Standing& step) {
                        return part_us(step.rank->figures) -
                               part_us(step.typical->figures);
                      }) >
             lost_us();
    };
    if (makes_half([](const StepFigures& own) {
          return PartUs(own, OpKind::kInput);
        })) {
      out.set_cause(v1::STRAGGLER_CAUSE_INPUT);
    } else if (makes_half([](const StepFigures& own) {
                 return PsToUs(own.idle_ps());
               })) {
      out.set_cause(v1::STRAGGLER_CAUSE_IDLE);
    }
    return out;
  }

 private:
  Suspicion(std::span<const Standing> before, std::span<const Standing> since)
      : before_(before), since_(since) {}

  bool IsLastTooOften() const {
    constexpr double kChance = 0.01;
    const double count =
        Sum(since_, [](const Standing& step) { return step.rank->count; });
    const double last =
        Sum(since_, [](const Standing& step) { return step.rank->last_count; });
    const auto ranks = static_cast<double>(since_.back().peers + 1);
    // Chernoff's bound, which is exact if it is last in all.
    const auto part = [&](double hits, double chance) {
      return hits > 0 ? hits * std::log(hits / count / chance) : 0;
    };
    return last >= kLeastCausedShare * count &&
           ranks * std::exp(-part(last, 1 / ranks) -
                            part(count - last, 1 - 1 / ranks)) <=
               kChance;
  }

  std::span<const Standing> before_;
  std::span<const Standing> since_;
};

// The slowdown that lies where the worker turned slow, and is about its size.
const v1::Shift* ShiftOf(const Suspicion& suspicion,
                         const v1::FindShiftsResponse& shifts) {
  constexpr double kMisplacedSteps = 10;
  for (const v1::Shift& shift : shifts.shifts() | std::views::reverse) {
    const int64_t time_us =
        google::protobuf::util::TimeUtil::TimestampToMicroseconds(shift.time());
    const int64_t margin_us = std::llround(kMisplacedSteps * shift.after_us());
    const double change_us = shift.after_us() - shift.before_us();
    if (shift.is_ongoing_slowdown() && 2 * suspicion.lost_us() >= change_us &&
        3 * change_us >= suspicion.lost_us() &&
        time_us >= suspicion.before().back().step->time_us - margin_us &&
        time_us <= suspicion.since().front().step->time_us + margin_us)
      return &shift;
  }
  return nullptr;
}

// Timings count, where there are enough. Rare stalls are no part of the pace.
double StepUs(const Suspicion& suspicion, const StepSummary& summary) {
  constexpr double kMostOverMedian = 1.1;
  if (summary.timed_steps() < kLeastTimedSteps || suspicion.has_turned()) {
    return Mean(suspicion.since(), [](const Standing& step) {
      return PsToUs(step.rank->figures.duration_ps);
    });
  }
  const v1::TimeDistribution time = ToTimeDistribution(summary.timed_ps);
  return time.avg_us() <= kMostOverMedian * time.p50_us() ? time.avg_us()
                                                          : time.p50_us();
}

LateRank Describe(size_t worker, const Suspicion& suspicion, double step_us) {
  LateRank late = {.worker = worker, .figures = suspicion.Figures()};
  // The next slowest would then set the pace.
  const double saved_us = Mean(suspicion.since(), [](const Standing& step) {
    return std::max(0.0, step.own_us - step.next_us);
  });
  // Others may be as slow, and then it alone would mend nothing.
  if (saved_us < step_us && 2 * saved_us >= suspicion.lost_us()) {
    late.figures.set_step_us(step_us);
    late.figures.set_step_at_pace_us(step_us - saved_us);
  }
  return late;
}

// Nothing unless it is proven.
absl::StatusOr<std::optional<LateRank>> JudgeTurn(const LateRankQuery& query,
                                                  size_t worker,
                                                  const Suspicion& suspicion) {
  const StepSummary& summary = query.workers[worker].summary;
  // Timings that span the turn would take it for noise. They must show a shift.
  std::optional<double> timed_variance = TimedVariance(summary);
  if (timed_variance) timed_variance = 0;
  const double chance = suspicion.Chance(timed_variance) *
                        static_cast<double>(query.workers.size());
  if (chance > kChanceBesideAShift) return std::nullopt;
  ASSIGN_OR_RETURN(const v1::FindShiftsResponse* shifts, query.shifts());
  const v1::Shift* shift = ShiftOf(suspicion, *shifts);
  // Where every step is timed, a rank that holds up the rest shows there.
  if (shift == nullptr &&
      (summary.timed_steps() > 2 * summary.traced_steps() ||
       suspicion.since().size() < kEnoughSteps ||
       chance * static_cast<double>(suspicion.before().size()) >
           kChanceOfFalseAlarm))
    return std::nullopt;
  LateRank late = Describe(
      worker, suspicion,
      shift != nullptr ? shift->after_us() : StepUs(suspicion, summary));
  late.is_proven = true;
  const MatchedStep& first = *suspicion.since().front().step;
  *late.figures.mutable_since_time() =
      shift != nullptr ? shift->time() : ToTimestamp(first.time_us);
  if (shift != nullptr && shift->has_step()) {
    late.figures.set_since_step(shift->step());
  } else if (first.number) {
    late.figures.set_since_step(*first.number);
  }
  return late;
}

}  // namespace

void LateRank::Describe(v1::Straggler& straggler) const {
  v1::Straggler added = figures;
  if (straggler.cause() != v1::STRAGGLER_CAUSE_UNSPECIFIED) added.clear_cause();
  if (!figures.has_since_time()) {
    added.clear_slowdown();
    added.clear_time_us();
    added.clear_peer_time_us();
    added.clear_lost_time_per_step_us();
    added.clear_steps();
    added.clear_peers();
    added.clear_cause();
  }
  straggler.MergeFrom(added);
}

absl::StatusOr<std::vector<LateRank>> FindLateRanks(
    const LateRankQuery& query) {
  const std::vector<std::vector<Standing>> standings = StandingsOf(query);
  std::vector<std::pair<size_t, Suspicion>> suspects;
  for (size_t worker = 0; worker < standings.size(); ++worker) {
    const std::optional<Suspicion> suspicion = Suspicion::Of(standings[worker]);
    if (suspicion &&
        suspicion->lost_us() >= query.min_slowdown * suspicion->peer_us())
      suspects.emplace_back(worker, *suspicion);
  }
  std::ranges::stable_sort(suspects, std::greater(), [](const auto& suspect) {
    return suspect.second.lost_us();
  });
  std::vector<LateRank> found;
  for (const auto& [worker, suspicion] :
       suspects | std::views::take(kMostLateRanks)) {
    if (suspicion.has_turned()) {
      ASSIGN_OR_RETURN(const std::optional<LateRank> late,
                       JudgeTurn(query, worker, suspicion));
      if (late) {
        found.push_back(*late);
        continue;
      }
    }
    const std::optional<Suspicion> all_along =
        Suspicion::AllAlong(standings[worker]);
    if (!all_along) continue;
    const StepSummary& summary = query.workers[worker].summary;
    LateRank& late = found.emplace_back(
        Describe(worker, *all_along, StepUs(*all_along, summary)));
    late.is_proven = standings[worker].size() < kStepsForAverages &&
                     all_along->Chance(TimedVariance(summary)) *
                             static_cast<double>(query.workers.size()) <=
                         all_along->AllowedChance();
  }
  return found;
}

}  // namespace stepscope
