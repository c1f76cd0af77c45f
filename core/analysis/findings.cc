#include "core/analysis/findings.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "core/analysis/change_points.h"
#include "core/analysis/collective_table.h"
#include "core/analysis/drift_rules.h"
#include "core/analysis/finding.h"
#include "core/analysis/time_rules.h"
#include "core/analysis/timing_rules.h"
#include "core/analysis/wall_time.h"
#include "core/base/status_macros.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/views/conversions.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/suggestions.h"
#include "core/views/units.h"
#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

// Keeps the list short; `stragglers` and `shifts` have the rest.
constexpr int kMostOfAKind = 3;
// Bounds how many workers' allocators are read.
constexpr size_t kMostLeakSuspects = 3;
// Of a step. More unknown time than this could hold a finding.
constexpr double kMostUnknownShare = 0.1;
// By which traced steps may differ from the others before that is told.
constexpr double kAtypicalFactor = 2;

void CopyOpNames(const google::protobuf::RepeatedPtrField<v1::OpChange>& ops,
                 v1::Finding& finding) {
  OpTimes times;
  for (const v1::OpChange& op : ops) times[op.name()] = -1.0 * op.rank();
  NameOps(times, finding);
}

// A command that compares the straggler with a typical worker of its group,
// or else of the run.
std::string DiffWithPeer(const v1::Selector& asked,
                         const v1::Straggler& straggler,
                         const v1::FindStragglersResponse& reply) {
  const auto& workers = reply.workers();
  const auto own =
      std::ranges::find(workers, straggler.worker(), &v1::WorkerScore::worker);
  // A reply that was cut may lack it.
  if (own == workers.end()) return Suggest("stragglers", asked);
  const auto peer =
      std::ranges::min_element(workers, {}, [&](const v1::WorkerScore& other) {
        const bool is_faster =
            other.time_us() <
            straggler.time_us() - straggler.lost_time_per_step_us() / 2;
        return std::tuple(&other == &*own, !is_faster,
                          other.peer_group() != own->peer_group(),
                          std::abs(other.time_us() - straggler.peer_time_us()));
      });
  v1::Selector side = asked;
  side.clear_labels();
  side.clear_workers();
  side.add_workers(straggler.worker());
  if (straggler.has_since_time()) {
    side.mutable_start_time()->set_seconds(straggler.since_time().seconds() +
                                           1);
    side.mutable_start_time()->clear_nanos();
  }
  std::string base = ShellFlag("--base-worker", peer->worker());
  if (side.has_start_time())
    base += ShellFlag("--base-since", side.start_time());
  if (side.has_end_time()) base += ShellFlag("--base-until", side.end_time());
  return Suggest("diff", side, base);
}

std::string ActionFor(const v1::Selector& asked, const v1::Straggler& straggler,
                      const v1::FindStragglersResponse& reply) {
  switch (straggler.cause()) {
    case v1::STRAGGLER_CAUSE_MORE_WORK:
      return "Even out the work: give it fewer layers, or batches as large as "
             "its peers'.";
    case v1::STRAGGLER_CAUSE_HARDWARE:
      return "Check its machine for throttling, faults and other jobs, or "
             "replace it.";
    case v1::STRAGGLER_CAUSE_INPUT:
      return "Check its data shard, and its disk or network path to the data.";
    case v1::STRAGGLER_CAUSE_OPS:
      return "Spread its extra work over all workers, or take it out of the "
             "step.";
    case v1::STRAGGLER_CAUSE_IDLE:
      return "Look for what only it does between ops, such as logging, "
             "checkpoints or garbage collection.";
    default:
      return absl::StrCat("Compare it with a peer: ",
                          DiffWithPeer(asked, straggler, reply), ".");
  }
}

