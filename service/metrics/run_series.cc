#include "service/metrics/run_series.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/analysis/launch_state.h"
#include "core/analysis/stragglers.h"
#include "core/analysis/throughput.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "core/views/conversions.h"
#include "core/views/op_table.h"
#include "re2/re2.h"
#include "service/query/aggregate_reader.h"
#include "service/query/collective_reader.h"
#include "service/query/run_pulses.h"
#include "service/query/selection.h"
#include "service/query/straggler_query.h"
#include "service/query/summary_reader.h"
#include "service/store/sql.h"

namespace stepscope {
namespace {

constexpr RunFamily kLastPush = {"stepscope_run_last_push_timestamp_seconds",
                                 "When the run last pushed."};
constexpr RunFamily kWorkers = {"stepscope_run_workers",
                                "Workers that the run has ever had."};
constexpr RunFamily kSteps = {"stepscope_run_steps_total",
                              "Steps, summed over workers."};
constexpr RunFamily kState = {
    "stepscope_run_state", "1, for the state that the run's heartbeats give."};
constexpr RunFamily kWorkerStates = {
    "stepscope_run_worker_states",
    "The newest attempt's workers in each state."};
constexpr RunFamily kIncident = {
    "stepscope_run_incident",
    "1 if the newest attempt has had a hang, a failure or a lost worker."};
constexpr RunFamily kStepTime = {"stepscope_run_step_time_seconds",
                                 "The time of recent steps."};
constexpr RunFamily kThroughput = {"stepscope_run_examples_per_second",
                                   "Recent throughput, summed over workers."};
constexpr RunFamily kBreakdown = {"stepscope_run_breakdown_seconds",
                                  "Where an average recent traced step went."};
constexpr RunFamily kPeakMemory = {
    "stepscope_run_peak_memory_bytes",
    "The most that one allocator held in a recent step."};
constexpr RunFamily kStragglerScore = {
    "stepscope_run_straggler_score",
    "The most standard errors by which a worker is slower than its peers."};
constexpr RunFamily kStragglers = {
    "stepscope_run_stragglers",
    "Workers that are credibly slower than their peers."};
constexpr RunFamily kSlowdown = {
    "stepscope_run_straggler_slowdown_ratio",
    "How much slower the worst stragglers are: 0.1 is 10%."};
constexpr RunFamily kStopped = {
    "stepscope_run_stopped_workers",
    "Workers that died or hung, or stopped pushing while others went on."};
constexpr RunFamily kOpTypeTime = {
    "stepscope_run_op_type_seconds",
    "Self time in a recent traced step, of each side's top op types."};

constexpr int kMostStragglers = 3;
constexpr uint32_t kMostTypes = 5;
constexpr size_t kMaxTypeBytes = 128;

double Seconds(double us) { return us / kUsPerSecond; }

// Distinct types stay distinct. One that is spelled as another's short form
// could be is cut too, by a tail that no name has.
std::string ShortType(std::string type) {
  static const LazyRE2 kLooksCut = {R"((?s).{108,}~[0-9a-f]{16})", RE2::Latin1};
  if (type.size() <= kMaxTypeBytes && RE2::FullMatch(type, *kLooksCut))
    type.append(kMaxTypeBytes, '\0');
  return CleanUpName(type, kMaxTypeBytes).text;
}

void AddSteps(std::span<const WorkerSteps> workers,
              std::vector<RunSeries>& series) {
  StepSummary steps;
  for (const WorkerSteps& worker : workers) steps.Merge(worker.summary);
  if (steps.empty()) return;
  const v1::TimeDistribution time = ToTimeDistribution(steps.step_time_ps());
  for (const auto& [name, us] : {std::pair("avg", time.avg_us()),
                                 {"p50", time.p50_us()},
                                 {"p95", time.p95_us()},
                                 {"max", time.max_us()}})
    series.push_back({&kStepTime, Seconds(us), {{"statistic", name}}});
  if (const auto rate = Throughput(workers, Tally::OfExamples))
    series.push_back({&kThroughput, *rate});
  if (steps.traced_steps() == 0) return;
  const v1::Breakdown parts = ToBreakdown(steps);
  for (const auto& [name, us] : {std::pair("compute", parts.compute_us()),
                                 {"communication", parts.communication_us()},
                                 {"copy", parts.copy_us()},
                                 {"input", parts.input_us()},
                                 {"idle", parts.idle_us()}})
    series.push_back({&kBreakdown, Seconds(us), {{"part", name}}});
  if (parts.unknown_us() > 0) {
    series.push_back(
        {&kBreakdown, Seconds(parts.unknown_us()), {{"part", "unknown"}}});
  }
  if (const Stat& peak = steps.peak_memory_bytes;
      !peak.empty() && peak.max() > 0)
    series.push_back({&kPeakMemory, static_cast<double>(peak.max())});
}

void AddStragglers(const v1::FindStragglersResponse& found,
                   std::vector<RunSeries>& series) {
  std::optional<double> highest;
  for (const v1::WorkerScore& worker : found.workers()) {
    if (worker.has_score())
      highest = std::max(highest.value_or(0), worker.score());
  }
  if (highest) {
    series.push_back({&kStragglerScore, *highest});
    series.push_back(
        {&kStragglers, static_cast<double>(found.stragglers_size())});
  }
  for (int i = 0; i < std::min(found.stragglers_size(), kMostStragglers); ++i) {
    const v1::Straggler& straggler = found.stragglers(i);
    series.push_back(
        {&kSlowdown, straggler.slowdown(), {{"worker", straggler.worker()}}});
  }
  series.push_back(
      {&kStopped, static_cast<double>(found.stopped_workers_size())});
}

absl::Status AddOpTypes(const Aggregate& aggregate,
                        std::vector<RunSeries>& series) {
  v1::GetOpTableRequest request;
  request.set_group_by(v1::GROUP_BY_TYPE);
  request.set_exclude_idle(true);
  request.set_page_size(kMostTypes);
  for (const auto& [side, name] :
       {std::pair(v1::SIDE_DEVICE, "device"), {v1::SIDE_HOST, "host"}}) {
    request.set_side(side);
    ASSIGN_OR_RETURN(const v1::GetOpTableResponse table,
                     OpTable(request, aggregate,
                             [](WorkerVisitor) { return absl::OkStatus(); }));
    for (const v1::OpRow& row : table.rows()) {
      series.push_back({&kOpTypeTime,
                        Seconds(row.self_time_per_step_us()),
                        {{"side", name}, {"type", ShortType(row.name())}}});
    }
  }
  return absl::OkStatus();
}

absl::Status AddRecent(Context& context, Transaction& transaction,
                       const Selection& selection,
                       std::vector<RunSeries>& series) {
  if (selection.runs.empty()) return absl::OkStatus();
  const SelectedRun& run = selection.runs.front();
  ASSIGN_OR_RETURN(const Range range,
                   ExactRange(transaction, selection, Rounding::kInwards));
  // Figures of a whole old day must not pass for those of the window.
  if (range != selection.Asked()) return absl::OkStatus();
  ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                   ReadWorkerSteps(transaction, selection, run, range));
  AddSteps(workers, series);
  if (workers.size() > 1) {
    ASSIGN_OR_RETURN(StragglerSearch search, StragglerSearch::For({}));
    ASSIGN_OR_RETURN(const RunCollectives collectives,
                     ReadCollectives(transaction, run, range));
    ASSIGN_OR_RETURN(
        const v1::FindStragglersResponse found,
        SearchStragglers(context, transaction, selection, range,
                         {workers, collectives.steps}, std::move(search)));
    AddStragglers(found, series);
  }
  ASSIGN_OR_RETURN(const Aggregate aggregate,
                   SampleAggregate(context, transaction, run, range));
  return AddOpTypes(aggregate, series);
}

}  // namespace

