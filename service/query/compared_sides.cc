#include "service/query/compared_sides.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/change.h"
#include "core/analysis/compare.h"
#include "core/analysis/launch_state.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "service/query/aggregate_reader.h"
#include "service/query/evidence_reader.h"
#include "service/query/label_changes.h"
#include "service/query/range_notes.h"
#include "service/query/run_pulses.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

Activity ActivityOf(const Selection& selection) {
  Activity all;
  for (const SelectedRun& run : selection.runs) {
    for (const WorkerRow& worker : run.workers) all.Merge(worker.activity);
  }
  return all;
}

// The whole windows of ops that hold no step outside the side's range.
Range InnerWindows(const ComparedSide& side) {
  const Activity all = ActivityOf(side.selection);
  const Owner owner = OwnerOf(side.selection);
  const Range outer = side.selection.calendar.Widen(side.range, owner);
  const Range inner = side.selection.Narrow(side.range, owner);
  return {all.first_time_us >= side.range.start_us ? outer.start_us
                                                   : inner.start_us,
          all.last_time_us < side.range.end_us ? outer.end_us : inner.end_us};
}

// Of the newest launch in its range, if that ended there. A job that is told to
// stop, as by `timeout`, has not broken off, provided that it has taken steps.
absl::StatusOr<std::optional<Break>> FindBreak(Context& context,
                                               Transaction& transaction,
                                               const Selection& selection) {
  if (selection.runs.empty()) return std::nullopt;
  const Range asked = selection.Asked();
  const SelectedRun& run = *std::ranges::max_element(
      selection.runs, {}, [&](const SelectedRun& each) {
        const RunRow& row = each.row;
        return row.heard_us < asked.end_us || each.HasStepsIn(asked)
                   ? row.last_news_us()
                   : 0;
      });
  ASSIGN_OR_RETURN(const RunPulses pulses,
                   RunPulses::Read(context, transaction, run.row, run.workers));
  size_t attempt = pulses.attempts_with_false_start();
  while (attempt > 0 && pulses.Heard(attempt).start_us >= asked.end_us)
    --attempt;
  if (attempt == 0 || !asked.Contains(pulses.Heard(attempt).end_us - 1))
    return std::nullopt;
  const bool has_steps = pulses.HasStepped(attempt);
  if (has_steps) {
    const LaunchState launch = pulses.StateOf(attempt);
    if (launch.state == RunState::kRunning ||
        launch.state == RunState::kFinished || launch.was_cancelled)
      return std::nullopt;
  }
  ASSIGN_OR_RETURN(const v1::GetRunStatusResponse status,
                   pulses.Status(transaction, attempt));
  return Break{
      absl::StrCat("Run ", run.row.name,
                   has_steps ? " broke off, so its steps may not be typical. "
                             : " cannot be judged. ",
                   status.message()),
      has_steps};
}

absl::Status ReadSide(Context& context, Transaction& transaction,
                      v1::Selector selector, bool is_gated,
                      ComparedSide& side) {
  selector.set_skip_warmup(true);
  const Selection& selection = side.selection;
  ASSIGN_OR_RETURN(side.selection, Select(context, transaction, selector,
                                          ReadWorkers::kAlways));
  if (is_gated) {
    ASSIGN_OR_RETURN(side.broken, FindBreak(context, transaction, selection));
    side.earlier_attempts = side.selection.KeepNewestAttempt();
  }
  side.shared_worker = selection.DescribeSharedWorker();
  ASSIGN_OR_RETURN(side.range,
                   ExactRange(transaction, selection, Rounding::kInwards));
  ASSIGN_OR_RETURN(side.evidence, ReadComparedEvidence(context, transaction,
                                                       selection, side.range));
  side.op_range = selection.calendar.Widen(side.range, OwnerOf(selection));
  if (!side.evidence.has_ops_of_other_steps()) return absl::OkStatus();

  // Some of the right steps are better than all of them among wrong ones.
  const Range inner = InnerWindows(side);
  if (inner.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      Aggregate aggregate,
      ReadOpsFor(side.evidence, context, transaction, selection, inner));
  if (aggregate.stats.summary().traced_steps() > 0) {
    side.evidence.aggregate = std::move(aggregate);
    side.op_range = Intersection(inner, side.range);
  }
  return absl::OkStatus();
}

// Whether a worker that both select had steps while both ranges lasted.
bool Overlap(const ComparedSide& a, const ComparedSide& b,
             Range ComparedSide::* range) {
  const Range both = Intersection(a.*range, b.*range);
  for (const SelectedRun& run : a.selection.runs) {
    const auto same = std::ranges::lower_bound(
        b.selection.runs, run.row.name, {},
        [](const SelectedRun& other) -> auto& { return other.row.name; });
    if (same == b.selection.runs.end() || same->row.id != run.row.id ||
        !run.HasStepsIn(both))
      continue;
    if (std::ranges::any_of(run.workers, [&](const WorkerRow& worker) {
          return same->FindWorker(worker.id) != nullptr;
        }))
      return true;
  }
  return false;
}

