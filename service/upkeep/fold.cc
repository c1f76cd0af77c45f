#include "service/upkeep/fold.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/stats/stats_calculator.h"
#include "core/stats/step_summary.h"
#include "service/tables/calendar.h"
#include "service/tables/kept_steps.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/step_blocks.h"
#include "service/tables/windows.h"
#include "service/upkeep/kept_trace_update.h"
#include "service/upkeep/window_update.h"

namespace stepscope {
namespace {

// These bound a fold's memory, and how long commits wait behind its write.
constexpr int64_t kMaxWorkerRecords = 512;
constexpr int64_t kMaxRunRecords = 2048;
constexpr size_t kMaxRecordBytes = 16 << 20;
constexpr size_t kMaxLeafBytes = 16 << 20;
constexpr size_t kMaxWrittenBytes = 2 << 20;
constexpr size_t kMaxWorkers = 256;
// Every fold rewrites the run's windows. However large they are, this many
// workers share that cost.
constexpr size_t kMinWorkers = 4;
// About what an op takes in a decoded calculator.
constexpr size_t kLeafBytesPerOp = 400;

struct StoredRecord {
  Record record;
  std::string events;
};
using Records = std::vector<StoredRecord>;

// What both kinds of fold share. They read in several snapshots, so that none
// is held for long, and give up if another fold came between them.
class Folder {
 protected:
  Folder(Context& context, int64_t run_id)
      : context_(context), run_id_(run_id) {}

  bool IsStillValid() const {
    return run_ && std::pair(run_->incarnation, run_->folds) == folds_seen_;
  }

  // Calls `body` only if the fold is still valid. Another fold may also have
  // brought ids that our catalog lacks.
  absl::Status Read(Store::Body body) {
    return context_.store.Read([&](Transaction& transaction) {
      ASSIGN_OR_RETURN(run_, FindRun(transaction, run_id_));
      if (run_ && !folds_seen_) {
        folds_seen_ = {run_->incarnation, run_->folds};
        ASSIGN_OR_RETURN(calendar_, GetCalendar(transaction));
      }
      return IsStillValid() ? body(transaction) : absl::OkStatus();
    });
  }

  // `most`, or as many of this run's steps as are likely to be kept.
  int64_t RecordLimit(int64_t most) const {
    constexpr size_t kEventBytes = 4;
    constexpr int64_t kFewest = 128;  // A step may run few of the ops.
    const size_t step_bytes = kEventBytes * dictionary_.catalog.op_count() + 1;
    return std::clamp<int64_t>(kMaxRecordBytes / step_bytes, kFewest, most);
  }

  // Those that `list` visits, up to a size.
  absl::StatusOr<Records> ReadRecords(
      absl::FunctionRef<absl::Status(Transaction&, RecordVisitor)> list) {
    Records records;
    RETURN_IF_ERROR(Read([&](Transaction& transaction) {
      ASSIGN_OR_RETURN(dictionary_,
                       context_.registry.DictionaryOf(transaction, *run_));
      size_t bytes = 0;
      return list(
          transaction, [&](const Record& record, std::string_view events) {
            if (bytes < kMaxRecordBytes)
              records.push_back({record, std::string(events)});
            bytes += events.size() + record.timings.size() * sizeof(Timing);
            return absl::OkStatus();
          });
    }));
    return records;
  }

  bool IsKept(Level level, Owner owner, int64_t time_us) const {
    return time_us >= calendar_.KeptFromUs(level, owner);
  }

  Window FinestWindow(int64_t worker_id, const Record& record) const {
    const Owner owner = worker_id == kWholeRun ? Owner::kRun : Owner::kWorker;
    Level finest = Level::kLifetime;
    for (const Level level : kLevels) {
      if (IsKept(level, owner, record.key.time_us)) finest = level;
    }
    return {worker_id, finest, WindowStart(finest, record.key.time_us)};
  }

  bool IsInRunWindows(const Record& record) const {
    return record.serial < run_->folded_below_serial;
  }

  // Drops the first record whose window there is no room for, and all after it.
  // `windows` are those that the fold holds a calculator for.
  void KeepWhatFits(Records& records, std::set<Window>& windows) const {
    const size_t room =
        std::max<size_t>(2, kMaxLeafBytes / kLeafBytesPerOp /
                                (dictionary_.catalog.op_count() + size_t{1}));
    const auto end = std::ranges::find_if(records, [&](const auto& stored) {
      const Window window = FinestWindow(kWholeRun, stored.record);
      if (windows.size() < room) windows.insert(window);
      return !windows.contains(window);
    });
    records.erase(end, records.end());
  }