void AddStragglers(const v1::GetFindingsRequest& request,
                   const v1::FindStragglersResponse& reply, double step_us,
                   Findings& findings) {
  int shown = 0;
  bool has_more_work = false;
  for (const v1::Straggler& straggler : reply.stragglers()) {
    if (shown == kMostOfAKind) break;
    // Uneven work is one fault, however many workers have too much.
    if (straggler.cause() == v1::STRAGGLER_CAUSE_MORE_WORK &&
        std::exchange(has_more_work, true))
      continue;
    ++shown;
    v1::Finding& finding =
        AddFinding(v1::FINDING_KIND_STRAGGLER,
                   absl::StrCat("There is a straggler. ", straggler.message()),
                   ActionFor(request.selector(), straggler, reply), findings);
    SetStake(
        straggler.lost_time_per_step_us(),
        std::max(straggler.has_since_time() ? straggler.step_us() : step_us,
                 straggler.time_us()),
        finding);
    finding.set_run(straggler.run());
    finding.set_worker(straggler.worker());
    CopyOpNames(straggler.ops(), finding);
    if (straggler.has_layer()) *finding.mutable_layer() = straggler.layer();
  }
  if (const int more = reply.stragglers_size() - shown; more > 0) {
    const std::string& label = request.peer_label();
    absl::StrAppend(
        findings.back().mutable_message(), " ",
        Suggest("stragglers", request.selector(),
                label.empty() ? "" : ShellFlag("--peer-label", label)),
        " lists ", more, " more.");
  }
}

void AddStopped(const v1::FindStragglersResponse& reply, Findings& findings) {
  // Those with heartbeats are incidents, which say more.
  const auto& stopped = reply.stopped_workers();
  const auto found = std::ranges::find(stopped, v1::RUN_STATE_UNSPECIFIED,
                                       &v1::StoppedWorker::state);
  if (found == stopped.end()) return;
  const v1::StoppedWorker& first = *found;
  std::string message = absl::StrFormat(
      "Worker %s of run %s stopped pushing %s before the run's newest step.",
      first.worker(), first.run(), FormatMicros(first.behind_us()));
  if (const int more = reply.stopped_workers_size() - 1; more > 0) {
    absl::StrAppend(&message, " ", Counted(more, "other has", "others have"),
                    " stopped too.");
  }
  v1::Finding& finding =
      AddFinding(v1::FINDING_KIND_STOPPED_WORKER, std::move(message),
                 "Check whether it has crashed, hangs or cannot reach the "
                 "server.",
                 findings);
  finding.set_run(first.run());
  finding.set_worker(first.worker());
}

// A machine's own pace swings by a tenth or so, for some seconds at a time.
bool MayBeASwing(const v1::Shift& shift, double lost_us,
                 const StepSummary& steps) {
  constexpr double kMostSwing = 0.2;
  constexpr double kLongestSwingUs = 30e6;
  const double since_us = static_cast<double>(steps.last_time_us) -
                          1e6 * static_cast<double>(shift.time().seconds());
  return steps.timed_steps() > steps.traced_steps() &&
         lost_us < kMostSwing * shift.before_us() &&
         std::max(since_us,
                  shift.after_us() * static_cast<double>(shift.steps_after())) <
             kLongestSwingUs;
}

void PointToSteps(const v1::Selector& asked, const v1::Shift& shift,
                  v1::Finding& finding) {
  if (shift.has_layer() && !finding.has_layer())
    *finding.mutable_layer() = shift.layer();
  if (!shift.has_kept_step_after()) return;
  finding.set_kept_step(shift.kept_step_after());
  if (!shift.has_kept_step_before()) return;
  finding.set_kept_step_before(shift.kept_step_before());
  absl::StrAppend(
      finding.mutable_action(), " ",
      Suggest("step", asked,
              absl::StrCat(" --base-step ", shift.kept_step_before()),
              absl::StrCat(shift.kept_step_after())),
      " compares one step of each.");
}

int64_t ToMicros(const google::protobuf::Timestamp& time) {
  return google::protobuf::util::TimeUtil::TimestampToMicroseconds(time);
}

// If a straggler made the shift, its finding takes what the shift knows.
bool JoinStraggler(const v1::Selector& asked, const v1::Shift& shift,
                   const v1::FindStragglersResponse& stragglers,
                   Findings& findings) {
  for (const v1::Straggler& straggler : stragglers.stragglers()) {
    if (!straggler.has_since_time() ||
        ToMicros(straggler.since_time()) != ToMicros(shift.time()))
      continue;
    for (v1::Finding& finding : findings) {
      if (finding.kind() != v1::FINDING_KIND_STRAGGLER ||
          finding.worker() != straggler.worker())
        continue;
      PointToSteps(asked, shift, finding);
      return true;
    }
  }
  return false;
}

