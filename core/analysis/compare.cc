#include "core/analysis/compare.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/change.h"
#include "core/analysis/gate.h"
#include "core/analysis/op_changes.h"
#include "core/analysis/uneven_change.h"
#include "core/analysis/wall_time.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/row_labels.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

absl::Status Check(const v1::CompareRequest& request) {
  if (!std::isfinite(request.fail_above()) || request.fail_above() < 0) {
    return absl::InvalidArgumentError(
        "fail_above must be a fraction of 0 or more, such as 0.05");
  }
  return absl::OkStatus();
}

// Whether timings are too few for the gate, and traces are more.
bool TracesTellMore(const Evidence& a, const Evidence& b) {
  const uint64_t timed = std::min(a.timed_samples, b.timed_samples);
  return timed < kLeastGateSamples &&
         std::min(a.traced_samples, b.traced_samples) > timed;
}

// Timings, unless the other side must use traces: tracing slows a step down.
StepTimes StepTime(const Evidence& side, const Evidence& opposite) {
  const StepSummary& own = side.summary();
  const bool opposite_only_traced = opposite.summary().timed_steps() == 0 &&
                                    opposite.summary().traced_steps() > 0;
  if (own.timed_steps() > 0 && !TracesTellMore(side, opposite) &&
      (!opposite_only_traced || own.traced_steps() == 0)) {
    return {Mean::OfTimings(side), &own.timed_ps, &own};
  }
  if (own.traced_steps() == 0) return {};
  return {Mean::OfTracedSteps(side), &own.traced_ps};
}

void Describe(const Evidence& side, const Mean& step_time,
              v1::ComparedSteps& out) {
  out.set_steps(side.summary().traced_steps());
  out.set_timed_steps(side.summary().timed_steps());
  out.set_samples(step_time.samples);
}

// The gate does not judge them, so it must not hide that they grew.
void MentionPhases(const StepSummary& base, const StepSummary& other,
                   v1::Gate& gate) {
  constexpr double kLeastGrowth = 0.05;
  const auto share = [](const StepSummary& steps) {
    const double phases_us = PsToUs(NamedPhasesPs(steps));
    return phases_us > 0
               ? phases_us / (phases_us + PsToUs(steps.timed_ps.stat().sum()))
               : 0;
  };
  if (share(other) < share(base) + kLeastGrowth) return;
  absl::StrAppend(gate.mutable_message(),
                  " Phases are not judged, and have grown from ",
                  FormatFraction(share(base)), " to ",
                  FormatFraction(share(other)), " of the time.");
}

void AddSideNotes(const Evidence& side, std::string_view name, Notes& notes) {
  const uint64_t traced = side.summary().traced_steps();
  if (traced == 0) {
    AddNote(
        v1::NOTE_CODE_NO_STEPS, 0,
        absl::StrCat(name, " holds no traced steps, so no ops are compared."),
        notes);
    return;
  }
  if (side.is_warmup) {
    AddNote(v1::NOTE_CODE_TOO_FEW_STEPS, traced,
            absl::StrCat(name,
                         " has only each worker's first trace, which is used "
                         "although it may include warm-up."),
            notes);
  } else if (side.traced_samples < 2) {
    AddNote(v1::NOTE_CODE_TOO_FEW_STEPS, side.traced_samples,
            absl::StrCat(name,
                         " has one traced step after warm-up, too few to tell "
                         "a change of an op from noise."),
            notes);
  }
  if (side.op_summary().traced_steps() == 0) return;
  Notes own;
  AddAggregateNotes(side.aggregate, own);
  for (const v1::Note& note : own) {
    AddNote(note.code(), note.count(), absl::StrCat(name, ": ", note.message()),
            notes);
  }
}

// Timings can prove a change that a few traces cannot, as when an op slowed
// half way through a run. An op that may hold much of it is then not cleared.
void DoubtIfLarge(const v1::TimeChange& step, v1::TimeChange& op) {
  constexpr double kLeastStepChange = 0.05;
  constexpr double kLargeShare = 0.5;
  if (op.verdict() == v1::VERDICT_WITHIN_NOISE &&
      step.verdict() != v1::VERDICT_WITHIN_NOISE &&
      std::abs(step.relative_change()) >= kLeastStepChange &&
      op.change_us() / step.change_us() >= kLargeShare)
    op.set_verdict(v1::VERDICT_UNSPECIFIED);
}