  // Adds up the records that go to the same windows, since a merge costs less
  // than many more additions. Calls `visit` with each sum and one of its
  // records.
  absl::Status AddUp(
      Records& records,
      absl::FunctionRef<void(const Record&, StatsCalculator&&)> visit) {
    const auto group_of = [&](const StoredRecord& stored) {
      return std::tuple(IsInRunWindows(stored.record),
                        FinestWindow(kWholeRun, stored.record));
    };
    std::ranges::stable_sort(records, {}, group_of);
    for (auto next = records.begin(); next != records.end();) {
      const Record& first = next->record;
      const auto end = std::ranges::upper_bound(next, records.end(),
                                                group_of(*next), {}, group_of);
      StatsCalculator added;
      for (RecordBatch batch(added, dictionary_.catalog); next != end; ++next) {
        RETURN_IF_ERROR(batch.Add(next->record, next->events));
        if (!IsInRunWindows(first))
          run_weight_ += Backlog::WeightOf(next->record);
      }
      visit(first, std::move(added));
    }
    return absl::OkStatus();
  }

  // Writes `run_windows_`, `kept_steps_` and what `write` adds. False if
  // another fold came first.
  absl::StatusOr<bool> Commit(absl::FunctionRef<void(Transaction&)> write) {
    RETURN_IF_ERROR(Read([&](Transaction& transaction) {
      const Options& options = context_.options;
      ASSIGN_OR_RETURN(kept_steps_,
                       KeptStepList::Read(
                           transaction, *run_,
                           {KeptStepsFromUs(calendar_, options.kept_steps_age),
                            options.kept_steps_bytes}));
      return run_windows_.Read(transaction, run_id_);
    }));
    if (!IsStillValid()) return false;
    RETURN_IF_ERROR(run_windows_.Merge(dictionary_.catalog).status());
    bool written = false;
    RETURN_IF_ERROR(context_.store.Write([&](Transaction& transaction) {
      transaction.Lock(RunLock(run_->model, run_->name));
      ASSIGN_OR_RETURN(run_, FindRun(transaction, run_id_));
      written = IsStillValid();
      if (!written) return absl::OkStatus();
      kept_steps_.Write(transaction);
      write(transaction);
      run_windows_.Write(transaction, run_id_);
      run_->unfolded_weight -= run_weight_;
      ++run_->folds;
      PutRun(transaction, *run_);
      return absl::OkStatus();
    }));
    return written;
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes)
  Context& context_;
  const int64_t run_id_;
  std::optional<RunRow> run_;
  Calendar calendar_;
  DictionarySnapshot dictionary_;
  WindowUpdate run_windows_;
  KeptStepList kept_steps_;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  // With the incarnation that they were counted in.
  std::optional<std::pair<uint64_t, int64_t>> folds_seen_;
  int64_t run_weight_ = 0;  // Of the records that `run_windows_` has.
};

class WorkersFolder : Folder {
 public:
  WorkersFolder(Context& context, int64_t run_id) : Folder(context, run_id) {}

  absl::StatusOr<FoldResult> Fold(std::span<const int64_t> worker_ids) {
    size_t workers = 0;
    while (workers < std::min(worker_ids.size(), kMaxWorkers) && !full_) {
      RETURN_IF_ERROR(AddWorker(worker_ids[workers++]));
      if (!IsStillValid())
        return FoldResult{run_ ? workers : worker_ids.size()};
    }
    if (folded_.empty()) return FoldResult{workers};
    ASSIGN_OR_RETURN(const bool written,
                     Commit([&](Transaction& t) { Write(t); }));
    return FoldResult{workers, written ? folded_.size() : 0};
  }

 private:
  struct Worker {
    WindowUpdate calculators;
    KeptTraceUpdate kept_traces;
    std::map<Window, StepSummary> summaries;
    Backlog change;
  };
  struct StepBlock {
    int64_t serial = 0;
    std::vector<StepEntry> entries;
  };

  absl::Status AddWorker(int64_t worker_id) {
    ASSIGN_OR_RETURN(
        Records records,
        ReadRecords([&](Transaction& transaction, RecordVisitor visit) {
          return ForEachFoldable(transaction, run_id_, worker_id,
                                 RecordLimit(kMaxWorkerRecords), visit);
        }));
    const size_t found = records.size();
    KeepWhatFits(records, windows_);
    full_ = records.size() < found;
    if (records.empty()) return absl::OkStatus();

    Worker& worker = workers_.emplace_back();
    // What is left, if any is, is due at once.
    const bool all =
        !full_ && std::cmp_less(found, RecordLimit(kMaxWorkerRecords));
    worker.change = {run_id_, worker_id, 0, all ? context_.options.NowUs() : 0};
    for (const StoredRecord& stored : records)
      NoteFolded(stored.record, worker);
    RETURN_IF_ERROR(
        AddUp(records, [&](const Record& first, StatsCalculator&& added) {
          AddToWindows(first, std::move(added), worker);
        }));
    // Only now do the records stay where they are.
    for (const auto& [record, events] : records) {
      if (record.figures && record.key.time_us >= calendar_.StepsKeptFromUs())
        worker.kept_traces.Add(record, events);
    }
    RETURN_IF_ERROR(
        Read([&](Transaction& t) { return ReadStored(t, worker); }));
    if (!IsStillValid()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const size_t bytes,
                     worker.calculators.Merge(dictionary_.catalog));
    ASSIGN_OR_RETURN(const size_t kept_bytes,
                     worker.kept_traces.Merge(dictionary_.catalog));
    written_bytes_ += bytes + kept_bytes;
    full_ |=
        written_bytes_ >= kMaxWrittenBytes && workers_.size() >= kMinWorkers;
    return absl::OkStatus();
  }