// Says so if the same collectives take longer to transfer since the shift.
void BlameNetwork(const v1::Shift& shift, std::span<const MatchedStep> matched,
                  v1::Finding& finding) {
  constexpr double kMostGrowth = 1.1;
  const auto first_after = std::ranges::lower_bound(
      matched, ToMicros(shift.time()), {}, &MatchedStep::time_us);
  const auto before = CollectiveSplit::Of({matched.begin(), first_after});
  const auto after = CollectiveSplit::Of({first_after, matched.end()});
  if (!before || !after || after->lacks_ranks ||
      after->bytes > kMostGrowth * before->bytes ||
      2 * (after->transfer_us - before->transfer_us) <
          shift.after_us() - shift.before_us())
    return;
  absl::StrAppendFormat(
      finding.mutable_message(),
      " The network is slower: once all workers have joined them, "
      "collectives take %s a step instead of %s.",
      FormatMicros(after->transfer_us), FormatMicros(before->transfer_us));
  finding.set_action(
      "Check the links between the job's hosts for faults and other traffic.");
}

// Gives whether there is one that is too young to count.
bool AddSlowdowns(const v1::Selector& asked, const StepSummary& steps,
                  const v1::FindShiftsResponse& reply,
                  const v1::FindStragglersResponse& stragglers,
                  std::span<const MatchedStep> matched, Findings& findings) {
  if (reply.shifts().empty()) return false;
  bool has_swing = false;
  const double now_us = reply.shifts().rbegin()->after_us();
  // Only what is left of a slowdown is at stake.
  std::vector<std::pair<double, const v1::Shift*>> ongoing;
  double least_since_us = now_us;
  for (const v1::Shift& shift : reply.shifts() | std::views::reverse) {
    least_since_us = std::min(least_since_us, shift.after_us());
    if (!shift.is_ongoing_slowdown() ||
        JoinStraggler(asked, shift, stragglers, findings))
      continue;
    const double lost_us = least_since_us - shift.before_us();
    if (MayBeASwing(shift, lost_us, steps)) {
      has_swing = true;
    } else {
      ongoing.emplace_back(lost_us, &shift);
    }
  }
  std::ranges::stable_sort(ongoing, std::greater(),
                           [](const auto& entry) { return entry.first; });
  for (const auto& [lost_us, shift] :
       ongoing | std::views::take(kMostOfAKind)) {
    v1::Finding& finding = AddFinding(
        v1::FINDING_KIND_SLOWDOWN,
        absl::StrCat("There is a slowdown. ", shift->message()),
        absl::StrCat("Find what changed then in the code, the data "
                     "or the machines; ",
                     Suggest("shifts", asked), " compares before with after."),
        findings);
    if (now_us != shift->after_us()) {
      absl::StrAppend(finding.mutable_message(), " A step now takes ",
                      FormatMicros(now_us), ".");
    }
    SetStake(lost_us, now_us, finding);
    CopyOpNames(shift->ops(), finding);
    finding.set_run(shift->run());
    BlameNetwork(*shift, matched, finding);
    PointToSteps(asked, *shift, finding);
  }
  return has_swing;
}

// The steps of the peer group that computes longest, or `all` if there are no
// groups to tell apart.
StepSummary BusiestPeers(const StepSummary& all,
                         std::span<const WorkerSteps> workers,
                         const v1::FindStragglersResponse& stragglers) {
  absl::flat_hash_map<std::string_view, uint32_t> group_of;
  for (const v1::WorkerScore& score : stragglers.workers())
    group_of[score.worker()] = score.peer_group();
  absl::btree_map<uint32_t, StepSummary> groups;
  for (const WorkerSteps& worker : workers) {
    if (worker.is_traced() && worker.summary.device_time_ps > 0)
      groups[group_of[worker.name]].Merge(worker.summary);
  }
  if (groups.size() < 2) return all;
  return std::ranges::max_element(
             groups, {},
             [](const auto& group) {
               return group.second
                   .busy_ps[static_cast<size_t>(OpKind::kCompute)]
                   .mean();
             })
      ->second;
}

// The few whose peak memory varies most, if at all.
std::vector<size_t> LeakSuspects(std::span<const WorkerSteps> workers) {
  std::vector<std::pair<double, size_t>> varying;
  for (size_t i = 0; i < workers.size(); ++i) {
    Stat peaks = workers[i].summary.peak_memory_bytes;
    peaks.Merge(workers[i].cut_peak_memory_bytes);
    if (!peaks.empty() && peaks.max() > peaks.min())
      varying.emplace_back(-peaks.variance(), i);
  }
  std::ranges::sort(varying);
  std::vector<size_t> suspects(std::min(varying.size(), kMostLeakSuspects));
  for (size_t i = 0; i < suspects.size(); ++i) suspects[i] = varying[i].second;
  return suspects;
}

