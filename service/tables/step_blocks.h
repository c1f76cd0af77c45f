// Single steps, grouped by worker and minute.
#ifndef STEPSCOPE_SERVICE_TABLES_STEP_BLOCKS_H_
#define STEPSCOPE_SERVICE_TABLES_STEP_BLOCKS_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/model/op.h"
#include "core/record/timing.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"

namespace stepscope {

// One timing, or one trace with its time, number and duration.
struct StepEntry : Timing {
  std::optional<std::array<int64_t, kOpKinds>> busy_ps;  // Of a trace.
  // Together unique in the run, and the same before and after a fold: the
  // serial with which its record arrived, and its position there.
  int64_t serial = 0;
  int64_t index = 0;
  int64_t unknown_ps = 0;  // Of a trace.
};

void AppendEntries(const Record& record, std::vector<StepEntry>& entries);

// `entries` are whole records of one minute, and `serial` is that of one of
// them.
void InsertStepBlock(Transaction& transaction, int64_t run_id,
                     int64_t worker_id, int64_t serial,
                     std::span<const StepEntry> entries);

// The first minute, or the last, that starts in `range` and has a block.
absl::StatusOr<std::optional<int64_t>> FindStepMinute(Transaction& transaction,
                                                      int64_t run_id,
                                                      WorkerIds workers,
                                                      Range range, bool last);
// Those of the minutes that start in `range`, in no particular order.
absl::Status ForEachStepIn(
    Transaction& transaction, int64_t run_id, WorkerIds workers, Range range,
    absl::FunctionRef<absl::Status(int64_t worker_id, const StepEntry&)> visit);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_STEP_BLOCKS_H_
