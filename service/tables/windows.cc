#include "service/tables/windows.h"

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"

namespace stepscope {

absl::Status ForEachCalculator(
    Transaction& transaction, int64_t run_id, int64_t worker_id,
    WindowSpan span,
    absl::FunctionRef<absl::Status(int64_t, std::string_view)> visit) {
  return transaction.Query(
      "SELECT start_us, data FROM calculators "
      "WHERE run_id = $1 AND worker_id = $2 AND level = $3 "
      "AND start_us >= $4 AND start_us < $5 ORDER BY start_us",
      {run_id, worker_id, static_cast<int64_t>(span.level), span.range.start_us,
       span.range.end_us},
      [&](const SqlRow& row) { return visit(row.Int(0), row.Bytes(1)); });
}

absl::Status ForEachUnfolded(Transaction& transaction, const RunRow& run,
                             int64_t worker_id, Range range, Warmup warmup,
                             RecordVisitor visit) {
  if (worker_id != kWholeRun) {
    return ForEachRecord(transaction, run.id, {worker_id, worker_id}, range,
                         Events::kRead,
                         [&](const Record& record, std::string_view events) {
                           return record.warmup && warmup == Warmup::kSkip
                                      ? absl::OkStatus()
                                      : visit(record, events);
                         });
  }
  if (warmup == Warmup::kInclude) {
    RETURN_IF_ERROR(ForEachRecordFrom(transaction, run.id,
                                      {.warmup = true, .range = range}, visit));
  }
  return ForEachRecordFrom(
      transaction, run.id,
      {.first_serial = run.folded_below_serial, .range = range}, visit);
}

void PutCalculator(Transaction& transaction, int64_t run_id, Window window,
                   std::string_view calculator) {
  transaction.Execute(
      "INSERT INTO calculators VALUES ($1, $2, $3, $4, $5) "
      "ON CONFLICT (run_id, worker_id, level, start_us) DO UPDATE SET data = "
      "excluded.data",
      {run_id, window.worker_id, static_cast<int64_t>(window.level),
       window.start_us, calculator});
}

absl::Status ForEachSummary(
    Transaction& transaction, int64_t run_id, WorkerIds workers,
    WindowSpan span, absl::FunctionRef<void(Window, StepSummary&)> visit) {
  const auto on_row = [&](const SqlRow& row) {
    ByteReader reader(row.Bytes(2));
    StepSummary summary = StepSummary::Read(reader);
    RETURN_IF_ERROR(reader.Finish("a worker's summary"));
    visit({row.Int(0), span.level, row.Int(1)}, summary);
    return absl::OkStatus();
  };
  const auto level = static_cast<int64_t>(span.level);
  // With an equality the index can seek the worker, and need not scan them all.
  if (span.range.end_us - span.range.start_us == LengthUs(span.level)) {
    return transaction.Query(
        "SELECT worker_id, start_us, data FROM summaries WHERE run_id = $1 "
        "AND level = $2 AND start_us = $3 AND worker_id BETWEEN $4 AND $5",
        {run_id, level, span.range.start_us, workers.first, workers.last},
        on_row);
  }
  return transaction.Query(
      "SELECT worker_id, start_us, data FROM summaries WHERE run_id = $1 "
      "AND level = $2 AND start_us >= $3 AND start_us < $4 "
      "AND worker_id BETWEEN $5 AND $6 ORDER BY start_us",
      {run_id, level, span.range.start_us, span.range.end_us, workers.first,
       workers.last},
      on_row);
}

void PutSummary(Transaction& transaction, int64_t run_id, Window window,
                const StepSummary& summary) {
  ByteWriter writer;
  summary.Write(writer);
  transaction.Execute(
      "INSERT INTO summaries VALUES ($1, $2, $3, $4, $5) "
      "ON CONFLICT (run_id, level, start_us, worker_id) DO UPDATE SET data = "
      "excluded.data",
      {run_id, static_cast<int64_t>(window.level), window.start_us,
       window.worker_id, writer.Finish()});
}

absl::StatusOr<Calendar> GetCalendar(Transaction& transaction) {
  Calendar calendar;
  RETURN_IF_ERROR(transaction.Query(
      "SELECT aged_us, expired_us, minutes_from_us, hours_from_us, "
      "worker_hours_from_us FROM globals",
      {}, [&](const SqlRow& row) {
        calendar = {row.Int(0), row.Int(1), row.Int(2), row.Int(3), row.Int(4)};
        return absl::OkStatus();
      }));
  return calendar;
}

void PutCalendar(Transaction& transaction, const Calendar& calendar) {
  transaction.Execute(
      "UPDATE globals SET aged_us = $1, expired_us = $2, minutes_from_us = $3, "
      "hours_from_us = $4, worker_hours_from_us = $5",
      {calendar.aged_us, calendar.expired_us, calendar.minutes_from_us,
       calendar.hours_from_us, calendar.worker_hours_from_us});
}

}  // namespace stepscope
