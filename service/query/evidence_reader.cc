#include "service/query/evidence_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/record/stint.h"
#include "service/query/aggregate_reader.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

// What sets one run apart from the next is noise, so only a lone run's workers
// are told apart.
bool TellsWorkersApart(const Selection& selection, Range range) {
  return std::ranges::count_if(selection.runs, [&](const SelectedRun& run) {
           return run.HasStepsIn(range);
         }) == 1;
}

// Adds the steps of a run's busiest worker.
void CountSamples(std::span<const WorkerSteps> workers, Evidence& evidence) {
  uint64_t traced = 0;
  uint64_t timed = 0;
  for (const WorkerSteps& worker : workers) {
    traced = std::max(traced, worker.summary.traced_steps());
    timed = std::max(timed, worker.summary.timed_steps());
  }
  evidence.traced_samples += traced;
  evidence.timed_samples += timed;
}

// The same for its lifetime, which the workers' rows tell.
void CountSamples(const SelectedRun& run, Evidence& evidence) {
  uint64_t traced = 0;
  uint64_t timed = 0;
  for (const WorkerRow& worker : run.workers) {
    Activity own = worker.activity;
    worker.ForEachWarmup(&Warmups::traced,
                         [&](const StepKey&) { --own.traced_steps; });
    worker.ForEachWarmup(&Warmups::timed,
                         [&](const StepKey&) { --own.timed_steps; });
    traced = std::max(traced, own.traced_steps);
    timed = std::max(timed, own.timed_steps);
  }
  evidence.traced_samples += traced;
  evidence.timed_samples += timed;
}

Selection WithFirstTraces(Selection selection) {
  selection.keep_first_traces = true;
  return selection;
}

bool HasFirstTraceIn(const Selection& selection, Range range) {
  return std::ranges::any_of(selection.runs, [&](const SelectedRun& run) {
    return std::ranges::any_of(run.workers, [&](const WorkerRow& worker) {
      bool has_one = false;
      worker.ForEachWarmup(&Warmups::traced, [&](const StepKey& key) {
        has_one |= range.Contains(key.time_us);
      });
      return has_one;
    });
  });
}

void AddSteps(std::span<const WorkerSteps> workers, StepSummary& steps) {
  for (const WorkerSteps& worker : workers) steps.Merge(worker.summary);
}

// Gives `evidence` the steps in `range` with the workers' first traces.
absl::Status AddFirstTraces(Transaction& transaction, const Selection& given,
                            Range range, Evidence& evidence) {
  const Selection selection = WithFirstTraces(given);
  StepSummary& steps = evidence.steps.emplace();
  for (const SelectedRun& run : selection.runs) {
    ASSIGN_OR_RETURN(const std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    AddSteps(workers, steps);
  }
  return absl::OkStatus();
}

// Gives its aggregate to `evidence`, whose samples are counted, and which has
// its steps if a range was asked for.
absl::StatusOr<Evidence> WithAggregate(Context& context,
                                       Transaction& transaction,
                                       const Selection& selection, Range range,
                                       Evidence evidence) {
  const Range windows =
      selection.range ? selection.calendar.Widen(range, OwnerOf(selection))
                      : range;
  if (!evidence.steps || evidence.steps->traced_steps() > 0) {
    ASSIGN_OR_RETURN(evidence.aggregate,
                     ReadAggregate(context, transaction, selection, windows));
  }
  if (evidence.summary().traced_steps() == 0 &&
      HasFirstTraceIn(selection, range)) {
    evidence.is_warmup = true;
    if (evidence.steps)
      RETURN_IF_ERROR(AddFirstTraces(transaction, selection, range, evidence));
    ASSIGN_OR_RETURN(
        evidence.aggregate,
        ReadOpsFor(evidence, context, transaction, selection, windows));
  }
  // Live totals may be ahead of the workers' rows.
  const auto at_least_one = [](uint64_t steps, uint64_t& samples) {
    if (steps > 0) samples = std::max<uint64_t>(samples, 1);
  };
  at_least_one(evidence.summary().traced_steps(), evidence.traced_samples);
  at_least_one(evidence.summary().timed_steps(), evidence.timed_samples);
  return evidence;
}

}  // namespace

absl::StatusOr<Evidence> ReadComparedEvidence(Context& context,
                                              Transaction& transaction,
                                              const Selection& selection,
                                              Range range) {
  Evidence evidence;
  if (selection.range) evidence.steps.emplace();
  const bool lone_run = TellsWorkersApart(selection, range);
  for (const SelectedRun& run : selection.runs) {
    const bool keep_workers = lone_run && run.workers.size() > 1;
    if (!selection.range && !keep_workers) {
      CountSamples(run, evidence);
      continue;
    }
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    CountSamples(workers, evidence);
    if (evidence.steps) AddSteps(workers, *evidence.steps);
    for (WorkerSteps& worker : workers) {
      if (keep_workers && !worker.summary.empty())
        evidence.workers.push_back(std::move(worker));
    }
  }
  return WithAggregate(context, transaction, selection, range,
                       std::move(evidence));
}

absl::StatusOr<Evidence> ReadRunEvidence(Context& context,
                                         Transaction& transaction,
                                         const Selection& selection,
                                         Range range,
                                         std::span<const WorkerSteps> workers) {
  Evidence evidence;
  CountSamples(workers, evidence);
  if (selection.range) AddSteps(workers, evidence.steps.emplace());
  return WithAggregate(context, transaction, selection, range,
                       std::move(evidence));
}

absl::StatusOr<Aggregate> ReadOpsFor(const Evidence& evidence, Context& context,
                                     Transaction& transaction,
                                     const Selection& selection,
                                     Range windows) {
  if (!evidence.is_warmup)
    return ReadAggregate(context, transaction, selection, windows);
  return ReadAggregate(context, transaction, WithFirstTraces(selection),
                       windows);
}

absl::StatusOr<Aggregate> WorkerOpsReader::Read(
    std::span<const size_t> indexes) {
  ASSIGN_OR_RETURN(
      Aggregate aggregate,
      ReadWorkersAggregate(context, transaction, selection, run, indexes));
  uint64_t traced = 0;
  for (const size_t index : indexes)
    traced += steps[index].summary.traced_steps();
  has_read_other_steps |=
      selection.range && aggregate.stats.summary().traced_steps() != traced;
  return aggregate;
}

}  // namespace stepscope