absl::Status CompareOps(RowLabeller labeller, const Page& page,
                        const Evidence& base, const Evidence& other,
                        v1::CompareResponse& reply) {
  RETURN_IF_ERROR(labeller.CheckScope({&base.aggregate, &other.aggregate}));
  if (labeller.group_by() == v1::GROUP_BY_SOURCE &&
      FramesDiffer(base.aggregate, other.aggregate)) {
    AddNote(v1::NOTE_CODE_NOT_RECORDED, 1,
            "Only one side has Python frames, so sources cannot be compared.",
            *reply.mutable_notes());
    return absl::OkStatus();
  }
  labeller.AddNotes(other.aggregate, *reply.mutable_notes());
  const OpChanges changes(base, other, std::move(labeller));
  if (changes.uneven())
    AddUnevenChangeNote(*changes.uneven(), *reply.mutable_notes());
  reply.mutable_base_steps()->set_op_steps(base.op_summary().traced_steps());
  reply.mutable_new_steps()->set_op_steps(other.op_summary().traced_steps());
  if (const auto memory = PeakMemoryChangeOf(base, other))
    *reply.mutable_peak_memory() = *memory;
  reply.set_total_rows(changes.entries().size());
  reply.set_next_page_token(
      page.Append(changes.entries().size(), *reply.mutable_rows(),
                  *reply.mutable_notes(), [&](size_t i, v1::OpChange& row) {
                    changes.Fill(changes.entries()[i], i + 1, row);
                    DoubtIfLarge(reply.step_time(), *row.mutable_self_time());
                  }));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::CompareResponse> CompareSteps(
    const v1::CompareRequest& request, const Evidence& base,
    const Evidence& other, TableObserver* observer) {
  RETURN_IF_ERROR(Check(request));
  ASSIGN_OR_RETURN(RowLabeller labeller, LabellerOfChanges(request));
  ASSIGN_OR_RETURN(
      const Page page,
      Page::Parse(request.page_size(), request.page_token(), observer));
  v1::CompareResponse reply;
  const StepTimes base_time = StepTime(base, other);
  const StepTimes other_time = StepTime(other, base);
  Describe(base, base_time.mean, *reply.mutable_base_steps());
  Describe(other, other_time.mean, *reply.mutable_new_steps());
  if (base_time.mean.samples > 0 && other_time.mean.samples > 0)
    *reply.mutable_step_time() = TimeChangeOf(base_time.mean, other_time.mean);
  if (request.has_fail_above()) {
    *reply.mutable_gate() =
        JudgeSides(base_time, other_time, request.fail_above());
    MentionPhases(base.summary(), other.summary(), *reply.mutable_gate());
  }
  AddSideNotes(base, "The base", *reply.mutable_notes());
  AddSideNotes(other, "The new side", *reply.mutable_notes());
  if (base.summary().traced_steps() == 0 || other.summary().traced_steps() == 0)
    return reply;
  *reply.mutable_traced_step_time() =
      TimeChangeOf(Mean::OfTracedSteps(base), Mean::OfTracedSteps(other));
  *reply.mutable_breakdown() = BreakdownChangeOf(base, other);
  if (base.op_summary().traced_steps() > 0 &&
      other.op_summary().traced_steps() > 0) {
    RETURN_IF_ERROR(CompareOps(std::move(labeller), page, base, other, reply));
  }
  return reply;
}

void MarkOverlap(v1::CompareResponse& reply) {
  AddNote(v1::NOTE_CODE_SELECTIONS_OVERLAP, 1,
          "The two sides have steps in common, which makes every change look "
          "smaller than it is.",
          *reply.mutable_notes());
  // Without bounds it had too few steps, and says so.
  if (!reply.gate().has_at_most() ||
      reply.gate().result() == v1::GATE_RESULT_FAILED)
    return;
  LeaveUndecided(
      "The two sides have steps in common, which could hide a regression. "
      "Choose runs, workers or times that do not overlap.",
      *reply.mutable_gate());
}

void LeaveUndecided(std::string_view reason, v1::Gate& gate) {
  gate.set_result(v1::GATE_RESULT_INCONCLUSIVE);
  gate.clear_at_least();
  gate.clear_at_most();
  gate.set_message(reason);
}

}  // namespace stepscope