  void NoteFolded(const Record& record, Worker& worker) {
    folded_.emplace_back(record.worker_id, record.serial);
    worker.change.weight -= Backlog::WeightOf(record);
    if (record.key.time_us < calendar_.StepsKeptFromUs()) return;
    StepBlock& block = step_blocks_[{
        record.worker_id, WindowStart(Level::kMinute, record.key.time_us)}];
    block.serial = record.serial;
    AppendEntries(record, block.entries);
  }

  void AddToWindows(const Record& first, StatsCalculator&& added,
                    Worker& worker) {
    const int64_t time_us = first.key.time_us;
    for (const Level level : kLevels) {
      if (!IsKept(level, Owner::kRun, time_us)) continue;
      worker.summaries[{first.worker_id, level, WindowStart(level, time_us)}]
          .Merge(added.summary());
    }
    if (!IsInRunWindows(first))
      run_windows_.Add(FinestWindow(kWholeRun, first), added);
    worker.calculators.Add(FinestWindow(first.worker_id, first),
                           std::move(added));
  }

  absl::Status ReadStored(Transaction& transaction, Worker& worker) {
    for (auto& [window, summary] : worker.summaries) {
      RETURN_IF_ERROR(ForEachSummary(
          transaction, run_id_, {window.worker_id, window.worker_id},
          window.span(),
          [&](Window, StepSummary& stored) { summary.Merge(stored); }));
    }
    RETURN_IF_ERROR(worker.kept_traces.Read(transaction, run_id_));
    return worker.calculators.Read(transaction, run_id_);
  }

  void Write(Transaction& transaction) {
    // Deletions first, so that the windows can reuse their space.
    for (const auto& [worker_id, serial] : folded_) {
      kept_steps_.RescueRecord(transaction, worker_id, serial);
      DeleteRecord(transaction, run_id_, worker_id, serial);
      run_->reload_below_serial =
          std::max(run_->reload_below_serial, serial + 1);
    }
    for (const Worker& worker : workers_) {
      ChangeBacklog(transaction, worker.change);
      worker.calculators.Write(transaction, run_id_);
      worker.kept_traces.Write(transaction, run_id_);
      for (const auto& [window, summary] : worker.summaries)
        PutSummary(transaction, run_id_, window, summary);
    }
    for (const auto& [key, block] : step_blocks_) {
      InsertStepBlock(transaction, run_id_, key.first, block.serial,
                      block.entries);
    }
  }

  std::vector<Worker> workers_;
  std::vector<std::pair<int64_t, int64_t>> folded_;  // Workers and serials.
  // By worker and minute.
  std::map<std::pair<int64_t, int64_t>, StepBlock> step_blocks_;
  std::set<Window> windows_;
  size_t written_bytes_ = 0;
  bool full_ = false;
};

class RunFolder : Folder {
 public:
  RunFolder(Context& context, int64_t run_id) : Folder(context, run_id) {}

  absl::StatusOr<bool> Fold(int64_t min_weight) {
    ASSIGN_OR_RETURN(
        Records records,
        ReadRecords([&](Transaction& transaction, RecordVisitor visit) {
          if (run_->unfolded_weight < min_weight) return absl::OkStatus();
          return ForEachRecordFrom(transaction, run_id_,
                                   {.first_serial = run_->folded_below_serial,
                                    .limit = RecordLimit(kMaxRunRecords)},
                                   visit);
        }));
    if (records.empty()) return false;
    std::set<Window> windows;
    KeepWhatFits(records, windows);
    const int64_t end_serial = records.back().record.serial + 1;
    RETURN_IF_ERROR(
        AddUp(records, [&](const Record& first, StatsCalculator&& added) {
          run_windows_.Add(FinestWindow(kWholeRun, first), std::move(added));
        }));
    return Commit(
        [&](Transaction&) { run_->folded_below_serial = end_serial; });
  }
};

}  // namespace

absl::StatusOr<FoldResult> Fold(Context& context, int64_t run_id,
                                std::span<const int64_t> worker_ids) {
  return WorkersFolder(context, run_id).Fold(worker_ids);
}

absl::StatusOr<bool> FoldAhead(Context& context, int64_t run_id,
                               int64_t min_weight) {
  return RunFolder(context, run_id).Fold(min_weight);
}

}  // namespace stepscope