std::vector<RunSeries> ActivitySeries(const RunRow& run) {
  const Activity& activity = run.activity;
  return {{&kLastPush, Seconds(static_cast<double>(activity.last_push_us))},
          {&kWorkers, static_cast<double>(run.workers)},
          {&kSteps,
           static_cast<double>(activity.traced_steps),
           {{"kind", "traced"}}},
          {&kSteps,
           static_cast<double>(activity.timed_steps),
           {{"kind", "timed"}}}};
}

absl::StatusOr<StateSeries> ReadStateSeries(Context& context,
                                            const RunRow& run) {
  static constexpr const char* kNames[] = {
      "", "running", "hung", "finished", "failed", "killed", "silent"};
  ASSIGN_OR_RETURN(const RunPulses pulses,
                   ReadValue(context.store, [&](Transaction& transaction) {
                     return RunPulses::Read(context, transaction, run);
                   }));
  const LaunchState state = pulses.NewestState();
  StateSeries result = {.is_final = state.is_final(),
                        .is_false_start = run.has_false_start()};
  if (state.state == RunState::kNone) return result;
  std::vector<RunSeries>& series = result.series;
  series.push_back(
      {&kState, 1, {{"state", kNames[static_cast<size_t>(state.state)]}}});
  for (size_t i = 1; i < std::size(kNames); ++i) {
    if (const auto count =
            std::ranges::count(state.states, static_cast<RunState>(i));
        count > 0 && !result.is_false_start)
      series.push_back(
          {&kWorkerStates, static_cast<double>(count), {{"state", kNames[i]}}});
  }
  const auto has_death = [&](bool others_went_on) {
    return std::ranges::count(state.deaths, others_went_on,
                              &LaunchState::Death::others_went_on) > 0;
  };
  for (const auto& [kind, has_one] : {std::pair("hang", !state.stuck.empty()),
                                      {"failure", has_death(false)},
                                      {"lost_worker", has_death(true)}}) {
    if (has_one) series.push_back({&kIncident, 1, {{"kind", kind}}});
  }
  return result;
}

absl::StatusOr<std::vector<RunSeries>> RecentSeries(Context& context,
                                                    const RunRow& run,
                                                    absl::Duration window) {
  std::vector<RunSeries> series;
  if (!run.activity.has_steps()) return series;
  // One worker whose clock is ahead must not hide the others.
  const int64_t newest_us =
      std::min(run.activity.last_time_us, context.options.NowUs());
  v1::Selector selector;
  selector.set_model(run.model);
  selector.set_run(run.name);
  selector.set_skip_warmup(true);
  *selector.mutable_start_time() = ToTimestamp(WindowStart(
      Level::kMinute,
      std::max<int64_t>(newest_us - absl::ToInt64Microseconds(window), 0)));
  RETURN_IF_ERROR(
      WithSelection(context, selector, ReadWorkers::kAlways,
                    [&](Transaction& transaction, const Selection& selection) {
                      return AddRecent(context, transaction, selection, series);
                    }));
  return series;
}

}  // namespace stepscope
