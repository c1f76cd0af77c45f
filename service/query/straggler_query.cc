#include "service/query/straggler_query.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/late_ranks.h"
#include "core/analysis/launch_state.h"
#include "core/analysis/stopped_workers.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "service/query/evidence_reader.h"
#include "service/query/range_notes.h"
#include "service/query/run_pulses.h"
#include "service/query/shift_query.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

// Of those that no later attempt had replaced at `until_us`.
std::vector<WorkerLife> LivesOf(const SelectedRun& run, int64_t until_us) {
  std::vector<WorkerLife> lives;
  for (size_t i = 0; i < run.workers.size(); ++i) {
    const WorkerRow& worker = run.workers[i];
    const Activity& activity = worker.activity;
    if (!activity.has_steps() || run.attempts.IsReplaced(i, until_us)) continue;
    lives.push_back({worker.name, activity.first_time_us, activity.last_time_us,
                     std::max(activity.traced_steps, activity.timed_steps),
                     worker.last_step});
  }
  return lives;
}

// Those that died first, or hang and wait for no other; else all that hang.
std::vector<size_t> Culprits(const Launch& launch, const LaunchState& state) {
  std::vector<size_t> culprits = state.stuck;
  std::erase_if(culprits, [&](size_t i) { return Waits(*launch[i].pulse); });
  if (culprits.empty()) culprits = state.stuck;
  for (const LaunchState::Death& death : state.deaths)
    culprits.push_back(death.process);
  return culprits;
}

// Heartbeats tell where there are any, and otherwise the steps' times.
std::vector<v1::StoppedWorker> StoppedWorkersOf(const SelectedRun& run,
                                                const RunPulses& pulses,
                                                int64_t until_us) {
  std::vector<v1::StoppedWorker> stopped =
      FindStoppedWorkers(run.row.name, LivesOf(run, until_us), until_us);
  if (pulses.attempts() == 0) return stopped;
  std::erase_if(stopped, [&](const v1::StoppedWorker& own) {
    const auto& stints = std::ranges::lower_bound(run.workers, own.worker(), {},
                                                  &WorkerRow::name)
                             ->stints;
    return !stints.empty() && stints.back().pulse;
  });
  const Launch& launch = pulses.launch(pulses.attempts());
  const LaunchState state = pulses.StateOf(pulses.attempts());
  for (const size_t i : Culprits(launch, state)) {
    const WorkerRow& worker = pulses.WorkerOf(launch[i]);
    const int64_t stepped_us = launch[i].pulse->stepped_us;
    if (stepped_us >= until_us || run.FindWorker(worker.id) == nullptr ||
        launch[i].start_us != worker.stints.back().start_us)
      continue;
    v1::StoppedWorker& out = stopped.emplace_back();
    out.set_run(run.row.name);
    out.set_worker(worker.name);
    out.set_state(static_cast<v1::RunState>(state.states[i]));
    *out.mutable_last_step_time() = ToTimestamp(stepped_us);
    if (worker.activity.has_steps()) {
      out.set_behind_us(static_cast<double>(
          std::min(run.row.activity.last_time_us,
                   std::max(until_us, worker.activity.last_time_us)) -
          worker.activity.last_time_us));
    }
  }
  return stopped;
}

class Searcher {
 public:
  Searcher(Context& context, Transaction& transaction,
           const Selection& selection, Range range, StragglerSearch search)
      : context_(context),
        transaction_(transaction),
        selection_(selection),
        range_(range),
        search_(std::move(search)) {}

  // In its newest attempt, if ranks may have moved.
  absl::Status AddRun(const SelectedRun& run) {
    RETURN_IF_ERROR(AddStopped(run));
    if (!run.attempts.ReusesNames(ToPeriod(selection_.Asked())))
      return ReadAndAdd(selection_, range_, run);
    Selection newest = selection_.WithOnly(run);
    earlier_attempts_ += newest.KeepNewestAttempt();
    ASSIGN_OR_RETURN(newest_range_,
                     ExactRange(transaction_, newest, Rounding::kInwards));
    return ReadAndAdd(newest, newest_range_, run);
  }

  absl::Status AddRun(const SelectedRun& run, RunSteps steps) {
    RETURN_IF_ERROR(AddStopped(run));
    return AddSteps(selection_, range_, run, steps);
  }

  RunCollectives TakeCollectives() { return std::move(collectives_); }

