#include "core/analysis/findings.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/collective_table.h"
#include "core/analysis/drift_rules.h"
#include "core/analysis/finding.h"
#include "core/analysis/health.h"
#include "core/analysis/slowdown_rules.h"
#include "core/analysis/straggler_rules.h"
#include "core/analysis/time_rules.h"
#include "core/analysis/timing_rules.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "core/views/suggestions.h"
#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

// Bounds how many workers' allocators are read.
constexpr size_t kMostLeakSuspects = 3;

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
  Checks checks{evidence, timed.wall_time, stragglers, shifts};
  if (summary.device_time_ps > 0) {
    checks.fit = TraceFit::Of(evidence, slow_excess_us);
    checks.doubt =
        AddTimeFindings(asked.selector(), evidence, checks.fit,
                        BusiestPeers(summary, workers, stragglers), stragglers,
                        CollectiveSplit::Of(matched), findings);
  }
  AddStragglerFindings(asked, stragglers, checks.fit.step_us, findings);
  checks.has_swing = AddSlowdownFindings(asked.selector(), summary, shifts,
                                         stragglers, matched, findings);
  AddStoppedFinding(stragglers, findings);
  RETURN_IF_ERROR(AddWorkerFindings(workers, aggregate_of, findings));
  std::ranges::stable_sort(findings, std::greater(),
                           &v1::Finding::time_at_stake_per_step_us);

  v1::GetFindingsResponse reply;
  SetFindings(std::move(findings), reply);
  reply.set_steps(summary.traced_steps());
  reply.set_timed_steps(summary.timed_steps());
  SetHealth(asked.selector(), checks, reply);
  return reply;
}

void AddIncidents(const v1::Selector& asked,
                  const v1::GetRunStatusResponse& status, Period period,
                  v1::GetFindingsResponse& reply) {
  Findings current;
  Findings earlier;
  const bool is_false_start = status.attempts() > 0 && status.workers().empty();
  for (const v1::Incident& incident : status.incidents()) {
    const bool is_current = incident.attempt() == status.attempts();
    const int64_t time_us =
        google::protobuf::util::TimeUtil::TimestampToMicroseconds(
            incident.time());
    // What stops the newest attempt goes on, however long ago it began.
    if (time_us >= period.end_us ||
        (!is_current && time_us < period.start_us) ||
        (is_current ? current : earlier).size() == kMostOfAKind)
      continue;
    const std::string attempt = absl::StrCat(incident.attempt());
    v1::Finding& finding = AddFinding(
        incident.kind(),
        absl::StrCat(is_current ? ""
                                : absl::StrCat("In attempt ", attempt, " of ",
                                               status.attempts(), ": "),
                     incident.message()),
        is_current && is_false_start
            ? incident.action()
            : absl::StrCat(incident.action(), " ",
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
    SetFindings(std::move(current), reply);
  }
  if (period.end_us != Period().end_us) return;
  const bool is_overdue =
      status.state() == v1::RUN_STATE_RUNNING && !status.stacks().empty();
  if (is_overdue && status.incidents().empty()) {
    absl::StrAppend(reply.mutable_message(), " ", status.message());
  } else if (is_false_start || status.state() == v1::RUN_STATE_HUNG ||
             status.state() > v1::RUN_STATE_FINISHED) {
    // Its first sentence is the state, and the finding has the rest.
    reply.mutable_message()->insert(
        0, status.message().substr(0, status.message().find('.') + 1) + " ");
  }
}

}  // namespace stepscope
