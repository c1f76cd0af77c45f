// Reads a list of single steps a batch at a time, holding only that batch.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_ROWS_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_ROWS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "service/query/item_room.h"
#include "service/query/selection.h"
#include "service/query/step_bookmark.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/step_blocks.h"
#include "stepscope/v1/history.pb.h"

namespace stepscope {

// A trace or a timing, and whose it is.
struct ListedEntry {
  StepPlace<std::string_view> place() const {
    return {entry.time_us,     run->name,    worker->name, entry.number,
            entry.duration_ps, entry.serial, entry.index};
  }

  const RunRow* run = nullptr;
  const WorkerRow* worker = nullptr;
  StepEntry entry;
  bool warmup = false;
};

// One step: its trace, its timing or both.
struct StepRow {
  ListedEntry listed;                // Gives the row its place.
  std::optional<ListedEntry> trace;  // If `listed` is its timing.
};

void FillStepRow(const StepRow& row, v1::StepRow& out);

class StepRowReader {
 public:
  // The references must outlive the reader, and the reader its rows. It reads
  // a run's workers if `selection` has not, and the run has steps to give.
  StepRowReader(Context& context, Transaction& transaction,
                const Selection& selection, const StepBookmark& bookmark,
                Range range, bool backwards);

  // Leaves out steps of other numbers.
  void PickStep(int64_t number) { number_ = number; }

  // The first `count` rows after the bookmark, or all if there are fewer.
  absl::StatusOr<std::vector<StepRow>> Read(size_t count);
  // The row of a timing, or of a trace whose worker has no timings.
  absl::StatusOr<StepRow> RowOf(const ListedEntry& listed);

 private:
  class Batch;
  struct Run {
    const SelectedRun* selected = nullptr;
    std::vector<WorkerRow> read_workers;
    absl::flat_hash_map<int64_t, const WorkerRow*> workers;  // By id.
  };
  using Visitor = absl::FunctionRef<void(const ListedEntry&)>;
  enum class Table : bool { kRecords, kBlocks };

  absl::Status ReadWorkers(Run& run);
  // Visits the entries in `range` that one table has.
  absl::Status Scan(const Run& run, Table table, WorkerIds ids, Range range,
                    Visitor visit);
  // Offers `batch` a run's entries from the near end, until it wants no more.
  absl::Status Offer(const Run& run, Table table, Batch& batch);
  // Adds the rows that have their place at one of `entries`, which are one
  // run's.
  absl::Status Join(const Run& run, std::span<const ListedEntry> entries,
                    std::vector<StepRow>& rows);
  // All entries that may make a row with one of `entries`, and those too.
  absl::StatusOr<std::vector<ListedEntry>> ReadNamesakes(
      const Run& run, std::span<const ListedEntry> entries);

  Context& context_;
  Transaction& transaction_;
  const StepBookmark& bookmark_;
  const Range range_;
  const bool backwards_;
  const bool skip_warmup_;
  std::optional<int64_t> number_;
  std::vector<Run> runs_;  // Those that start nearest first.
  ItemRoom batch_room_;
  ItemRoom namesake_room_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_ROWS_H_
