#include "service/query/shift_query.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "core/base/status_macros.h"
#include "service/query/item_room.h"
#include "service/query/shift_sides.h"
#include "service/query/step_links.h"
#include "service/query/step_sampler.h"
#include "service/query/step_shelf.h"

namespace stepscope {
namespace {

// For all runs together.
constexpr size_t kMostMinutes = 512;
// Each round narrows the unread time around a shift several times over.
constexpr int kMostRounds = 4;
constexpr size_t kMostPlacedShifts = 4;
constexpr size_t kBytesPerShift = 1 << 10;

// Reads what lies between the steps around the newest shifts. False if that was
// all read already.
absl::StatusOr<bool> ReadAroundShifts(std::span<const SeriesStep> steps,
                                      std::span<const Plateau> plateaus,
                                      StepSampler& sampler) {
  bool added = false;
  for (const Plateau& after : plateaus | std::views::drop(1) |
                                  std::views::reverse |
                                  std::views::take(kMostPlacedShifts)) {
    // Between the very two steps, and as far as noise may have misplaced it.
    // Both plateaus have at least so many steps.
    for (const size_t reach : {size_t{1}, kLeastLevelSteps}) {
      ASSIGN_OR_RETURN(
          const bool more,
          sampler.ReadCloser({steps[after.begin - reach].time_us,
                              steps[after.begin + reach - 1].time_us + 1}));
      added |= more;
    }
  }
  return added;
}

absl::Status SearchRun(Context& context, Transaction& transaction,
                       const SelectedRun& run, Range range, size_t most_minutes,
                       ItemRoom& step_room, ShiftSearch& search) {
  StepSampler sampler(transaction, run, range, step_room);
  RETURN_IF_ERROR(sampler.ReadOverview(most_minutes, search.min_shift()));
  if (sampler.skips_minutes()) search.CountSampledRun();
  std::vector<SeriesStep> steps;
  std::vector<Plateau> plateaus;
  for (int round = 0;; ++round) {
    steps = sampler.Series();
    plateaus = search.PlateausOf(steps);
    if (round == kMostRounds) break;
    ASSIGN_OR_RETURN(const bool added,
                     ReadAroundShifts(steps, plateaus, sampler));
    if (!added) break;
  }
  const auto read = [&](const Sides<Stretch>& stretches) {
    return ReadShiftSides(context, transaction, run, range, stretches);
  };
  std::optional<ShiftSearch::Traces> traces;
  if (run.row.activity.traced_steps > 0)
    traces.emplace(sampler.is_traced(), read);
  return search.AddRun(run.row.name, steps, plateaus, traces);
}

}  // namespace

absl::StatusOr<v1::FindShiftsResponse> SearchShifts(Context& context,
                                                    Transaction& transaction,
                                                    const Selection& selection,
                                                    ShiftSearch search) {
  const int64_t kept_from_us = selection.calendar.StepsKeptFromUs();
  Range range = selection.range.value_or(Range());
  range.start_us = std::max(range.start_us, kept_from_us);
  std::vector<const SelectedRun*> runs;
  for (const SelectedRun& run : selection.runs) {
    if (run.HasStepsIn(range)) runs.push_back(&run);
  }
  std::ranges::stable_sort(runs, std::greater(), [](const SelectedRun* run) {
    return run->row.activity.last_time_us;
  });
  ItemRoom step_room(context, StepSampler::kBytesPerStep);
  ItemRoom shift_room(context, kBytesPerShift);
  for (const SelectedRun* run : runs) {
    RETURN_IF_ERROR(SearchRun(context, transaction, *run, range,
                              kMostMinutes / runs.size(), step_room, search));
    RETURN_IF_ERROR(shift_room.Reserve(search.shift_count()));
  }
  v1::FindShiftsResponse reply = search.Finish();
  for (const SelectedRun* run : NewestRuns(selection)) {
    if (std::ranges::count(reply.shifts(), run->row.name, &v1::Shift::run) == 0)
      continue;
    ASSIGN_OR_RETURN(const StepShelf shelf,
                     StepShelf::Read(context, transaction, selection, *run));
    LinkShifts(shelf, reply);
  }
  selection.NoteExpiry(kept_from_us, *reply.mutable_notes());
  return reply;
}

}  // namespace stepscope
