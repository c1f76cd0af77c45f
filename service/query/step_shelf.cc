#include "service/query/step_shelf.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/suggestions.h"
#include "service/tables/kept_steps.h"
#include "service/tables/records.h"

namespace stepscope {
namespace {

const TracedStep* Last(std::span<const TracedStep> steps, const auto& wanted) {
  const auto newest_first = steps | std::views::reverse;
  const auto found = std::ranges::find_if(newest_first, wanted);
  return found == newest_first.end() ? nullptr : &*found;
}

}  // namespace

absl::StatusOr<StepShelf> StepShelf::Read(Context& context,
                                          Transaction& transaction,
                                          const Selection& selection,
                                          const SelectedRun& run) {
  StepShelf shelf;
  shelf.run_ = &run;
  shelf.range_ = selection.range.value_or(Range());
  const KeptStepLimits limits = {
      KeptStepsFromUs(selection.calendar, context.options.kept_steps_age),
      context.options.kept_steps_bytes};
  if (limits.bytes == 0) return shelf;
  std::vector<TracedStep>& steps = shelf.steps_;
  if (!selection.skip_warmup) {
    ASSIGN_OR_RETURN(steps,
                     ReadWarmupSteps(transaction, run.row.id, limits.from_us));
  }
  ASSIGN_OR_RETURN(KeptStepList list,
                   KeptStepList::Read(transaction, run.row, limits));
  std::ranges::move(std::move(list).steps(), std::back_inserter(steps));
  for (TracedStep& step : steps) {
    std::erase_if(step.workers, [&](const WorkerTrace& trace) {
      return run.FindWorker(trace.worker_id) == nullptr;
    });
    if (std::ranges::none_of(step.workers, &WorkerTrace::is_kept))
      step.reasons = 0;
  }
  std::erase_if(steps,
                [](const TracedStep& step) { return step.workers.empty(); });
  std::ranges::stable_sort(steps, {}, &TracedStep::time_us);
  return shelf;
}

bool StepShelf::IsInRange(const TracedStep& step) const {
  return std::ranges::any_of(step.workers, [&](const WorkerTrace& trace) {
    return range_.Contains(trace.time_us);
  });
}

const TracedStep* StepShelf::Find(std::optional<int64_t> number) const {
  const TracedStep* newest = number ? nullptr : FindBy(TracedStep::kNewest);
  if (newest != nullptr && IsInRange(*newest)) return newest;
  return Last(steps_, [&](const TracedStep& step) {
    return (number ? step.number == number : step.reasons != 0) &&
           IsInRange(step);
  });
}

const TracedStep* StepShelf::FindAnywhere(int64_t number) const {
  return Last(steps_,
              [&](const TracedStep& step) { return step.number == number; });
}

const TracedStep* StepShelf::FindBy(TracedStep::Reason reason) const {
  return Last(steps_, [&](const TracedStep& step) { return step.Has(reason); });
}

std::string StepShelf::Advice() const {
  constexpr size_t kMostNamed = 12;
  std::vector<int64_t> numbers;
  for (const TracedStep& step : steps_) {
    if (step.reasons != 0 && step.number) numbers.push_back(*step.number);
  }
  if (numbers.empty()) {
    return absl::StrCat(
        "The run keeps no numbered step; ",
        Suggest("capture", WholeRun(run_->row.model, run_->row.name)),
        " traces one.");
  }
  return absl::StrCat(
      "Run ", run_->row.name, " keeps ",
      numbers.size() > 1 ? "steps " : "step ",
      absl::StrJoin(
          std::span(numbers).last(std::min(numbers.size(), kMostNamed)), ", "),
      numbers.size() > kMostNamed ? " and earlier ones." : ".");
}

v1::KeptStep StepShelf::Describe(const TracedStep& step, size_t workers) const {
  v1::KeptStep out;
  out.set_run(run_->row.name);
  if (step.number) out.set_step(*step.number);
  *out.mutable_time() = ToTimestamp(step.time_us());
  out.set_duration_us(PsToUs(step.duration_ps()));
  for (uint8_t reason = 0; reason < TracedStep::kReasons; ++reason) {
    if (step.Has(static_cast<TracedStep::Reason>(reason)))
      out.add_reasons(static_cast<v1::KeptReason>(reason + 1));
  }
  for (const WorkerTrace& trace : step.workers | std::views::take(workers))
    out.add_workers(run_->FindWorker(trace.worker_id)->name);
  // So that rank-2 comes before rank-10.
  std::ranges::sort(*out.mutable_workers(), {}, [](std::string_view name) {
    return std::pair(name.size(), name);
  });
  return out;
}

std::vector<const SelectedRun*> NewestRuns(const Selection& selection) {
  constexpr size_t kMostRuns = 32;
  std::vector<const SelectedRun*> runs;
  for (const SelectedRun& run : selection.runs) {
    if (run.HasStepsIn(selection.Asked())) runs.push_back(&run);
  }
  std::ranges::sort(runs, std::greater(), [](const SelectedRun* run) {
    return std::pair(run->row.activity.last_time_us, run->row.id);
  });
  runs.resize(std::min(runs.size(), kMostRuns));
  return runs;
}

size_t WorkersShown(const v1::Selector& selector) {
  constexpr size_t kMostNamed = 32;
  return selector.workers().empty() ? KeptStepLimits::kWorkers : kMostNamed;
}

void NoteMissingWorkers(const SelectedRun& run, const v1::KeptStep& step,
                        Notes& notes) {
  const size_t missing = run.workers.size() - step.workers_size();
  if (missing == 0) return;
  AddNote(v1::NOTE_CODE_STEP_NOT_KEPT, missing,
          absl::StrCat("This shows ", step.workers_size(), " of ",
                       run.workers.size(),
                       " workers. The others did not trace this step, or are "
                       "left out in favour of the slowest and some peers."),
          notes);
}

absl::Status ReserveForEvents(Context& context,
                              std::span<const WorkerTrace> traces) {
  // An event is stored in four bytes or more.
  constexpr size_t kGrowth = 16;
  return context.reserve_memory(
      kGrowth * std::ranges::max(traces, {}, &WorkerTrace::bytes).bytes);
}

absl::StatusOr<StepRecord> ReadStepEvents(Transaction& transaction,
                                          int64_t run_id,
                                          const WorkerTrace& trace,
                                          const Catalog& catalog) {
  StepRecord step;
  bool found = false;
  RETURN_IF_ERROR(VisitRecordOrKeptStep(
      transaction, run_id, trace.worker_id, trace.serial,
      [&](const Record& record, std::string_view events) {
        found = record.figures.has_value();
        step.figures = record.figures.value_or(StepFigures());
        return step.DecodeEvents(events, catalog);
      }));
  if (found) return step;
  return absl::NotFoundError("the step's events are no longer kept");
}

}  // namespace stepscope
