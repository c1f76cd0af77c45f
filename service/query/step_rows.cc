#include "service/query/step_rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/record/timing.h"
#include "core/views/conversions.h"
#include "service/tables/records.h"
#include "service/tables/workers.h"

namespace stepscope {
namespace {

using Place = StepPlace<std::string_view>;

// How far apart a step's trace and its timing may be filed.
constexpr int64_t kJoinUs = kUsPerMinute;

bool Precedes(const Place& a, const Place& b, bool backwards) {
  return backwards ? b < a : a < b;
}

bool MayJoin(const ListedEntry& listed) {
  const Activity& activity = listed.worker->activity;
  return listed.entry.number && activity.traced_steps > 0 &&
         activity.timed_steps > 0;
}

// `a` is not later than `b`.
bool AreOneStep(const ListedEntry& a, const ListedEntry& b) {
  return a.worker == b.worker && a.entry.number == b.entry.number &&
         a.entry.busy_ps.has_value() != b.entry.busy_ps.has_value() &&
         b.entry.time_us - a.entry.time_us <= kJoinUs;
}

// Ranges that hold `ids`, and not many others.
std::vector<WorkerIds> RangesAround(const absl::btree_set<int64_t>& ids) {
  constexpr int64_t kMostGap = 8;
  std::vector<WorkerIds> ranges;
  for (const int64_t id : ids) {
    if (ranges.empty() || id - ranges.back().last > kMostGap)
      ranges.push_back({id, id});
    ranges.back().last = id;
  }
  return ranges;
}

}  // namespace

void FillStepRow(const StepRow& row, v1::StepRow& out) {
  const ListedEntry& listed = row.listed;
  out.set_run(listed.run->name);
  out.set_worker(listed.worker->name);
  if (listed.entry.number) out.set_step(*listed.entry.number);
  *out.mutable_time() = ToTimestamp(listed.entry.time_us);
  out.set_duration_us(PsToUs(listed.entry.duration_ps));
  if (listed.entry.examples) out.set_examples(*listed.entry.examples);
  if (listed.entry.tokens) out.set_tokens(*listed.entry.tokens);
  if (listed.entry.input_ps) out.set_input_us(PsToUs(*listed.entry.input_ps));
  const auto& parts_ps = listed.entry.parts_ps;
  out.set_between_steps_us(PsToUs(parts_ps[Timing::kBetween]));
  out.set_garbage_collection_us(PsToUs(parts_ps[Timing::kCollection]));
  out.set_compilation_us(PsToUs(parts_ps[Timing::kCompilation]));
  out.set_location(listed.entry.label);
  const ListedEntry& trace = row.trace ? *row.trace : listed;
  if (trace.entry.busy_ps) {
    *out.mutable_breakdown() =
        ToBreakdown(StepFigures{.duration_ps = trace.entry.duration_ps,
                                .busy_ps = *trace.entry.busy_ps,
                                .unknown_ps = trace.entry.unknown_ps});
  }
  out.set_warmup(listed.warmup || trace.warmup);
}

// Keeps the first few of the entries that it is offered.
class StepRowReader::Batch {
 public:
  Batch(size_t size, Range range, std::optional<Place> after, bool backwards)
      : size_(size), wanted_(range), after_(after), backwards_(backwards) {
    if (after && backwards)
      wanted_.end_us = std::min(range.end_us, after->time_us + 1);
    if (after && !backwards)
      wanted_.start_us = std::max(range.start_us, after->time_us);
  }

  // No entry of another time would be kept.
  Range wanted() const { return wanted_; }

  void Offer(const ListedEntry& listed) {
    if (!wanted_.Contains(listed.entry.time_us) ||
        (after_ && !Precedes(*after_, listed.place(), backwards_)))
      return;
    const auto precedes = [&](const ListedEntry& a, const ListedEntry& b) {
      return Precedes(a.place(), b.place(), backwards_);
    };
    if (heap_.size() == size_) {
      if (!precedes(listed, heap_.front())) return;
      std::ranges::pop_heap(heap_, precedes);
      heap_.pop_back();
    }
    heap_.push_back(listed);
    std::ranges::push_heap(heap_, precedes);
    if (heap_.size() < size_) return;
    const int64_t last_us = heap_.front().entry.time_us;
    if (backwards_) {
      wanted_.start_us = last_us;
    } else {
      wanted_.end_us = last_us + 1;
    }
  }

  // The last entry's, unless the batch has all that there are.
  std::optional<Place> end() const {
    if (heap_.size() < size_) return std::nullopt;
    return heap_.front().place();
  }
  // In no particular order.
  std::span<const ListedEntry> entries() const { return heap_; }