// Changing shapes and memory growth, which show only in a single worker's
// steps.
absl::Status AddWorkerFindings(std::span<const WorkerSteps> workers,
                               AggregateOfWorkers aggregate_of,
                               Findings& findings) {
  const auto found = std::ranges::max_element(
      workers, {},
      [](const WorkerSteps& own) { return own.summary.traced_steps(); });
  if (found == workers.end() || found->summary.traced_steps() == 0)
    return absl::OkStatus();
  const size_t most_traced = found - workers.begin();
  ASSIGN_OR_RETURN(const Aggregate aggregate, aggregate_of({&most_traced, 1}));
  AddChangingShapesFinding(aggregate, findings);
  if (AddMemoryGrowthFinding(found->name, aggregate, findings))
    return absl::OkStatus();
  for (const size_t suspect : LeakSuspects(workers)) {
    if (suspect == most_traced) continue;
    ASSIGN_OR_RETURN(const Aggregate own, aggregate_of({&suspect, 1}));
    if (AddMemoryGrowthFinding(workers[suspect].name, own, findings)) break;
  }
  return absl::OkStatus();
}

// It has no history in which it could have slowed down.
bool IsShort(const Evidence& evidence) {
  return std::max(evidence.traced_samples, evidence.timed_samples) <
         2 * kLeastLevelSteps;
}

void AddNotes(const Evidence& evidence,
              const v1::FindStragglersResponse& stragglers,
              const v1::FindShiftsResponse& shifts,
              v1::GetFindingsResponse& reply) {
  Notes& notes = *reply.mutable_notes();
  AddAggregateNotes(evidence.aggregate, notes);
  if (evidence.is_warmup)
    AddFirstTracesNote(evidence.summary().traced_steps(), notes);
  const auto add = [&](const Notes& others) {
    for (const v1::Note& note : others) {
      if (note.code() != v1::NOTE_CODE_NO_STEPS &&
          note.code() != v1::NOTE_CODE_REPLY_CUT &&
          note.code() != v1::NOTE_CODE_OTHER_RANGE &&
          std::ranges::count(notes, note.message(), &v1::Note::message) == 0)
        *notes.Add() = note;
    }
  };
  // A lone worker cannot straggle, and needs no telling.
  if (stragglers.workers_size() > 1) add(stragglers.notes());
  // What could not be said of a shift matters only if that is a finding.
  const bool has_slowdown =
      std::ranges::any_of(reply.findings(), [](const v1::Finding& finding) {
        return finding.kind() == v1::FINDING_KIND_SLOWDOWN;
      });
  if (shifts.shifts().empty() ? !reply.healthy() || !IsShort(evidence)
                              : has_slowdown)
    add(shifts.notes());
}

void AddFitNote(const TraceFit& fit, uint64_t traced_steps, Notes& notes) {
  if (fit.traced_us <= kAtypicalFactor * fit.timed_us &&
      fit.timed_us <= kAtypicalFactor * fit.traced_us)
    return;
  AddNote(v1::NOTE_CODE_TRACES_ATYPICAL, traced_steps,
          absl::StrFormat("The work of a step takes %s when it is traced, and "
                          "%s otherwise. The timings count.",
                          FormatMicros(fit.traced_us),
                          FormatMicros(std::max(0.0, fit.timed_us))),
          notes);
}

// Named phases are meant to be there, and may still be where the time goes.
void WeighPhases(const WallTime& wall, v1::GetFindingsResponse& reply) {
  constexpr double kLeastShare = 0.1;
  const double running_us =
      wall.total_us() - wall.start_up_us - wall.downtime_us;
  if (const auto idle = wall.phases_us.find("(idle)");
      idle != wall.phases_us.end() &&
      idle->second >= kLeastShare * running_us) {
    reply.set_healthy(false);
    reply.set_message(absl::StrFormat(
        "Cannot tell: no check found a problem in the steps, but none runs for "
        "%s of the time. That is normal for a server. To see what a "
        "training job does then, run all its steps on one thread or task.",
        FormatFraction(idle->second / running_us)));
    return;
  }
  for (const auto& [name, time_us] : wall.phases_us) {
    if (!IsNamedPhase(name) || time_us < kLeastShare * wall.total_us())
      continue;
    absl::StrAppendFormat(reply.mutable_message(),
                          " The phase \"%s\" takes %s of the wall time.", name,
                          FormatFraction(time_us / wall.total_us()));
  }
}

