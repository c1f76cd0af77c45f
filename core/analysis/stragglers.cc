#include "core/analysis/stragglers.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/evidence.h"
#include "core/analysis/late_start.h"
#include "core/analysis/peer_scores.h"
#include "core/analysis/peers.h"
#include "core/analysis/straggler_cause.h"
#include "core/base/status_macros.h"
#include "core/model/peer_group.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/paging.h"

namespace stepscope {
namespace {

constexpr double kDefaultMinSlowdown = 0.05;
// Healthy workers are taken to differ by this part of `min_slowdown`.
constexpr double kLastingPart = 0.2;
// That anyone in a healthy run is accused, however many workers it has.
constexpr double kChanceOfFalseAlarm = 0.003;
// With fewer steps, even a worker that is barely too slow cannot be cleared.
constexpr uint64_t kStepsToClear = 10;
// Losses that differ by less than this part may well have one cause.
constexpr double kAlikePart = 0.2;
// These bound how many workers' ops are read.
constexpr size_t kMostExplained = 8;
constexpr size_t kTypicalPeers = 4;

// A few from the middle of those not accused. `scores` are fastest first.
std::vector<size_t> TypicalPeers(std::span<const PeerScore> scores,
                                 size_t fastest_accused) {
  const size_t faster =
      std::ranges::find(scores, fastest_accused, &PeerScore::worker) -
      scores.begin();
  const size_t count = std::min(faster, kTypicalPeers);
  std::vector<size_t> peers;
  for (const PeerScore& peer : scores.subspan((faster - count) / 2, count))
    peers.push_back(peer.worker);
  return peers;
}

template <typename Row>
void MoveRows(std::vector<Row>& rows, std::string_view one,
              std::string_view many, ReplyBudget& budget,
              google::protobuf::RepeatedPtrField<Row>& out, Notes& notes) {
  const size_t added = budget.Append(
      rows.size(), out, [&](size_t i, Row& row) { row = std::move(rows[i]); });
  AddReplyCutNote(rows.size() - added, one, many, notes);
}

void SetFigures(const PeerScore& score, v1::WorkerScore& row) {
  if (score.peer_time_us) row.set_slowdown(score.slowdown());
  if (score.score) row.set_score(*score.score);
}

}  // namespace

// Compares each worker with its role, and then with all who run the same ops,
// so that a role cannot hide a fault that its workers share.
class StragglerSearch::RunSearch {
 public:
  RunSearch(StragglerSearch& search, std::string_view run,
            std::span<const WorkerSteps> workers,
            AggregateOfWorkers aggregate_of,
            std::span<const LateRank> late_ranks)
      : search_(search),
        remarks_(search.remarks_),
        run_(run),
        workers_(workers),
        aggregate_of_(aggregate_of),
        states_(workers.size()) {
    for (const LateRank& late : late_ranks) states_[late.worker].late = &late;
  }

  absl::Status Run() {
    Peers peers;
    if (search_.peer_label_.empty()) {
      ASSIGN_OR_RETURN(peers, InferPeers(workers_, aggregate_of_));
    } else {
      peers.groups = PeersByLabel(workers_, search_.peer_label_);
    }
    remarks_.with_extra_work += peers.with_extra_work;
    for (const PeerGroup& members : peers.roles) AddRole(members);
    for (const PeerGroup& group : peers.groups) Compare(group);
    // Those who may only be waiting come after whom they would wait for.
    std::ranges::stable_sort(suspects_, {}, [](const Suspect& suspect) {
      return std::pair(suspect.cause == v1::STRAGGLER_CAUSE_IDLE,
                       -suspect.score.lost_us());
    });
    for (const Suspect& suspect : suspects_) RETURN_IF_ERROR(Judge(suspect));
    for (size_t i = 0; i < workers_.size(); ++i) AccuseIfTurnedSlow(i);
    for (size_t i = 0; i < workers_.size(); ++i) List(i);
    for (const PeerGroup& group : peers.groups) {
      if (!remarks_.late_start.empty()) break;
      remarks_.late_start =
          DescribeLateStart(Asked(), workers_, group, search_.min_slowdown_);
    }
    return absl::OkStatus();
  }

