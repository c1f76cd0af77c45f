#include "service/query/slowest_steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <queue>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/record/stint.h"
#include "core/stats/step_summary.h"
#include "service/tables/step_blocks.h"
#include "service/tables/windows.h"
#include "service/tables/workers.h"

namespace stepscope {
namespace {

class Search {
 public:
  Search(Transaction& transaction, const Selection& selection,
         const SelectedRun& run, Range range, RankBy by, size_t count)
      : transaction_(transaction),
        selection_(selection),
        run_(run),
        range_({std::max(range.start_us, selection.calendar.StepsKeptFromUs()),
                range.end_us}),
        by_(by),
        count_(count) {}

  absl::StatusOr<std::vector<ListedEntry>> Run(WorkerIds ids) && {
    if (count_ == 0 || !run_.HasStepsIn(range_)) return std::move(best_);
    RETURN_IF_ERROR(ReadRecords(ids));
    RETURN_IF_ERROR(QueueWindows(ids, Level::kDay, range_));
    while (!windows_.empty()) {
      const auto [most, window] = windows_.top();
      windows_.pop();
      if (best_.size() == count_ && most <= KeyOf(best_.front().entry)) break;
      const WorkerIds one{window.worker_id, window.worker_id};
      const Range part = Intersection(window.span().range, range_);
      RETURN_IF_ERROR(window.level == Level::kDay
                          ? QueueWindows(one, Level::kHour, part)
                          : ReadBlocks(one, part));
    }
    std::ranges::sort(best_, Leads{this});
    return std::move(best_);
  }

 private:
  struct Leads {
    bool operator()(const ListedEntry& a, const ListedEntry& b) const {
      return std::pair(-search->KeyOf(a.entry), a.place()) <
             std::pair(-search->KeyOf(b.entry), b.place());
    }

    const Search* search;
  };

  int64_t KeyOf(const StepEntry& entry) const {
    if (by_ == RankBy::kNewestLocated) return entry.time_us;
    return by_ == RankBy::kWork ? entry.work_ps() : entry.duration_ps;
  }

  // No step of `steps` has a greater key.
  int64_t MostOf(const StepSummary& steps) const {
    if (by_ == RankBy::kNewestLocated) return steps.last_time_us;
    if (by_ == RankBy::kDuration || !steps.has_all_work())
      return steps.step_time_ps().stat().max();
    return std::max(steps.work_ps[0].stat().max(),
                    steps.work_ps[1].stat().max());
  }

  void Offer(int64_t worker_id, const StepEntry& entry, bool warmup) {
    if (entry.is_phase || !range_.Contains(entry.time_us) ||
        (by_ == RankBy::kNewestLocated && entry.label.empty()) ||
        (best_.size() == count_ && KeyOf(entry) < KeyOf(best_.front().entry)))
      return;
    const WorkerRow* worker = run_.FindWorker(worker_id);
    if (worker == nullptr ||
        (entry.busy_ps && worker->activity.timed_steps > 0))
      return;
    best_.push_back({&run_.row, worker, entry, warmup});
    std::ranges::push_heap(best_, Leads{this});
    if (best_.size() <= count_) return;
    std::ranges::pop_heap(best_, Leads{this});
    best_.pop_back();
  }

  static Range Minutes(Range range) {
    return {WindowStart(Level::kMinute, range.start_us), range.end_us};
  }

  absl::Status ReadRecords(WorkerIds ids) {
    std::vector<StepEntry> entries;
    return ForEachRecord(transaction_, run_.row.id, ids, Minutes(range_),
                         Events::kOmit,
                         [&](const Record& record, std::string_view) {
                           entries.clear();
                           if (selection_.Counts(record))
                             AppendEntries(record, entries);
                           for (const StepEntry& entry : entries)
                             Offer(record.worker_id, entry, record.warmup);
                           return absl::OkStatus();
                         });
  }

  absl::Status ReadBlocks(WorkerIds ids, Range range) {
    for (int64_t minute_us = Minutes(range).start_us; minute_us < range.end_us;
         minute_us += kUsPerMinute) {
      RETURN_IF_ERROR(ForEachStepIn(
          transaction_, run_.row.id, ids, {minute_us, minute_us + kUsPerMinute},
          [&](int64_t worker_id, const StepEntry& entry) {
            Offer(worker_id, entry, /*warmup=*/false);
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }

  absl::Status QueueWindows(WorkerIds ids, Level level, Range range) {
    const Activity& activity = run_.row.activity;
    range = Intersection(range,
                         {activity.first_time_us, activity.last_time_us + 1});
    for (int64_t start_us = WindowStart(level, range.start_us);
         start_us < range.end_us; start_us += LengthUs(level)) {
      RETURN_IF_ERROR(
          ForEachSummary(transaction_, run_.row.id, ids,
                         {level, {start_us, start_us + LengthUs(level)}},
                         [&](Window window, StepSummary& steps) {
                           if (run_.FindWorker(window.worker_id) != nullptr)
                             windows_.emplace(MostOf(steps), window);
                         }));
    }
    return absl::OkStatus();
  }

  Transaction& transaction_;
  const Selection& selection_;
  const SelectedRun& run_;
  const Range range_;
  const RankBy by_;
  const size_t count_;
  std::priority_queue<std::pair<int64_t, Window>> windows_;
  std::vector<ListedEntry> best_;  // A heap, with the least on top.
};

// A job compiles and tunes in its first few steps, not only in the first.
bool IsEarly(const WorkerRow& worker, const Timing& timing) {
  constexpr uint64_t kEarlySteps = 5;
  const StepKey* first = nullptr;
  worker.ForEachWarmup(&Warmups::timed, [&](const StepKey& key) {
    if (key.time_us <= timing.time_us && (first == nullptr || *first < key))
      first = &key;
  });
  return first != nullptr && first->number && timing.number &&
         static_cast<uint64_t>(*timing.number) -
                 static_cast<uint64_t>(*first->number) <
             kEarlySteps;
}

}  // namespace

absl::StatusOr<std::vector<ListedEntry>> ReadLeadingSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WorkerIds ids, Range range, RankBy by,
    size_t count) {
  return Search(transaction, selection, run, range, by, count).Run(ids);
}

absl::StatusOr<std::vector<SingleStep>> SampleLeadingSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, size_t index, Range range, RankBy by) {
  constexpr size_t kSteps = 48;
  const WorkerRow& worker = run.workers[index];
  // A worker may have no locations at all, so not all its time is searched.
  if (by == RankBy::kNewestLocated) {
    range.start_us = std::max(
        range.start_us,
        std::min(range.end_us, worker.activity.last_time_us) - kUsPerHour);
  }
  ASSIGN_OR_RETURN(std::vector<ListedEntry> entries,
                   ReadLeadingSteps(transaction, selection, run,
                                    {worker.id, worker.id}, range, by, kSteps));
  std::vector<SingleStep> steps;
  steps.reserve(entries.size());
  // Where numbers start again at each epoch, a low one is not always early.
  absl::flat_hash_map<std::optional<int64_t>, size_t> uses;
  for (const ListedEntry& listed : entries) ++uses[listed.entry.number];
  for (const ListedEntry& listed : entries) {
    steps.push_back(
        {listed.entry, IsEarly(worker, listed.entry) &&
                           uses[listed.entry.number] <=
                               std::max<size_t>(worker.stints.size(), 1)});
  }
  return steps;
}

}  // namespace stepscope