std::string NeedAttention(size_t findings) {
  return absl::StrCat(Counted(findings, "finding needs", "findings need"),
                      " attention.");
}

bool HasRange(const v1::Selector& asked) {
  return asked.has_start_time() || asked.has_end_time();
}

bool PicksWorkers(const v1::Selector& asked) {
  return !asked.workers().empty() || !asked.labels().empty();
}

// A verdict on some of a run's steps is none on the run.
std::string IsHealthy(const v1::Selector& asked) {
  if (!PicksWorkers(asked))
    return HasRange(asked) ? "This range is healthy" : "The run is healthy";
  const bool is_one = asked.workers_size() == 1;
  return absl::StrCat(HasRange(asked) ? "In this range, the " : "The ",
                      is_one ? absl::StrCat("worker ", asked.workers(0), " is")
                             : "selected workers are",
                      " healthy");
}

// `doubt` is from AddTimeFindings.
void SetVerdict(const v1::Selector& asked, const Evidence& evidence,
                const TraceFit& fit, std::string_view doubt,
                const v1::FindStragglersResponse& stragglers,
                v1::GetFindingsResponse& reply) {
  const bool has_traces = reply.steps() > 0 && !evidence.is_warmup;
  const double unknown = UnknownTimeShare(evidence.summary());
  if (!reply.findings().empty()) {
    reply.set_message(NeedAttention(reply.findings_size()));
  } else if (unknown >= kMostUnknownShare) {
    const bool has_note =
        LacksDeviceEvents(evidence.aggregate) ||
        evidence.aggregate.stats.anomalies()[Anomaly::kQueuedUnseen] > 0;
    reply.set_message(absl::StrFormat(
        "Cannot tell yet: the traces do not show what the accelerator did for "
        "%s of the time. %s",
        FormatFraction(unknown),
        has_note ? "The notes say what they lack."
                 : "That is before its first event or after its last: trace "
                   "several whole steps, with a marker on each."));
  } else if (LostManyKernels(evidence.aggregate)) {
    reply.set_message(
        "Cannot tell yet: the profiler lost too many kernels. Trace again, "
        "with fewer steps in each trace.");
  } else if (!doubt.empty()) {
    reply.set_message(absl::StrCat(
        "Cannot tell yet: the traces hint that ", doubt,
        ", and are too few to show it. Let the job run on, or trace more steps "
        "with `trace_every`."));
  } else if (fit.timed_us > kAtypicalFactor * fit.traced_us) {
    reply.set_message(
        "Cannot tell yet: the traced steps are much shorter than the others, "
        "so they miss most of the work. Let the job run on, or trace more "
        "steps with `trace_every`.");
  } else if (stragglers.workers_size() > 1 && !stragglers.healthy()) {
    reply.set_message(
        absl::StrCat(stragglers.message(), " No other check found a problem."));
  } else if (has_traces) {
    reply.set_healthy(true);
    reply.set_message(
        IsShort(evidence)
            ? absl::StrCat(IsHealthy(asked),
                           " in these few steps: no check found a problem. A "
                           "slowdown over time takes ",
                           2 * kLeastLevelSteps, " steps to show.")
            : IsHealthy(asked) + ": no check found a problem.");
  } else if (evidence.timed_samples >= 2 * kLeastLevelSteps) {
    // Fewer could not have shown a slowdown.
    reply.set_healthy(true);
    reply.set_message(
        IsHealthy(asked) +
        " as far as step times show; the other checks need more traced steps.");
  } else {
    reply.set_message(
        "Cannot tell yet: there are too few steps after warm-up to judge. "
        "Trace at least three, with a marker on each.");
  }
}

}  // namespace

