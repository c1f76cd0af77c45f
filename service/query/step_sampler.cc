#include "service/query/step_sampler.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <ranges>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "service/query/pace_changes.h"
#include "service/tables/records.h"

namespace stepscope {
namespace {

// Workers come and go, so each part of the range gets its own few.
constexpr int64_t kParts = 16;
constexpr size_t kWorkersInPart = 4;
// Fast steps fill the budget in fewer minutes.
constexpr double kMostStepsOfWorker = 30'000;
constexpr size_t kLeastMinutes = 16;
// These bound the search for episodes between the minutes that are read.
constexpr size_t kLeastHours = 4;
constexpr size_t kMostPaceChanges = 16;

uint64_t StepsOf(const WorkerRow* worker) {
  return std::max(worker->activity.traced_steps, worker->activity.timed_steps);
}

bool IsActive(const WorkerRow& worker, Range range) {
  return worker.activity.first_time_us < range.end_us &&
         worker.activity.last_time_us >= range.start_us;
}

}  // namespace

StepSampler::StepSampler(Transaction& transaction, const SelectedRun& run,
                         Range range, ItemRoom& room)
    : transaction_(transaction), run_(run), ids_(run.ids()), room_(room) {
  const Activity& activity = run.row.activity;
  if (!activity.has_steps()) return;
  range_ = {std::max(range.start_us, activity.first_time_us),
            std::min(range.end_us, activity.last_time_us + 1)};
  if (!range_.empty()) ChooseWorkers();
}

void StepSampler::ChooseWorkers() {
  std::vector<const WorkerRow*> busiest;
  busiest.reserve(run_.workers.size());
  for (const WorkerRow& worker : run_.workers) busiest.push_back(&worker);
  std::ranges::stable_sort(busiest, std::greater(), StepsOf);
  const int64_t part_us = (range_.end_us - range_.start_us) / kParts + 1;
  absl::flat_hash_set<const WorkerRow*> chosen;
  for (int64_t start_us = range_.start_us; start_us < range_.end_us;
       start_us += part_us) {
    size_t active = 0;
    for (const WorkerRow* worker : busiest) {
      if (!IsActive(*worker, {start_us, start_us + part_us})) continue;
      if (chosen.insert(worker).second) workers_.push_back({.row = worker});
      if (++active == kWorkersInPart) break;
    }
  }
}

absl::Status StepSampler::ReadOverview(size_t most_minutes,
                                       double least_change) {
  if (workers_.empty()) return absl::OkStatus();
  std::vector<StepEntry> entries;
  for (Worker& worker : workers_) {
    RETURN_IF_ERROR(ForEachRecord(
        transaction_, run_.row.id, {worker.row->id, worker.row->id},
        {WindowStart(Level::kMinute, range_.start_us), range_.end_us},
        Events::kOmit, [&](const Record& record, std::string_view) {
          entries.clear();
          if (!record.warmup) AppendEntries(record, entries);
          for (const StepEntry& entry : entries)
            RETURN_IF_ERROR(Add(entry, worker));
          return absl::OkStatus();
        }));
  }

  const WorkerRow* first = workers_.front().row;
  const int64_t minutes =
      (first->activity.last_time_us - first->activity.first_time_us) /
          kUsPerMinute +
      1;
  const double affordable = kMostStepsOfWorker * static_cast<double>(minutes) /
                            static_cast<double>(StepsOf(first));
  const size_t wanted =
      std::max(static_cast<size_t>(
                   std::min(affordable, static_cast<double>(most_minutes))),
               kLeastMinutes);
  ASSIGN_OR_RETURN(const Spread spread, ReadSpread(range_, wanted));
  skips_minutes_ = !spread.is_whole;
  if (spread.is_whole) return absl::OkStatus();

  std::vector<int64_t> ids;
  ids.reserve(workers_.size());
  for (const Worker& worker : workers_) ids.push_back(worker.row->id);
  ASSIGN_OR_RETURN(
      const std::vector<Range> changes,
      FindPaceChanges(transaction_, run_.row.id, ids, range_,
                      kLeastHours + wanted / kLeastMinutes, least_change));
  for (const Range change : changes | std::views::take(kMostPaceChanges))
    RETURN_IF_ERROR(ReadCloser(change).status());
  return absl::OkStatus();
}

absl::StatusOr<bool> StepSampler::ReadCloser(Range range) {
  ASSIGN_OR_RETURN(const Spread spread, ReadSpread(range, kLeastMinutes));
  return spread.new_minutes > 0;
}

absl::StatusOr<StepSampler::Spread> StepSampler::ReadSpread(
    Range range, size_t most_minutes) {
  range.start_us = WindowStart(Level::kMinute, range.start_us);
  Spread spread;
  // A run may pause for days, so the stride shrinks until enough is found.
  int64_t stride_minutes = (range.end_us - range.start_us) / kUsPerMinute /
                               static_cast<int64_t>(most_minutes) +
                           1;
  for (; stride_minutes > 0 && 2 * spread.new_minutes < most_minutes;
       stride_minutes /= 2) {
    spread.is_whole = stride_minutes == 1;
    // The newest steps say whether a slowdown goes on.
    for (Range unread = range; !unread.empty();) {
      ASSIGN_OR_RETURN(const std::optional<int64_t> minute_us,
                       FindStepMinute(transaction_, run_.row.id, ids_, unread,
                                      /*last=*/true));
      if (!minute_us) break;
      unread.end_us = *minute_us - (stride_minutes - 1) * kUsPerMinute;
      if (!read_minutes_.insert(*minute_us).second) continue;
      RETURN_IF_ERROR(ReadMinute(*minute_us));
      ++spread.new_minutes;
    }
  }
  return spread;
}

absl::Status StepSampler::ReadMinute(int64_t minute_us) {
  for (Worker& worker : workers_) {
    if (!IsActive(*worker.row, {minute_us, minute_us + kUsPerMinute})) continue;
    RETURN_IF_ERROR(ForEachStepIn(
        transaction_, run_.row.id, {worker.row->id, worker.row->id},
        {minute_us, minute_us + kUsPerMinute},
        [&](int64_t, const StepEntry& entry) { return Add(entry, worker); }));
  }
  return absl::OkStatus();
}

absl::Status StepSampler::Add(const StepEntry& entry, Worker& worker) {
  if (entry.is_phase || !range_.Contains(entry.time_us))
    return absl::OkStatus();
  ++(entry.busy_ps ? traced_steps_ : timed_steps_);
  RETURN_IF_ERROR(room_.Reserve(traced_steps_ + timed_steps_));
  (entry.busy_ps ? worker.traced : worker.timed)
      .push_back({entry.time_us, entry.number, PsToUs(entry.duration_ps),
                  PsToUs(entry.parts_ps[Timing::kBetween])});
  return absl::OkStatus();
}

std::vector<SeriesStep> StepSampler::Series() const {
  std::vector<std::vector<SeriesStep>> steps;
  steps.reserve(workers_.size());
  for (const Worker& worker : workers_)
    steps.push_back(is_traced() ? worker.traced : worker.timed);
  return JoinWorkers(std::move(steps));
}

}  // namespace stepscope
