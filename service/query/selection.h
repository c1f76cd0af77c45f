// What a selector picks, in one snapshot of the store.
#ifndef STEPSCOPE_SERVICE_QUERY_SELECTION_H_
#define STEPSCOPE_SERVICE_QUERY_SELECTION_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/attempts.h"
#include "core/views/notes.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"
#include "service/tables/workers.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

// It is empty, and may be backwards, if they have no time in common.
Range Intersection(Range a, Range b);

inline Period ToPeriod(Range range) { return {range.start_us, range.end_us}; }

// Leaves open ends unset.
v1::TimeRange ToTimeRange(Range range);

struct SelectedRun {
  // Null if the worker is not selected. `workers` must have been read.
  const WorkerRow* FindWorker(int64_t id) const;
  // The least range that holds the selected workers.
  WorkerIds ids() const;
  // Whether `range` reaches into the time from its first step to its last.
  bool HasStepsIn(Range range) const {
    return !range.empty() && row.activity.first_time_us < range.end_us &&
           row.activity.last_time_us >= range.start_us;
  }
  // Its own description, or else the run's newest.
  const Newest& DeviceOf(const WorkerRow& worker) const {
    return worker.device.has_value() ? worker.device : row.device;
  }

  RunRow row;
  bool whole = true;               // Whether all its workers are selected.
  std::vector<WorkerRow> workers;  // The selected ones, by name, if read.
  std::vector<int32_t> positions;  // In `workers`, by id; -1 if not there.
  Attempts attempts;               // Of `workers`.
};

struct Selection {
  // The windows to read, for the range that Widen gave.
  std::vector<WindowSpan> Spans(Range widened) const {
    return range ? Cover(widened) : std::vector<WindowSpan>(1);
  }
  // What the retention has left of `range`; all time for the lifetime.
  Range Asked() const;
  // The finest window that is kept for `time_us`, which has not expired.
  Range WindowAt(int64_t time_us, Owner owner) const {
    return calendar.Widen({time_us, time_us + 1}, owner);
  }
  // The whole windows inside `part` of Asked(). Backwards if it is inside one.
  Range Narrow(Range part, Owner owner) const;
  // `range` in whole windows; all time for the lifetime.
  Range Widen(Owner owner) const {
    return range ? calendar.Widen(*range, owner) : Range();
  }
  bool Counts(const Record& record) const {
    return !(skip_warmup && record.warmup) ||
           (keep_first_traces && record.figures);
  }
  Selection WithOnly(const SelectedRun& run) const {
    return {{run}, range, skip_warmup, keep_first_traces, calendar};
  }
  // Leaves only the run whose steps reach furthest into the range. Gives how
  // many have steps there.
  size_t KeepNewestRun();
  // If it has one run, leaves only the range of that run's newest attempt,
  // since others may have run other code on other machines. Gives how many were
  // left out.
  size_t KeepNewestAttempt();
  // Says so if the steps of a worker are those of several jobs at once.
  std::optional<std::string> DescribeSharedWorker() const;
  // Notes it if steps in the range are older than `kept_from_us`.
  void NoteExpiry(int64_t kept_from_us, Notes& notes) const;
  // If a range was asked for, gives `reply` the one that was `used`.
  template <typename Reply>
  void DescribeRange(Range used, Reply& reply, Notes& notes) const {
    if (!range) return;
    *reply.mutable_range() = ToTimeRange(used);
    NoteExpiry(calendar.expired_us, notes);
  }

  std::vector<SelectedRun> runs;  // By name. Only those with a selected worker.
  std::optional<Range> range;     // As asked for; unset for the lifetime.
  bool skip_warmup = false;
  bool keep_first_traces = false;  // Then only first timings are skipped.
  Calendar calendar;
};

// Takes what DescribeSharedWorker gave.
void NoteSharedWorker(const std::optional<std::string>& message, Notes& notes);

enum class ReadWorkers : bool { kIfFiltered, kAlways };

// An unknown model, run or worker is NOT_FOUND, and names the nearest known
// ones.
absl::StatusOr<Selection> Select(Context& context, Transaction& transaction,
                                 const v1::Selector& selector,
                                 ReadWorkers read_workers);

// Runs `body(transaction, selection)`, which returns a status, in one snapshot.
template <typename Body>
absl::Status WithSelection(Context& context, const v1::Selector& selector,
                           ReadWorkers read_workers, Body body) {
  return context.store.Read([&](Transaction& transaction) -> absl::Status {
    const absl::StatusOr<Selection> selection =
        Select(context, transaction, selector, read_workers);
    return selection.ok() ? body(transaction, *selection) : selection.status();
  });
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SELECTION_H_
