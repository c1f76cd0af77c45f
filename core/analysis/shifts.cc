#include "core/analysis/shifts.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "core/analysis/change.h"
#include "core/analysis/evidence.h"
#include "core/analysis/lasting_levels.h"
#include "core/analysis/layer_change.h"
#include "core/analysis/median.h"
#include "core/analysis/op_changes.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "core/views/units.h"

namespace stepscope {
namespace {

constexpr double kDefaultMinShift = 0.05;
constexpr size_t kMostExplained = 3;

Evidence EvidenceOf(Aggregate aggregate, const Plateau& plateau) {
  const uint64_t samples = std::min<uint64_t>(
      aggregate.stats.summary().traced_steps(), plateau.end - plateau.begin);
  return Evidence{.aggregate = std::move(aggregate), .traced_samples = samples};
}

// The plateau at `index`, and those beyond it in `direction` that are within
// `reach_us` of it.
Plateau Widened(std::span<const Plateau> plateaus, size_t index, int direction,
                double reach_us) {
  Plateau wide = plateaus[index];
  for (index += direction;
       index < plateaus.size() &&
       std::abs(plateaus[index].mean_us - wide.mean_us) <= reach_us;
       index += direction) {
    wide.begin = std::min(wide.begin, plateaus[index].begin);
    wide.end = std::max(wide.end, plateaus[index].end);
  }
  return wide;
}

// Empty unless that holds most of the shift. Traces seldom reach there.
std::string BetweenStepsSentence(std::span<const SeriesStep> steps,
                                 const Plateau& before, const Plateau& after) {
  const auto between_us = [&](const Plateau& plateau) {
    std::vector<double> times_us;
    for (size_t i = plateau.begin; i < plateau.end; ++i)
      times_us.push_back(steps[i].between_us);
    return Median(std::move(times_us));
  };
  const double before_us = between_us(before);
  const double after_us = between_us(after);
  if ((after_us - before_us) / (after.mean_us - before.mean_us) <= 0.5)
    return "";
  return absl::StrFormat(
      " Most of it is spent between steps: %s a step against %s.",
      FormatMicros(after_us), FormatMicros(before_us));
}

// Fills in what the traces show, and gives that in sentences.
std::string Explain(const Evidence& before, const Evidence& after,
                    v1::Shift& shift) {
  // Of the shift, what all traced ops or the first must show.
  constexpr double kLeastTracedShare = 0.25;
  // One trace differs from the next by a tenth or so.
  constexpr double kLeastShiftForOneTrace = 0.2;
  constexpr char kTooFew[] =
      " The traced steps are too few to show where it lies.";
  if (before.traced_samples == 0 || after.traced_samples == 0) return "";
  const double shift_us = shift.after_us() - shift.before_us();
  *shift.mutable_breakdown() = BreakdownChangeOf(before, after);
  if (const auto memory = PeakMemoryChangeOf(before, after))
    *shift.mutable_peak_memory() = *memory;
  if (std::min(before.op_samples(), after.op_samples()) < 2 &&
      std::abs(shift.relative_change()) < kLeastShiftForOneTrace)
    return kTooFew;
  std::string words;
  if (const auto layer = LocateChange(before, after, shift_us)) {
    *shift.mutable_layer() = *layer;
    words = LayerSentence(*layer);
  }
  OpChanges(before, after)
      .FillLeading(
          shift.relative_change() > 0 ? +1 : -1,
          [](const OpChanges::Entry& entry) {
            return entry.verdict != v1::VERDICT_WITHIN_NOISE;
          },
          *shift.mutable_ops());
  const double op_us =
      shift.ops().empty() ? 0 : shift.ops(0).self_time().change_us();
  const v1::TimeChange traced =
      TimeChangeOf(Mean::OfOpSteps(before), Mean::OfOpSteps(after));
  const double idle_us = shift.breakdown().idle().change_us();
  const auto shows = [&](double us) {
    return us / shift_us >= kLeastTracedShare;
  };
  const bool all_ops_show = traced.verdict() != v1::VERDICT_WITHIN_NOISE &&
                            shows(traced.change_us() - idle_us);
  if (!shift.has_layer() && !shows(op_us) && !all_ops_show) {
    shift.clear_ops();
    if (shows(idle_us) &&
        shift.breakdown().idle().verdict() != v1::VERDICT_WITHIN_NOISE) {
      return absl::StrCat(" In the traced steps, idle time changed by ",
                          FormatMicros(std::abs(idle_us)), " a step.");
    }
    if (!traced.has_change_low_us() || shows(traced.change_low_us()) ||
        shows(traced.change_high_us()))
      return kTooFew;
    return " The traced steps do not show this change, so it may lie between "
           "steps or in those that were not traced.";
  }
  if (!shift.ops().empty()) {
    absl::StrAppendFormat(
        &words, " The op that changed most is %s, by %s a step.",
        OpInWords(shift.ops(0).name()), FormatMicros(std::abs(op_us)));
  }
  return words;
}

std::string MessageOf(const v1::Shift& shift, int64_t time_us,
                      bool follows_spell) {
  const bool slower = shift.relative_change() > 0;
  const std::string_view outcome = !slower || shift.is_ongoing_slowdown() ? ""
                                   : follows_spell
                                       ? ", after a brief spell of faster steps"
                                       : ", and has since recovered";
  return absl::StrFormat(
      "Step time of run %s %s by %s at %s%s, from %s to %s%s.", shift.run(),
      slower ? "rose" : "fell",
      FormatFraction(std::abs(shift.relative_change())),
      shift.has_step() ? absl::StrCat("step ", shift.step(), ", ") : "",
      FormatUtc(absl::FromUnixMicros(time_us)), FormatMicros(shift.before_us()),
      FormatMicros(shift.after_us()), outcome);
}

}  // namespace

absl::StatusOr<ShiftSearch> ShiftSearch::For(
    const v1::FindShiftsRequest& request) {
  if (!std::isfinite(request.min_shift()) || request.min_shift() < 0) {
    return absl::InvalidArgumentError(
        "min_shift must be a fraction of 0 or more, such as 0.05");
  }
  return ShiftSearch(request.has_min_shift() ? request.min_shift()
                                             : kDefaultMinShift);
}

std::vector<Plateau> ShiftSearch::PlateausOf(
    std::span<const SeriesStep> steps) const {
  if (steps.size() < 2 * kLeastLevelSteps) return {};
  std::vector<double> durations_us;
  durations_us.reserve(steps.size());
  for (const SeriesStep& step : steps) durations_us.push_back(step.duration_us);
  return FindPlateaus(durations_us, min_shift_);
}

absl::Status ShiftSearch::AddRun(std::string_view run,
                                 std::span<const SeriesStep> steps,
                                 std::span<const Plateau> plateaus,
                                 std::optional<Traces> traces) {
  steps_ += steps.size();
  if (plateaus.empty()) {
    ++short_runs_;
    return absl::OkStatus();
  }
  const auto size_us = [&](size_t i) {
    return i == 0 ? 0 : std::abs(plateaus[i].mean_us - plateaus[i - 1].mean_us);
  };
  const size_t greatest = std::ranges::max(
      std::views::iota(size_t{0}, plateaus.size()), {}, size_us);
  const bool is_first_run = explained_ == 0;
  const std::vector<double> lasting_us = LastingLevelsUs(steps, plateaus);
  double least_since_us = lasting_us.back();
  for (size_t i = plateaus.size() - 1; i > 0; --i) {
    const Plateau& before = plateaus[i - 1];
    const Plateau& after = plateaus[i];
    const SeriesStep& first = steps[after.begin];
    least_since_us = std::min(least_since_us, lasting_us[i]);
    v1::Shift& shift = shifts_.emplace_back();
    shift.set_run(run);
    if (first.number) shift.set_step(*first.number);
    *shift.mutable_time() = ToTimestamp(first.time_us);
    shift.set_before_us(before.mean_us);
    shift.set_after_us(after.mean_us);
    shift.set_relative_change(after.mean_us / before.mean_us - 1);
    shift.set_steps_before(before.end - before.begin);
    shift.set_steps_after(after.end - after.begin);
    const auto is_slower = [&](double level_us) {
      return level_us / lasting_us[i - 1] - 1 >= min_shift_;
    };
    if (after.mean_us > before.mean_us && is_slower(least_since_us)) {
      shift.set_is_ongoing_slowdown(true);
      shift.set_lost_us(least_since_us - lasting_us[i - 1]);
    }
    std::string cause;
    if (traces &&
        (explained_++ < kMostExplained || (is_first_run && i == greatest))) {
      const auto read = [&](const Sides<Plateau>& levels) {
        return traces->read(
            {Stretch::Of(steps, traces->are_the_series, levels[0]),
             Stretch::Of(steps, traces->are_the_series, levels[1])});
      };
      Sides<Plateau> levels = {before, after};
      ASSIGN_OR_RETURN(Sides<Aggregate> sides, read(levels));
      // Small shifts may have cut off a level too short to hold a trace.
      const double reach_us = kSameSideShare * size_us(i);
      bool is_wider = false;
      for (const size_t side : {0, 1}) {
        if (sides[side].stats.summary().traced_steps() > 0) continue;
        const Plateau wide =
            Widened(plateaus, i - 1 + side, side == 0 ? -1 : +1, reach_us);
        is_wider |=
            wide.begin != levels[side].begin || wide.end != levels[side].end;
        levels[side] = wide;
      }
      if (is_wider) {
        ASSIGN_OR_RETURN(sides, read(levels));
      }
      cause = Explain(EvidenceOf(std::move(sides[0]), levels[0]),
                      EvidenceOf(std::move(sides[1]), levels[1]), shift);
      if (!shift.has_breakdown()) ++unexplained_;
    }
    // Where ops show the change, the loop only waits for them between steps.
    if (!shift.has_layer() && shift.ops().empty()) {
      std::string between = BetweenStepsSentence(steps, before, after);
      if (!between.empty()) cause = std::move(between);
    }
    shift.set_message(
        MessageOf(shift, first.time_us, !is_slower(after.mean_us)) + cause);
  }
  return absl::OkStatus();
}

v1::FindShiftsResponse ShiftSearch::Finish() {
  v1::FindShiftsResponse reply;
  reply.set_steps(steps_);
  if (steps_ == 0) {
    AddNote(v1::NOTE_CODE_NO_STEPS, 0,
            "The selection holds no single steps after warm-up.",
            *reply.mutable_notes());
  } else if (short_runs_ > 0) {
    AddNote(v1::NOTE_CODE_TOO_FEW_STEPS, short_runs_,
            absl::StrCat(Counted(short_runs_, "run has", "runs have"),
                         " fewer than ", 2 * kLeastLevelSteps,
                         " steps after warm-up, too few to show a shift."),
            *reply.mutable_notes());
  }
  if (sampled_runs_ > 0) {
    AddNote(v1::NOTE_CODE_STEPS_SAMPLED, steps_,
            "This history is long, so it was searched at even intervals and "
            "where its pace changes most. To search every step of a shorter "
            "range, give --since and --until.",
            *reply.mutable_notes());
  }
  if (unexplained_ > 0) {
    AddNote(v1::NOTE_CODE_TOO_FEW_STEPS, unexplained_,
            absl::StrCat(Counted(unexplained_, "shift has", "shifts have"),
                         " no comparison of ops, for want of traced steps "
                         "just before and after."),
            *reply.mutable_notes());
  }
  std::ranges::reverse(shifts_);
  std::ranges::stable_sort(shifts_, {}, [](const v1::Shift& shift) {
    return std::pair(shift.time().seconds(), shift.time().nanos());
  });
  const size_t added = ReplyBudget().Append(
      shifts_.size(), *reply.mutable_shifts(),
      [&](size_t i, v1::Shift& out) { out = std::move(shifts_[i]); });
  AddReplyCutNote(shifts_.size() - added, "shift", "shifts",
                  *reply.mutable_notes());
  return reply;
}

}  // namespace stepscope