 private:
  // Why all of a role's workers are slower than those of other roles.
  enum class RoleCause : uint8_t { kUnknown, kMoreWork, kFault };

  struct Role {
    size_t size = 0;
    double least_time_us = 0;
    std::optional<RoleCause> cause;
  };

  struct WorkerState {
    Role* role = nullptr;
    const LateRank* late = nullptr;
    // Against its role if that has others, and else against its group.
    std::optional<PeerScore> score;
    uint32_t group = 0;
    bool is_suspect = false;
    bool is_accused = false;
  };

  // What is kept of a group that has suspects.
  struct Comparison {
    size_t peers = 0;
    bool spans_roles = false;
    std::vector<size_t> typical;
    std::vector<double> suspects_us;  // The slowest first.
  };

  // A worker that is slower than chance explains.
  struct Suspect {
    PeerScore score;
    const Comparison* comparison = nullptr;
    v1::StragglerCause cause = v1::STRAGGLER_CAUSE_UNSPECIFIED;
  };

  struct Explanation {
    v1::Straggler straggler;
    WorkEvidence work;
    bool is_in_pipeline = false;
  };

  void AddRole(const PeerGroup& members) {
    Role& role = roles_.emplace_back();
    role.size = members.size();
    role.least_time_us = HUGE_VAL;
    for (const size_t member : members) {
      states_[member].role = &role;
      role.least_time_us = std::min(role.least_time_us,
                                    PsToUs(workers_[member].time_ps().mean()));
    }
    if (members.size() > 1) Compare(members);
  }

  bool LosesEnough(const PeerScore& score, double lost_us) const {
    const double least = search_.min_slowdown_;
    const StepSummary& summary = workers_[score.worker].summary;
    // A worker that mostly waits can be much slower and yet cost nothing.
    return score.peer_time_us && lost_us >= least * *score.peer_time_us &&
           lost_us >= kLastingPart * least *
                          PsToUs(summary.step_time_ps().stat().mean());
  }

  // Were all of its unknown time waiting.
  double LeastLostUs(const PeerScore& score) const {
    return score.lost_us() - PsToUs(workers_[score.worker].unknown_ps());
  }

  void Compare(const PeerGroup& group) {
    const std::vector<PeerScore> scores = ScorePeers(
        workers_, group,
        kLastingPart * std::min(search_.min_slowdown_, kDefaultMinSlowdown));
    uint32_t number = 0;
    std::vector<PeerScore> slow;
    for (const PeerScore& score : scores | std::views::reverse) {
      WorkerState& state = states_[score.worker];
      if (!state.score) {
        if (number == 0) number = ++search_.groups_;
        state.score = score;
        state.group = number;
      }
      const bool is_late_all_along = state.late != nullptr &&
                                     state.late->is_proven &&
                                     !state.late->figures.has_since_time();
      const bool is_proven =
          is_late_all_along ||
          (score.score && score.chance * static_cast<double>(workers_.size()) <=
                              kChanceOfFalseAlarm);
      if (is_proven && LosesEnough(score, LeastLostUs(score)))
        slow.push_back(score);
    }
    if (slow.empty()) return;

    Comparison& comparison = comparisons_.emplace_back();
    comparison.peers = scores.size() - 1;
    comparison.spans_roles = std::ranges::any_of(group, [&](size_t worker) {
      return states_[worker].role != states_[group[0]].role;
    });
    comparison.typical = TypicalPeers(scores, slow.back().worker);
    StepSummary typical_steps;
    for (const size_t peer : comparison.typical)
      typical_steps.Merge(workers_[peer].summary);
    for (const PeerScore& score : slow) {
      comparison.suspects_us.push_back(score.time_us);
      if (std::exchange(states_[score.worker].is_suspect, true)) continue;
      const WorkerSteps& worker = workers_[score.worker];
      suspects_.push_back({score, &comparison,
                           worker.is_traced()
                               ? CauseByBreakdown(typical_steps, worker.summary)
                               : v1::STRAGGLER_CAUSE_UNSPECIFIED});
    }
  }

