#include "service/query/summary_query.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "core/analysis/throughput.h"
#include "core/analysis/wall_time.h"
#include "core/base/status_macros.h"
#include "core/views/devices.h"
#include "core/views/notes.h"
#include "core/views/summary.h"
#include "service/query/aggregate_reader.h"
#include "service/query/range_notes.h"
#include "service/query/selection.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

// Over the runs that have the figure.
class RunMean {
 public:
  void Add(std::optional<double> value) {
    sum_ += value.value_or(0);
    runs_ += value ? 1 : 0;
  }
  bool has_value() const { return runs_ > 0; }
  double value() const { return sum_ / runs_; }

 private:
  double sum_ = 0;
  int runs_ = 0;
};

void FillWallTime(const WallTime& wall, v1::GetSummaryResponse& reply) {
  if (wall.total_us() <= 0) return;
  *reply.mutable_wall_time() = wall.ToProto();
  reply.set_goodput(wall.useful_us / wall.total_us());
  if (wall.unnumbered_restarts == 0) return;
  AddNote(v1::NOTE_CODE_REPEATS_UNKNOWN, wall.unnumbered_restarts,
          "Goodput may be lower: the job does not number its steps, so it is "
          "unknown which were done again after a restart. Give its global step "
          "to `step()`.",
          *reply.mutable_notes());
}

// Gives all steps in `range`, and sets what only single workers' can tell.
absl::StatusOr<StepSummary> ReadSteps(Transaction& transaction,
                                      const Selection& selection, Range range,
                                      std::optional<double> device_gflops,
                                      v1::GetSummaryResponse& reply) {
  const Selection steady{.range = selection.range,
                         .skip_warmup = true,
                         .calendar = selection.calendar};
  const Period period = ToPeriod(range);
  StepSummary all;
  RunMean examples;
  RunMean tokens;
  RunMean mfu;
  WallTime wall;
  for (const SelectedRun& run : selection.runs) {
    ASSIGN_OR_RETURN(std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    size_t active = 0;
    for (const WorkerSteps& worker : workers) {
      all.Merge(worker.summary);
      active += worker.summary.empty() ? 0 : 1;
    }
    reply.set_workers(reply.workers() + active);
    reply.set_attempts(
        reply.attempts() +
        std::max<size_t>(run.attempts.In(period).size(), active > 0 ? 1 : 0));
    examples.Add(Throughput(workers, Tally::OfExamples));
    tokens.Add(Throughput(workers, Tally::OfTokens));
    mfu.Add(
        ModelFlopsUtilization(run.attempts, workers, period, device_gflops));
    if (run.attempts.all().empty()) continue;
    if (!selection.skip_warmup) {
      ASSIGN_OR_RETURN(workers,
                       ReadWorkerSteps(transaction, steady, run, range));
    }
    wall.Add(WallTime::Of(run.attempts, workers, period));
  }
  if (examples.has_value()) reply.set_examples_per_second(examples.value());
  if (tokens.has_value()) reply.set_tokens_per_second(tokens.value());
  if (mfu.has_value()) reply.set_mfu(mfu.value());
  FillWallTime(wall, reply);
  return all;
}

struct SummaryParts {
  Aggregate aggregate;
  StepSummary steps;
  v1::GetSummaryResponse from_store;
};

absl::Status ReadSummary(Context& context, Transaction& transaction,
                         const Selection& selection, SummaryParts& parts) {
  auto& [aggregate, steps, reply] = parts;
  ASSIGN_OR_RETURN(const Range range,
                   ExactRange(transaction, selection, Rounding::kOutwards));
  const Owner owner = OwnerOf(selection);
  const Range windows = selection.Widen(owner);
  ASSIGN_OR_RETURN(aggregate,
                   ReadAggregate(context, transaction, selection, windows));
  ASSIGN_OR_RETURN(
      steps, ReadSteps(transaction, selection, range,
                       Hardware::Of(aggregate).peaks.gflops_per_second, reply));
  NoteSharedWorker(selection.DescribeSharedWorker(), *reply.mutable_notes());
  if (!selection.range) {
    // Live totals may be ahead of the store's snapshot.
    steps = aggregate.stats.summary();
    return absl::OkStatus();
  }
  Notes& notes = *reply.mutable_notes();
  selection.DescribeRange(range, reply, notes);
  NoteStepRange(selection, range, "These figures", notes);
  if (steps.traced_steps() == 0) {
    aggregate.stats = {};
    aggregate.warmup_step_ps = {};
  } else if (steps.traced_steps() != aggregate.stats.summary().traced_steps()) {
    *reply.mutable_op_range() = ToTimeRange(windows);
    NoteOpRange(selection, windows, owner, "Op time, memory and FLOPs", notes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::GetSummaryResponse> GetSummary(
    Context& context, const v1::GetSummaryRequest& request) {
  SummaryParts parts;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        return ReadSummary(context, transaction, selection, parts);
      }));
  v1::GetSummaryResponse response = Summary(parts.aggregate, parts.steps);
  response.MergeFrom(parts.from_store);
  PutRangeNotesFirst(*response.mutable_notes());
  return response;
}

}  // namespace stepscope