absl::StatusOr<v1::GetFindingsResponse> Diagnose(
    const v1::GetFindingsRequest& asked, const Evidence& evidence,
    std::span<const WorkerSteps> workers, AggregateOfWorkers aggregate_of,
    const TimedRun& timed, const v1::FindStragglersResponse& stragglers,
    const v1::FindShiftsResponse& shifts,
    std::span<const MatchedStep> matched) {
  const StepSummary& summary = evidence.summary();
  Findings findings;
  ASSIGN_OR_RETURN(const double slow_excess_us,
                   AddTimingFindings(asked.selector(), summary, workers, timed,
                                     stragglers, shifts, findings));
  TraceFit fit;
  std::string_view doubt;
  if (summary.device_time_ps > 0) {
    fit = TraceFit::Of(evidence, slow_excess_us);
    doubt = AddTimeFindings(asked.selector(), evidence, fit,
                            BusiestPeers(summary, workers, stragglers),
                            stragglers, CollectiveSplit::Of(matched), findings);
  }
  AddStragglers(asked, stragglers, fit.step_us, findings);
  const bool has_swing = AddSlowdowns(asked.selector(), summary, shifts,
                                      stragglers, matched, findings);
  AddStopped(stragglers, findings);
  RETURN_IF_ERROR(AddWorkerFindings(workers, aggregate_of, findings));
  std::ranges::stable_sort(findings, std::greater(),
                           &v1::Finding::time_at_stake_per_step_us);

  v1::GetFindingsResponse reply;
  for (v1::Finding& finding : findings) {
    finding.set_rank(reply.findings_size() + 1);
    *reply.add_findings() = std::move(finding);
  }
  reply.set_steps(summary.traced_steps());
  reply.set_timed_steps(summary.timed_steps());
  SetVerdict(asked.selector(), evidence, fit, doubt, stragglers, reply);
  if (reply.healthy()) WeighPhases(timed.wall_time, reply);
  if (reply.healthy() && has_swing) {
    absl::StrAppend(reply.mutable_message(),
                    " Steps got a little slower in its last seconds, which may "
                    "be the machine's own swing.");
  }
  if (reply.healthy() &&
      (HasRange(asked.selector()) || PicksWorkers(asked.selector())))
    absl::StrAppend(reply.mutable_message(),
                    " The rest of the run was not examined.");
  AddNotes(evidence, stragglers, shifts, reply);
  AddFitNote(fit, summary.traced_steps(), *reply.mutable_notes());
  return reply;
}

void AddIncidents(const v1::Selector& asked,
                  const v1::GetRunStatusResponse& status, Period period,
                  v1::GetFindingsResponse& reply) {
  Findings current;
  Findings earlier;
  for (const v1::Incident& incident : status.incidents()) {
    const bool is_current = incident.attempt() == status.attempts();
    // What stops the newest attempt goes on, however long ago it began.
    if (ToMicros(incident.time()) >= period.end_us ||
        (!is_current && ToMicros(incident.time()) < period.start_us) ||
        (is_current ? current : earlier).size() == kMostOfAKind)
      continue;
    const std::string attempt = absl::StrCat(incident.attempt());
    v1::Finding& finding = AddFinding(
        incident.kind(),
        absl::StrCat(is_current ? ""
                                : absl::StrCat("In attempt ", attempt, " of ",
                                               status.attempts(), ": "),
                     incident.message()),
        absl::StrCat(incident.action(), " ",
                     Suggest("status", WithoutRange(asked),
                             is_current ? "" : " --attempt " + attempt),
                     " has each worker's state and stack."),
        is_current ? current : earlier);
    finding.set_run(status.run());
    if (!incident.workers().empty()) finding.set_worker(incident.workers(0));
  }
  if (!current.empty() || !earlier.empty()) {
    current.insert(current.end(), reply.findings().begin(),
                   reply.findings().end());
    current.insert(current.end(), earlier.begin(), earlier.end());
    reply.clear_findings();
    for (v1::Finding& finding : current) {
      finding.set_rank(reply.findings_size() + 1);
      *reply.add_findings() = std::move(finding);
    }
    reply.set_healthy(false);
    reply.set_message(NeedAttention(reply.findings_size()));
  }
  if (period.end_us != Period().end_us) return;
  const bool is_overdue =
      status.state() == v1::RUN_STATE_RUNNING && !status.stacks().empty();
  if (is_overdue && status.incidents().empty()) {
    absl::StrAppend(reply.mutable_message(), " ", status.message());
  } else if (status.state() == v1::RUN_STATE_HUNG ||
             status.state() > v1::RUN_STATE_FINISHED) {
    // Its first sentence is the state, and the finding has the rest.
    reply.mutable_message()->insert(
        0, status.message().substr(0, status.message().find('.') + 1) + " ");
  }
}

}  // namespace stepscope