  // Reads its ops only if `explained` allows, and then counts that.
  absl::StatusOr<Explanation> Explain(const Suspect& suspect,
                                      size_t& explained) {
    const PeerScore& score = suspect.score;
    const WorkerSteps& worker = workers_[score.worker];
    Explanation explanation;
    v1::Straggler& out = explanation.straggler;
    out.set_run(run_);
    out.set_worker(worker.name);
    out.set_slowdown(score.slowdown());
    out.set_time_us(score.time_us);
    out.set_peer_time_us(score.peer_time_us.value_or(0));
    out.set_lost_time_per_step_us(score.lost_us());
    out.set_score(score.score.value_or(0));
    out.set_steps(worker.time_ps().count());
    out.set_peers(suspect.comparison->peers);
    out.set_cause(suspect.cause);
    if (!worker.is_traced() || explained++ >= kMostExplained)
      return explanation;

    if (std::exchange(read_for_, suspect.comparison) != suspect.comparison) {
      const std::vector<size_t>& typical = suspect.comparison->typical;
      ASSIGN_OR_RETURN(Aggregate merged, aggregate_of_(typical));
      typical_ops_ = Evidence::OfWorkers(std::move(merged), typical.size());
    }
    ASSIGN_OR_RETURN(Aggregate aggregate, aggregate_of_({&score.worker, 1}));
    explanation.is_in_pipeline = SendsOrReceives(aggregate);
    const Evidence own = Evidence::OfWorkers(std::move(aggregate), 1);
    if (typical_ops_.traced_samples > 0 && own.traced_samples > 0)
      explanation.work = ExplainByOps(typical_ops_, own, out);
    return explanation;
  }

  // Unset unless the suspect is slow only as its whole role is.
  absl::StatusOr<std::optional<RoleCause>> CauseOfRole(const Suspect& suspect) {
    const PeerScore& score = suspect.score;
    Role* role = states_[score.worker].role;
    if (!role || !suspect.comparison->spans_roles ||
        role->least_time_us < score.time_us - score.lost_us() / 2 ||
        (role->size == 1 && !HasPeerGroup(score.worker)))
      return std::nullopt;
    if (role->cause) return role->cause;
    ASSIGN_OR_RETURN(const Explanation explanation,
                     Explain(suspect, search_.explained_roles_));
    const WorkEvidence& work = explanation.work;
    if (work.has_more_work && !work.is_slower_at_same_work) {
      role->cause = RoleCause::kMoreWork;
    } else if (work.is_slower_at_same_work || role->size == 1 ||
               suspect.cause == v1::STRAGGLER_CAUSE_INPUT) {
      role->cause = RoleCause::kFault;
    } else {
      role->cause = RoleCause::kUnknown;
    }
    return role->cause;
  }

  absl::Status Judge(const Suspect& suspect) {
    const PeerScore& score = suspect.score;
    const Comparison& comparison = *suspect.comparison;
    const WorkerSteps& worker = workers_[score.worker];
    WorkerState& state = states_[score.worker];
    // A pipeline's stages wait for each other, and not always in an op.
    if (suspect.cause == v1::STRAGGLER_CAUSE_IDLE &&
        score.lost_us() <= (1 + kAlikePart) * pipeline_delay_us_) {
      remarks_.waiting.Add(worker.name, score.slowdown());
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::optional<RoleCause> role_cause,
                     CauseOfRole(suspect));
    if (role_cause == RoleCause::kMoreWork) {
      remarks_.of_busier_role.Add(worker.name, score.slowdown());
      return absl::OkStatus();
    }
    if (role_cause == RoleCause::kUnknown) {
      AskForLabel(score, remarks_.of_slower_role);
      return absl::OkStatus();
    }
    const bool knows_role =
        !search_.peer_label_.empty() ||
        (HasPeerGroup(score.worker) && !comparison.spans_roles);
    // Timings do not show roles, and so many slow workers are likely one.
    if (!knows_role && !worker.is_traced() &&
        2 * comparison.suspects_us.size() > comparison.peers) {
      ++remarks_.maybe_other_role;
      return absl::OkStatus();
    }

    ASSIGN_OR_RETURN(Explanation explanation,
                     Explain(suspect, search_.explained_workers_));
    auto& [straggler, work, is_in_pipeline] = explanation;
    const bool may_be_role =
        !knows_role && (comparison.spans_roles || HasLikeSuspect(suspect) ||
                        (is_in_pipeline && !state.role));
    if (may_be_role && straggler.cause() == v1::STRAGGLER_CAUSE_HARDWARE &&
        !work.is_slower_at_same_work) {
      straggler.clear_cause();
      work.is_in_doubt = true;
    }
    if (may_be_role && !HasPeerGroup(score.worker) &&
        (work.is_in_doubt || work.has_more_work))
      AskForLabel(score, remarks_.accused_without_role);
    if (is_in_pipeline && straggler.cause() != v1::STRAGGLER_CAUSE_IDLE)
      pipeline_delay_us_ = std::max(pipeline_delay_us_, score.lost_us());
    state.score = score;
    Accuse(score.worker, work, std::move(straggler));
    return absl::OkStatus();
  }

