#include "service/registry/live_totals.h"

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "core/base/status_macros.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

// About 4 MB, and 2 ms of a query's time.
constexpr size_t kEnoughEvents = 128 << 10;
// What is not queued is read from the store, should a query want it.
constexpr size_t kMaxQueuedEvents = 16 * kEnoughEvents;

constexpr int64_t kMaxReplayedRecords = 64;

constexpr int64_t kWatchedUs = kUsPerHour;

// Adds each record to the calculator that it belongs in.
class TotalsBatch {
 public:
  TotalsBatch(StatsCalculator& steady, StatsCalculator& warmup,
              const Catalog& catalog)
      : steady_(steady, catalog), warmup_(warmup, catalog) {}

  RecordBatch& For(const Record& record) {
    return record.warmup ? warmup_ : steady_;
  }

 private:
  RecordBatch steady_;
  RecordBatch warmup_;
};

}  // namespace

void LiveTotals::Advance(Commit commit) {
  if (commit.entries.empty() || !watched_) return;
  // A record weighs as much as a few events even without any.
  size_t events = 16 * commit.entries.size();
  for (const auto& [record, step] : commit.entries)
    events += step.samples.size() + record.timings.size();
  {
    const absl::MutexLock lock(queue_mutex_);
    if (queued_events_ < kMaxQueuedEvents) queue_.push_back(std::move(commit));
    queued_events_ += events;
    if (queued_events_ < kEnoughEvents) return;
  }
  if (mutex_.try_lock()) {
    ApplyQueued();
    mutex_.unlock();
  }
}

void LiveTotals::ApplyQueued() {
  std::vector<Commit> commits;
  {
    const absl::MutexLock lock(queue_mutex_);
    commits.swap(queue_);
    queued_events_ = 0;
  }
  if (commits.empty() || !totals_) return;
  if (commits.back().dictionary.chunks > totals_->dictionary.chunks) {
    totals_->dictionary = std::move(commits.back().dictionary);
  }
  TotalsBatch batch(totals_->steady, totals_->warmup,
                    totals_->dictionary.catalog);
  for (const Commit& commit : commits) {
    if (commit.entries.front().record.serial != totals_->next_serial) continue;
    for (const auto& [record, step] : commit.entries)
      batch.For(record).Add(record, step);
    totals_->next_serial += std::ssize(commit.entries);
  }
}

absl::Status LiveTotals::CatchUp(Transaction& transaction, const RunRow& run,
                                 const DictionarySnapshot& dictionary,
                                 bool needs_warmup) {
  if (totals_ && needs_warmup && !totals_->has_warmup) totals_.reset();
  if (totals_ && totals_->next_serial >= run.next_serial)
    return absl::OkStatus();
  // Out of totals_ meanwhile, so that an error leaves nothing half done.
  std::optional<Totals> totals = std::exchange(totals_, std::nullopt);
  // Far behind the run's windows, reading those is quicker than catching up.
  const bool reload = !totals ||
                      totals->next_serial < run.reload_below_serial ||
                      totals->next_serial + kMaxReplayedRecords + run.workers <
                          run.folded_below_serial;
  if (reload) {
    totals = {.has_warmup = needs_warmup || (totals && totals->has_warmup)};
    RETURN_IF_ERROR(ForEachCalculator(
        transaction, run.id, kWholeRun, WindowSpan(),
        [&](int64_t, std::string_view block) {
          ASSIGN_OR_RETURN(totals->steady,
                           StatsCalculator::Decode(block, dictionary.catalog));
          return absl::OkStatus();
        }));
  }
  {
    TotalsBatch batch(totals->steady, totals->warmup, dictionary.catalog);
    const auto add = [&](const Record& record, std::string_view events) {
      return batch.For(record).Add(record, events);
    };
    SerialScan scan{.warmup = true, .first_serial = totals->next_serial};
    if (totals->has_warmup)
      RETURN_IF_ERROR(ForEachRecordFrom(transaction, run.id, scan, add));
    scan.warmup = false;
    if (reload) scan.first_serial = run.folded_below_serial;
    RETURN_IF_ERROR(ForEachRecordFrom(transaction, run.id, scan, add));
  }
  totals->next_serial = run.next_serial;
  totals->dictionary = dictionary;
  totals_ = std::move(totals);
  return absl::OkStatus();
}

absl::StatusOr<Aggregate> LiveTotals::Get(Transaction& transaction,
                                          const RunRow& run,
                                          const DictionarySnapshot& dictionary,
                                          bool skip_warmup) {
  const absl::MutexLock lock(mutex_);
  watched_ = true;
  queried_us_.reset();
  ApplyQueued();
  RETURN_IF_ERROR(CatchUp(transaction, run, dictionary, !skip_warmup));
  ApplyQueued();
  const DictionarySnapshot& newest =
      totals_->dictionary.chunks > dictionary.chunks ? totals_->dictionary
                                                     : dictionary;
  Aggregate aggregate{.catalog = newest.catalog,
                      .stats = totals_->steady,
                      .graph = newest.graph};
  if (!skip_warmup) {
    aggregate.stats.Merge(totals_->warmup);
    aggregate.warmup_step_ps = totals_->warmup.summary().traced_ps.stat();
  }
  return aggregate;
}

size_t LiveTotals::Settle(int64_t now_us) {
  if (!mutex_.try_lock()) return settled_bytes_;
  if (!queried_us_) queried_us_ = now_us;
  if (now_us - *queried_us_ > kWatchedUs) {
    watched_ = false;
    totals_.reset();
  }
  ApplyQueued();
  settled_bytes_ =
      totals_ ? totals_->steady.memory_bytes() + totals_->warmup.memory_bytes()
              : 0;
  mutex_.unlock();
  return settled_bytes_;
}

}  // namespace stepscope
