#include "service/query/shift_query.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <span>
#include <string_view>
#include <vector>

#include "core/base/status_macros.h"
#include "service/query/item_room.h"
#include "service/query/profile_reader.h"
#include "service/query/step_sampler.h"
#include "service/tables/records.h"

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

// Adds a few workers' unfolded traces that have the times and the numbers.
absl::Status AddNumberedRecords(Transaction& transaction,
                                const SelectedRun& run, const Stretch& stretch,
                                Profile& profile) {
  constexpr size_t kMostWorkers = 8;
  RecordBatch batch(profile.stats, profile.catalog);
  const auto add = [&](const Record& record, std::string_view events) {
    const std::optional<int64_t> number = record.key.number;
    if (record.warmup || !record.figures || !number ||
        *number < stretch.first_number.value_or(INT64_MIN) ||
        *number > stretch.last_number.value_or(INT64_MAX))
      return absl::OkStatus();
    return batch.Add(record, events);
  };
  const size_t count = std::min(run.workers.size(), kMostWorkers);
  for (size_t i = 0; i < count; ++i) {
    const int64_t id = run.workers[i * run.workers.size() / count].id;
    RETURN_IF_ERROR(ForEachRecord(transaction, run.row.id, {id, id},
                                  {stretch.start_us, stretch.end_us},
                                  Events::kRead, add));
  }
  return absl::OkStatus();
}

absl::StatusOr<Profile> ReadStretch(Context& context, Transaction& transaction,
                                    const SelectedRun& run,
                                    const Stretch& stretch) {
  // Without the instants that it shares with its neighbours.
  const int64_t start_us = stretch.start_us + (stretch.first_number ? 1 : 0);
  const int64_t end_us = stretch.end_us - (stretch.last_number ? 1 : 0);
  ASSIGN_OR_RETURN(Profile by_time,
                   SampleProfile(context, transaction, run,
                                 {start_us, std::max(start_us, end_us)}));
  if (run.row.activity.traced_steps == 0 ||
      (!stretch.first_number && !stretch.last_number))
    return by_time;
  // Numbers are the surer guide, as workers push their files at different
  // times. But folded steps have lost them.
  Profile by_number{.catalog = by_time.catalog, .graph = by_time.graph};
  RETURN_IF_ERROR(AddNumberedRecords(transaction, run, stretch, by_number));
  const uint64_t enough = std::min<uint64_t>(
      kLeastLevelSteps, by_time.stats.summary().traced_steps());
  if (by_number.stats.summary().traced_steps() < enough) return by_time;
  return by_number;
}

absl::Status SearchRun(Context& context, Transaction& transaction,
                       const SelectedRun& run, Range range, size_t most_minutes,
                       ItemRoom& step_room, ShiftSearch& search) {
  StepSampler sampler(transaction, run, range, step_room);
  RETURN_IF_ERROR(sampler.ReadOverview(most_minutes));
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
  return search.AddRun(run.row.name, steps, plateaus,
                       /*has_traces=*/run.row.activity.traced_steps > 0,
                       [&](const Stretch& stretch) {
                         return ReadStretch(context, transaction, run, stretch);
                       });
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
  selection.NoteExpiry(kept_from_us, *reply.mutable_notes());
  return reply;
}

}  // namespace stepscope