  void Accuse(size_t worker, const WorkEvidence& work,
              v1::Straggler straggler) {
    WorkerState& state = states_[worker];
    if (state.late != nullptr) state.late->Describe(straggler);
    WriteMessage(workers_[worker].is_traced(), work, straggler);
    search_.stragglers_.push_back(std::move(straggler));
    state.is_accused = true;
    has_late_straggler_ |= state.late != nullptr;
  }

  // Its averages hide that for long. Its ops are kept only as averages too, so
  // they are not asked for the cause.
  void AccuseIfTurnedSlow(size_t worker) {
    const WorkerState& state = states_[worker];
    if (state.is_suspect || state.late == nullptr ||
        !state.late->figures.has_since_time())
      return;
    v1::Straggler straggler;
    straggler.set_run(run_);
    straggler.set_worker(workers_[worker].name);
    Accuse(worker, {}, std::move(straggler));
  }

  bool HasPeerGroup(size_t worker) const {
    return workers_[worker].Label(kPeerGroupLabel).has_value();
  }

  // Whether another is about as slow, as the replicas of one stage would be.
  static bool HasLikeSuspect(const Suspect& suspect) {
    const std::vector<double>& times_us = suspect.comparison->suspects_us;
    const double margin_us = kAlikePart * suspect.score.lost_us();
    const auto first = std::ranges::lower_bound(
        times_us, suspect.score.time_us + margin_us, std::greater());
    const auto end = std::ranges::upper_bound(
        times_us, suspect.score.time_us - margin_us, std::greater());
    return end - first > 1;
  }

  v1::Selector Asked() const {
    v1::Selector asked = search_.asked_;
    asked.set_run(run_);
    return asked;
  }

  void AskForLabel(const PeerScore& score, SomeWorkers& some) {
    some.Add(workers_[score.worker].name, score.slowdown());
    if (!remarks_.label_advice.empty()) return;
    remarks_.label_advice = LabelAdvice(
        Asked(), LabelThatParts(workers_, score.worker,
                                score.time_us - score.lost_us() / 2));
  }