  v1::FindStragglersResponse Finish() {
    v1::FindStragglersResponse reply = search_.Finish();
    Notes& notes = *reply.mutable_notes();
    if (first_traces_ > 0) AddFirstTracesNote(first_traces_, notes);
    if (earlier_attempts_ > 0) {
      NoteMovedRanks(earlier_attempts_, notes);
      if (selection_.runs.size() == 1)
        *reply.mutable_range() = ToTimeRange(newest_range_);
    }
    // Otherwise ops only told who is a peer.
    if (op_selection_ && !reply.stragglers().empty()) {
      const Range windows = op_selection_->Widen(Owner::kWorker);
      *reply.mutable_op_range() = ToTimeRange(windows);
      NoteOpRange(*op_selection_, windows, Owner::kWorker,
                  "The stragglers' ops and causes", notes);
    }
    return reply;
  }

 private:
  absl::Status AddStopped(const SelectedRun& run) {
    ASSIGN_OR_RETURN(
        const RunPulses pulses,
        RunPulses::Read(context_, transaction_, run.row, run.workers));
    search_.AddStopped(
        StoppedWorkersOf(run, pulses, selection_.Asked().end_us));
    return absl::OkStatus();
  }

  absl::Status ReadAndAdd(const Selection& selection, Range range,
                          const SelectedRun& run) {
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction_, selection, run, range));
    ASSIGN_OR_RETURN(collectives_, ReadCollectives(transaction_, run, range));
    return AddSteps(selection, range, run, {workers, collectives_.steps});
  }

  absl::Status AddSteps(const Selection& selection, Range range,
                        const SelectedRun& run, RunSteps steps) {
    if (steps.matched.empty() ||
        std::ranges::any_of(steps.workers, [](const WorkerSteps& own) {
          return own.summary.traced_steps() > 0 || !own.is_traced();
        }))
      return Search(selection, run, steps);
    // Collectives can show a late rank even in the first traces.
    Selection with_first = selection.WithOnly(run);
    with_first.keep_first_traces = true;
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction_, with_first, run, range));
    first_traces_ += workers.size();
    steps.workers = workers;
    return Search(with_first, run, steps);
  }

  absl::Status Search(const Selection& selection, const SelectedRun& run,
                      RunSteps steps) {
    for (size_t i = 0; i < steps.workers.size(); ++i) {
      for (const auto& [key, label] : run.workers[i].labels)
        steps.workers[i].labels.emplace_back(key, label.value);
    }
    v1::FindShiftsResponse found;
    const auto shifts = [&]() -> absl::StatusOr<const v1::FindShiftsResponse*> {
      if (steps.shifts != nullptr) return steps.shifts;
      ASSIGN_OR_RETURN(ShiftSearch search, ShiftSearch::For({}));
      ASSIGN_OR_RETURN(
          found, SearchShifts(context_, transaction_, selection.WithOnly(run),
                              std::move(search)));
      return steps.shifts = &found;
    };
    ASSIGN_OR_RETURN(
        const std::vector<LateRank> late_ranks,
        FindLateRanks({steps.matched, steps.workers, search_.peer_label(),
                       search_.min_slowdown(), shifts}));
    WorkerOpsReader ops{context_, transaction_, selection, run, steps.workers};
    RETURN_IF_ERROR(search_.AddRun(
        run.row.name, steps.workers,
        [&](std::span<const size_t> indexes) { return ops.Read(indexes); },
        late_ranks));
    if (ops.has_read_other_steps)
      op_selection_ = {.range = selection.range,
                       .calendar = selection.calendar};
    return absl::OkStatus();
  }

  Context& context_;
  Transaction& transaction_;
  const Selection& selection_;
  Range range_;
  StragglerSearch search_;
  // One for whose ops other steps were read than those of its range. No runs.
  std::optional<Selection> op_selection_;
  RunCollectives collectives_;  // Of the last run that was read.
  size_t earlier_attempts_ = 0;
  Range newest_range_;  // Of the last run that has some.
  uint64_t first_traces_ = 0;
};

}  // namespace

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    Range range, StragglerSearch search, RunCollectives* collectives) {
  Searcher searcher(context, transaction, selection, range, std::move(search));
  for (const SelectedRun& run : selection.runs) {
    if (run.HasStepsIn(range)) RETURN_IF_ERROR(searcher.AddRun(run));
  }
  if (collectives != nullptr) *collectives = searcher.TakeCollectives();
  return searcher.Finish();
}

absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    Range range, RunSteps steps, StragglerSearch search) {
  Searcher searcher(context, transaction, selection, range, std::move(search));
  if (!selection.runs.empty() &&
      selection.runs[0].HasStepsIn(selection.Asked()))
    RETURN_IF_ERROR(searcher.AddRun(selection.runs[0], steps));
  return searcher.Finish();
}

}  // namespace stepscope