// Windows with steps from outside a side's range can stand in for it only if
// their steps take as long as its own, and the other side has none of them.
bool OpsFit(const ComparedSide& side, const ComparedSide& opposite) {
  const Evidence& evidence = side.evidence;
  if (evidence.op_summary().traced_steps() <= evidence.summary().traced_steps())
    return true;
  return !Overlap(side, opposite, &ComparedSide::op_range) &&
         TimeChangeOf(Mean::OfTracedSteps(evidence), Mean::OfOpSteps(evidence))
                 .verdict() == v1::VERDICT_WITHIN_NOISE;
}

void DescribeSide(const ComparedSide& side, std::string_view name,
                  v1::ComparedSteps& steps, Notes& notes) {
  const Selection& selection = side.selection;
  selection.DescribeRange(side.range, steps, notes);
  const int64_t last_us = ActivityOf(selection).last_time_us;
  if (steps.samples() > 0 && side.range.Contains(last_us))
    *steps.mutable_last_step_time() = ToTimestamp(last_us);
  NoteStepRange(selection, side.range, absl::StrCat(name, "'s figures"), notes);
  NoteSharedWorker(side.shared_worker, notes);
  if (side.earlier_attempts > 0) {
    AddNote(v1::NOTE_CODE_NEWEST_ATTEMPT, side.earlier_attempts,
            absl::StrCat(name, " was launched ", side.earlier_attempts + 1,
                         " times. Only its newest attempt is judged."),
            notes);
  }
  if (steps.op_steps() == 0 || !side.evidence.has_ops_of_other_steps()) return;
  *steps.mutable_op_range() = ToTimeRange(side.op_range);
  NoteOpRange(selection, side.op_range, OwnerOf(selection),
              absl::StrCat(name, "'s ops and memory"), notes);
}

}  // namespace

absl::StatusOr<ComparedSides> ComparedSides::Read(
    Context& context, const v1::CompareRequest& request) {
  if (!request.has_base())
    return absl::InvalidArgumentError("base is required");
  v1::Selector base_selector = request.base();
  if (base_selector.model().empty())
    base_selector.set_model(request.selector().model());
  ComparedSides sides;
  ComparedSide& base = sides.base;
  ComparedSide& other = sides.other;
  RETURN_IF_ERROR(context.store.Read([&](Transaction& transaction) {
    const bool is_gated = request.has_fail_above();
    RETURN_IF_ERROR(
        ReadSide(context, transaction, request.selector(), is_gated, other));
    return ReadSide(context, transaction, base_selector, is_gated, base);
  }));
  const bool base_fits = OpsFit(base, other);
  if (base_fits && OpsFit(other, base)) return sides;
  ComparedSide& unfit = base_fits ? other : base;
  sides.unfit_window = CutWindowName(unfit.selection, OwnerOf(unfit.selection));
  unfit.evidence.aggregate = {};
  return sides;
}

void ComparedSides::Describe(v1::CompareResponse& reply) const {
  Notes& notes = *reply.mutable_notes();
  DescribeSide(base, "The base", *reply.mutable_base_steps(), notes);
  DescribeSide(other, "The new side", *reply.mutable_new_steps(), notes);
  AddLabelChanges(base.selection, other.selection, reply);
  if (!unfit_window.empty() && reply.has_traced_step_time()) {
    AddRangeNote(
        absl::StrCat("Ops and memory are not compared: they are kept by the ",
                     unfit_window,
                     ", which here holds steps from outside the range. Choose "
                     "ranges that each hold a whole ",
                     unfit_window, "."),
        notes);
  }
  if (Overlap(base, other, &ComparedSide::range)) MarkOverlap(reply);
  if (!reply.has_gate()) return;
  // A job that was credibly slower until it broke off has still failed.
  const bool has_failed = reply.gate().result() == v1::GATE_RESULT_FAILED;
  for (const ComparedSide* side : {&base, &other}) {
    if (side->broken && !(has_failed && side->broken->has_steps))
      LeaveUndecided(side->broken->message, *reply.mutable_gate());
    if (side->shared_worker)
      LeaveUndecided(*side->shared_worker, *reply.mutable_gate());
  }
  if (base.range != base.selection.Asked() ||
      other.range != other.selection.Asked()) {
    LeaveUndecided(
        "It cannot be told for these ranges, because steps over 14 days old "
        "are kept only by the UTC day. Choose whole days, or whole runs.",
        *reply.mutable_gate());
  }
}

}  // namespace stepscope