  // Adds the worker's row, and counts why it could not be judged.
  void List(size_t index) {
    const WorkerSteps& worker = workers_[index];
    const WorkerState& state = states_[index];
    if (worker.time_ps().empty()) {
      ++remarks_.too_few_steps;
      return;
    }
    v1::WorkerScore& row = search_.scores_.emplace_back();
    row.set_run(run_);
    row.set_worker(worker.name);
    row.set_peer_group(state.score ? state.group : ++search_.groups_);
    row.set_steps(worker.time_ps().count());
    row.set_time_us(PsToUs(worker.time_ps().mean()));
    row.set_is_straggler(state.is_accused);
    ++remarks_.listed;
    if (state.is_accused && state.late != nullptr &&
        state.late->figures.has_since_time()) {
      const v1::Straggler& since = state.late->figures;
      row.set_steps(since.steps());
      row.set_time_us(since.time_us());
      row.set_slowdown(since.slowdown());
      ++remarks_.scored;
      return;
    }
    if (!state.score) {
      remarks_.with_unknown_time.Add(worker.name, 0);
      return;
    }
    const PeerScore& score = *state.score;
    SetFigures(score, row);
    if (!score.score) {
      // Its collectives have shown who waits for whom.
      if (has_late_straggler_ && score.peer_time_us) return;
      ++(score.peer_time_us ? remarks_.too_few_steps : remarks_.alone);
      if (state.late != nullptr && LosesEnough(score, LeastLostUs(score)))
        remarks_.within_noise.Add(worker.name, score.slowdown());
      return;
    }
    ++remarks_.scored;
    remarks_.untraced += worker.is_traced() ? 0 : 1;
    if (state.is_suspect || !LosesEnough(score, score.lost_us())) return;
    if (!LosesEnough(score, LeastLostUs(score))) {
      remarks_.with_unknown_time.Add(worker.name, 0);
    } else if (row.steps() < kStepsToClear ||
               LosesEnough(score, score.lost_us() / 2)) {
      remarks_.within_noise.Add(worker.name, score.slowdown());
    }
  }

  StragglerSearch& search_;
  SearchRemarks& remarks_;
  std::string_view run_;
  std::span<const WorkerSteps> workers_;
  AggregateOfWorkers aggregate_of_;

  std::vector<WorkerState> states_;
  std::deque<Role> roles_;
  std::deque<Comparison> comparisons_;
  std::vector<Suspect> suspects_;
  // The most that an accused worker of a pipeline holds up the rest.
  double pipeline_delay_us_ = 0;
  bool has_late_straggler_ = false;
  // The ops of one comparison's typical peers.
  const Comparison* read_for_ = nullptr;
  Evidence typical_ops_;
};

absl::StatusOr<StragglerSearch> StragglerSearch::For(
    const v1::FindStragglersRequest& request) {
  if (!std::isfinite(request.min_slowdown()) || request.min_slowdown() < 0) {
    return absl::InvalidArgumentError(
        "min_slowdown must be a fraction of 0 or more, such as 0.05");
  }
  StragglerSearch search;
  search.asked_ = request.selector();
  search.asked_.clear_skip_warmup();
  search.peer_label_ = search.remarks_.peer_label = request.peer_label();
  search.min_slowdown_ =
      request.has_min_slowdown() ? request.min_slowdown() : kDefaultMinSlowdown;
  return search;
}

absl::Status StragglerSearch::AddRun(std::string_view run,
                                     std::span<const WorkerSteps> workers,
                                     AggregateOfWorkers aggregate_of,
                                     std::span<const LateRank> late_ranks) {
  return RunSearch(*this, run, workers, aggregate_of, late_ranks).Run();
}

void StragglerSearch::AddStopped(std::span<const v1::StoppedWorker> stopped) {
  stopped_.insert(stopped_.end(), stopped.begin(), stopped.end());
}

v1::FindStragglersResponse StragglerSearch::Finish() {
  v1::FindStragglersResponse reply;
  SetVerdict(asked_, remarks_, stragglers_.size(), stopped_, reply);
  std::ranges::stable_sort(stragglers_, std::greater(),
                           &v1::Straggler::slowdown);
  std::ranges::stable_sort(stopped_, std::greater(),
                           &v1::StoppedWorker::behind_us);
  std::ranges::stable_sort(
      scores_, std::greater(), [](const v1::WorkerScore& score) {
        return std::pair(score.has_slowdown(), score.slowdown());
      });
  for (const v1::Straggler& straggler : stragglers_) {
    reply.set_lost_time_per_step_us(std::max(
        reply.lost_time_per_step_us(), straggler.lost_time_per_step_us()));
  }
  ReplyBudget budget;
  Notes& notes = *reply.mutable_notes();
  MoveRows(stragglers_, "straggler", "stragglers", budget,
           *reply.mutable_stragglers(), notes);
  MoveRows(stopped_, "stopped worker", "stopped workers", budget,
           *reply.mutable_stopped_workers(), notes);
  MoveRows(scores_, "worker's score", "workers' scores", budget,
           *reply.mutable_workers(), notes);
  return reply;
}

}  // namespace stepscope