 private:
  const size_t size_;
  Range wanted_;
  const std::optional<Place> after_;
  const bool backwards_;
  std::vector<ListedEntry> heap_;  // The last is on top.
};

StepRowReader::StepRowReader(Context& context, Transaction& transaction,
                             const Selection& selection,
                             const StepBookmark& bookmark, Range range,
                             bool backwards)
    : context_(context),
      transaction_(transaction),
      bookmark_(bookmark),
      range_(range),
      backwards_(backwards),
      skip_warmup_(selection.skip_warmup),
      // With the slack of growing vectors.
      batch_room_(context, 4 * sizeof(ListedEntry) + 2 * sizeof(StepRow)),
      namesake_room_(context, 3 * sizeof(ListedEntry)) {
  for (const SelectedRun& run : selection.runs) {
    if (run.HasStepsIn(range)) runs_.push_back({.selected = &run});
  }
  std::ranges::sort(runs_, {}, [&](const Run& run) {
    const Activity& activity = run.selected->row.activity;
    return backwards ? -activity.last_time_us : activity.first_time_us;
  });
}

absl::StatusOr<std::vector<StepRow>> StepRowReader::Read(size_t count) {
  constexpr size_t kLargeBatch = 8192;
  std::optional<Place> after;
  if (bookmark_.last) after = bookmark_.last->As<std::string_view>();
  std::vector<StepRow> rows;
  // Two entries may make one row, and many in a row may be traces with timings.
  for (size_t size = 2 * count; rows.size() < count;
       size = std::max(size, std::min(8 * size, kLargeBatch))) {
    RETURN_IF_ERROR(batch_room_.Reserve(size));
    Batch batch(size, range_, after, backwards_);
    absl::flat_hash_map<const RunRow*, const Run*> opened;
    for (Run& run : runs_) {
      if (!run.selected->HasStepsIn(batch.wanted())) continue;
      RETURN_IF_ERROR(ReadWorkers(run));
      opened[&run.selected->row] = &run;
      RETURN_IF_ERROR(Offer(run, Table::kRecords, batch));
      RETURN_IF_ERROR(Offer(run, Table::kBlocks, batch));
    }
    absl::flat_hash_map<const Run*, std::vector<ListedEntry>> joinable;
    for (const ListedEntry& listed : batch.entries()) {
      if (MayJoin(listed)) {
        joinable[opened[listed.run]].push_back(listed);
      } else {
        rows.push_back({.listed = listed});
      }
    }
    for (const auto& [run, entries] : joinable)
      RETURN_IF_ERROR(Join(*run, entries, rows));
    after = batch.end();
    if (!after) break;
  }
  std::ranges::sort(rows, [&](const StepRow& a, const StepRow& b) {
    return Precedes(a.listed.place(), b.listed.place(), backwards_);
  });
  rows.resize(std::min(rows.size(), count));
  return rows;
}

absl::StatusOr<StepRow> StepRowReader::RowOf(const ListedEntry& listed) {
  std::vector<StepRow> rows;
  const auto run = std::ranges::find(
      runs_, listed.run, [](const Run& own) { return &own.selected->row; });
  if (run != runs_.end() && MayJoin(listed)) {
    RETURN_IF_ERROR(ReadWorkers(*run));
    RETURN_IF_ERROR(Join(*run, {&listed, 1}, rows));
  }
  return rows.empty() ? StepRow{.listed = listed} : rows.front();
}

absl::Status StepRowReader::ReadWorkers(Run& run) {
  constexpr size_t kBytesPerWorker = 1 << 10;
  if (!run.workers.empty()) return absl::OkStatus();
  std::span<const WorkerRow> workers = run.selected->workers;
  if (workers.empty()) {
    const RunRow& row = run.selected->row;
    RETURN_IF_ERROR(context_.reserve_memory(row.workers * kBytesPerWorker));
    ASSIGN_OR_RETURN(run.read_workers, ListWorkers(transaction_, row.id));
    workers = run.read_workers;
  }
  for (const WorkerRow& worker : workers) run.workers[worker.id] = &worker;
  return absl::OkStatus();
}

absl::Status StepRowReader::Scan(const Run& run, Table table, WorkerIds ids,
                                 Range range, Visitor visit) {
  const RunRow& row = run.selected->row;
  const int64_t end_serial = bookmark_.EndSerialOf(row.id);
  const auto add = [&](int64_t worker_id, const StepEntry& entry, bool warmup) {
    if (entry.is_phase || !range.Contains(entry.time_us) ||
        entry.serial >= end_serial || (warmup && skip_warmup_) ||
        (number_ && entry.number != number_))
      return;
    const auto worker = run.workers.find(worker_id);
    if (worker != run.workers.end())
      visit({&row, worker->second, entry, warmup});
  };
  const Range minutes{WindowStart(Level::kMinute, range.start_us),
                      range.end_us};
  if (table == Table::kBlocks) {
    return ForEachStepIn(transaction_, row.id, ids, minutes,
                         [&](int64_t worker_id, const StepEntry& entry) {
                           add(worker_id, entry, /*warmup=*/false);
                           return absl::OkStatus();
                         });
  }
  std::vector<StepEntry> entries;
  return ForEachRecord(transaction_, row.id, ids, minutes, Events::kOmit,
                       [&](const Record& record, std::string_view) {
                         entries.clear();
                         AppendEntries(record, entries);
                         for (const StepEntry& entry : entries)
                           add(record.worker_id, entry, record.warmup);
                         return absl::OkStatus();
                       });
}

absl::Status StepRowReader::Offer(const Run& run, Table table, Batch& batch) {
  const WorkerIds ids = run.selected->ids();
  const auto find = table == Table::kBlocks ? FindStepMinute : FindRecordMinute;
  Range unread = batch.wanted();
  for (int64_t length_us = kUsPerMinute; run.selected->HasStepsIn(unread);) {
    ASSIGN_OR_RETURN(
        const std::optional<int64_t> minute_us,
        find(transaction_, run.selected->row.id, ids,
             {WindowStart(Level::kMinute, unread.start_us), unread.end_us},
             backwards_));
    if (!minute_us) break;
    const int64_t start_us =
        backwards_ ? *minute_us + kUsPerMinute - length_us : *minute_us;
    const Range part{std::max(start_us, unread.start_us),
                     std::min(start_us + length_us, unread.end_us)};
    RETURN_IF_ERROR(Scan(run, table, ids, part, [&](const ListedEntry& listed) {
      batch.Offer(listed);
    }));
    unread = backwards_ ? Range{batch.wanted().start_us, part.start_us}
                        : Range{part.end_us, batch.wanted().end_us};
    // Each look at records passes over the keys of all, so there must be few.
    if (table == Table::kRecords) length_us *= 2;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ListedEntry>> StepRowReader::ReadNamesakes(
    const Run& run, std::span<const ListedEntry> entries) {
  absl::flat_hash_set<std::pair<const WorkerRow*, std::optional<int64_t>>>
      steps;
  absl::btree_set<int64_t> worker_ids;
  Range range{kEndOfTimeUs, 0};
  for (const ListedEntry& listed : entries) {
    steps.emplace(listed.worker, listed.entry.number);
    worker_ids.insert(listed.worker->id);
    // An earlier partner may itself be taken by one that is earlier still.
    range = {std::min(range.start_us, listed.entry.time_us - 2 * kJoinUs),
             std::max(range.end_us, listed.entry.time_us + kJoinUs + 1)};
  }
  range.start_us = std::max<int64_t>(range.start_us, 0);
  std::vector<ListedEntry> namesakes;
  absl::Status room;
  for (const WorkerIds ids : RangesAround(worker_ids)) {
    for (const Table table : {Table::kRecords, Table::kBlocks}) {
      RETURN_IF_ERROR(
          Scan(run, table, ids, range, [&](const ListedEntry& listed) {
            if (!steps.contains({listed.worker, listed.entry.number})) return;
            room.Update(namesake_room_.Reserve(namesakes.size() + 1));
            if (room.ok()) namesakes.push_back(listed);
          }));
      RETURN_IF_ERROR(room);
    }
  }
  return namesakes;
}

absl::Status StepRowReader::Join(const Run& run,
                                 std::span<const ListedEntry> entries,
                                 std::vector<StepRow>& rows) {
  ASSIGN_OR_RETURN(std::vector<ListedEntry> all, ReadNamesakes(run, entries));
  std::ranges::sort(all, {}, [](const ListedEntry& listed) {
    const StepEntry& entry = listed.entry;
    return std::tie(listed.worker->id, entry.number, entry.time_us,
                    entry.busy_ps, entry.duration_ps, entry.serial,
                    entry.index);
  });
  absl::flat_hash_set<std::pair<int64_t, int64_t>> wanted;
  for (const ListedEntry& listed : entries)
    wanted.emplace(listed.entry.serial, listed.entry.index);
  for (size_t i = 0; i < all.size(); ++i) {
    StepRow row{.listed = all[i]};
    if (i + 1 < all.size() && AreOneStep(all[i], all[i + 1])) {
      row.trace = all[++i];
      if (row.listed.entry.busy_ps) std::swap(row.listed, *row.trace);
    }
    if (wanted.contains({row.listed.entry.serial, row.listed.entry.index}))
      rows.push_back(row);
  }
  return absl::OkStatus();
}

}  // namespace stepscope
