// What records are folded into: calculators and workers' summaries, by window.
#ifndef STEPSCOPE_SERVICE_TABLES_WINDOWS_H_
#define STEPSCOPE_SERVICE_TABLES_WINDOWS_H_

#include <compare>
#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/stats/step_summary.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"
#include "service/tables/runs.h"

namespace stepscope {

// In place of a worker's id: all workers merged.
inline constexpr int64_t kWholeRun = 0;

struct Window {
  friend auto operator<=>(const Window&, const Window&) = default;

  WindowSpan span() const {
    return {level, {start_us, start_us + LengthUs(level)}};
  }

  int64_t worker_id = kWholeRun;
  Level level = Level::kLifetime;
  int64_t start_us = 0;
};

// Visits encoded StatsCalculators, oldest first.
absl::Status ForEachCalculator(
    Transaction& transaction, int64_t run_id, int64_t worker_id,
    WindowSpan span,
    absl::FunctionRef<absl::Status(int64_t start_us,
                                   std::string_view calculator)>
        visit);
// Visits the records in `range` that those calculators lack, with their events.
enum class Warmup : bool { kSkip, kInclude };
absl::Status ForEachUnfolded(Transaction& transaction, const RunRow& run,
                             int64_t worker_id, Range range, Warmup warmup,
                             RecordVisitor visit);
void PutCalculator(Transaction& transaction, int64_t run_id, Window window,
                   std::string_view calculator);

// Oldest first.
absl::Status ForEachSummary(
    Transaction& transaction, int64_t run_id, WorkerIds workers,
    WindowSpan span, absl::FunctionRef<void(Window, StepSummary&)> visit);
void PutSummary(Transaction& transaction, int64_t run_id, Window window,
                const StepSummary& summary);

absl::StatusOr<Calendar> GetCalendar(Transaction& transaction);
void PutCalendar(Transaction& transaction, const Calendar& calendar);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_WINDOWS_H_
