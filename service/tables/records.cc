#include "service/tables/records.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/tables/sql.h"

namespace stepscope {
namespace {

std::string EncodeHead(const Record& record) {
  ByteWriter writer;
  record.key.Write(writer);
  writer.Uint(record.figures ? 1 : 0);
  if (record.figures) record.figures->Write(writer);
  writer.Uint(record.timings.size());
  for (const Timing& timing : record.timings) {
    writer.Uint(timing.time_us - record.key.time_us);
    writer.OptionalInt(timing.number);
    writer.Round(timing.duration_ps);
    writer.OptionalInt(timing.examples);
  }
  return writer.Finish();
}

absl::Status DecodeHead(std::string_view head, Record& record) {
  ByteReader reader(head);
  record.key = StepKey::Read(reader);
  if (!Range().Contains(record.key.time_us)) {
    record.key.time_us = 0;
    reader.Fail();
  }
  record.figures.reset();
  if (reader.Uint() != 0) record.figures = StepFigures::Read(reader);
  record.timings.resize(reader.Count());
  for (Timing& timing : record.timings) {
    timing = {record.key.time_us + reader.Below(kUsPerMinute),
              reader.OptionalInt(), static_cast<int64_t>(reader.Round()),
              reader.OptionalInt()};
  }
  return reader.Finish("a record");
}

// `sql` selects worker_id, serial, warmup, head and perhaps events.
absl::Status QueryRecords(Transaction& transaction, const char* sql,
                          Transaction::Params params, Events events,
                          RecordVisitor visit) {
  Record record;
  return transaction.Query(sql, params, [&](const SqlRow& row) {
    record.worker_id = row.Int(0);
    record.serial = row.Int(1);
    record.warmup = row.Int(2) != 0;
    RETURN_IF_ERROR(DecodeHead(row.Bytes(3), record));
    return visit(record, events == Events::kRead ? row.Bytes(4) : "");
  });
}

}  // namespace

void Record::AddTo(StepSummary& summary) const {
  if (figures) summary.Add(key.time_us, *figures);
  for (const Timing& timing : timings) summary.Add(timing);
}

absl::Status RecordBatch::Add(const Record& record, std::string_view events) {
  if (record.figures) {
    step_.figures = *record.figures;
    RETURN_IF_ERROR(step_.DecodeEvents(events, catalog_));
  }
  Add(record, step_);
  return absl::OkStatus();
}

void RecordBatch::Add(const Record& record, const StepRecord& step) {
  if (record.figures) batch_.Add(record.key, step);
  for (const Timing& timing : record.timings) calculator_.Add(timing);
}

void InsertRecord(Transaction& transaction, int64_t run_id,
                  const Record& record, std::string_view events) {
  transaction.Execute(
      "INSERT INTO records VALUES ($1, $2, $3, $4, $5, $6, $7)",
      {run_id, record.worker_id, record.serial, record.key.time_us,
       int64_t{record.warmup}, EncodeHead(record), events});
}

void DemoteWarmup(Transaction& transaction, int64_t run_id, int64_t worker_id,
                  int64_t serial, int64_t new_serial) {
  transaction.Execute(
      "UPDATE records SET warmup = 0, serial = $4 "
      "WHERE run_id = $1 AND worker_id = $2 AND serial = $3",
      {run_id, worker_id, serial, new_serial});
}

absl::Status ForEachRecord(Transaction& transaction, int64_t run_id,
                           WorkerIds workers, Range range, Events events,
                           RecordVisitor visit) {
  return QueryRecords(
      transaction,
      events == Events::kRead
          ? "SELECT worker_id, serial, warmup, head, events FROM records "
            "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
            "AND time_us >= $4 AND time_us < $5"
          : "SELECT worker_id, serial, warmup, head FROM records "
            "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
            "AND time_us >= $4 AND time_us < $5",
      {run_id, workers.first, workers.last, range.start_us, range.end_us},
      events, visit);
}

absl::StatusOr<int64_t> CountRecords(Transaction& transaction, int64_t run_id,
                                     WorkerIds workers, Range range) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> count,
                   QueryInt(transaction,
                            "SELECT COUNT(*) FROM records "
                            "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
                            "AND time_us >= $4 AND time_us < $5",
                            {run_id, workers.first, workers.last,
                             range.start_us, range.end_us}));
  return count.value_or(0);
}

absl::StatusOr<std::optional<int64_t>> FindRecordMinute(
    Transaction& transaction, int64_t run_id, WorkerIds workers, Range range,
    bool last) {
  std::optional<int64_t> minute_us;
  RETURN_IF_ERROR(transaction.Query(
      "SELECT COUNT(*), MIN(time_us), MAX(time_us) FROM records "
      "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
      "AND time_us >= $4 AND time_us < $5",
      {run_id, workers.first, workers.last, range.start_us, range.end_us},
      [&](const SqlRow& row) {
        if (row.Int(0) > 0)
          minute_us = WindowStart(Level::kMinute, row.Int(last ? 2 : 1));
        return absl::OkStatus();
      }));
  return minute_us;
}

absl::Status ForEachRecordFrom(Transaction& transaction, int64_t run_id,
                               const SerialScan& scan, RecordVisitor visit) {
  return QueryRecords(
      transaction,
      "SELECT worker_id, serial, warmup, head, events FROM records "
      "WHERE run_id = $1 AND warmup = $2 AND serial >= $3 "
      "AND time_us >= $4 AND time_us < $5 ORDER BY serial LIMIT $6",
      {run_id, int64_t{scan.warmup}, scan.first_serial, scan.range.start_us,
       scan.range.end_us, scan.limit},
      Events::kRead, visit);
}

absl::Status ForEachFoldable(Transaction& transaction, int64_t run_id,
                             int64_t worker_id, int64_t limit,
                             RecordVisitor visit) {
  // As `warmup = 0`, the test could make a planner scan every worker's records.
  return QueryRecords(
      transaction,
      "SELECT worker_id, serial, warmup, head, events FROM records "
      "WHERE run_id = $1 AND worker_id = $2 AND warmup <> 1 "
      "ORDER BY serial LIMIT $3",
      {run_id, worker_id, limit}, Events::kRead, visit);
}

void DeleteRecord(Transaction& transaction, int64_t run_id, int64_t worker_id,
                  int64_t serial) {
  transaction.Execute(
      "DELETE FROM records WHERE run_id = $1 AND worker_id = $2 AND serial = "
      "$3",
      {run_id, worker_id, serial});
}

void ChangeBacklog(Transaction& transaction, const Backlog& change) {
  if (change.weight >= 0) {
    transaction.Execute(
        "INSERT INTO backlogs VALUES ($1, $2, $3, $4) ON CONFLICT (run_id, "
        "worker_id) "
        "DO UPDATE SET weight = backlogs.weight + excluded.weight",
        {change.run_id, change.worker_id, change.weight, change.since_us});
    return;
  }
  transaction.Execute(
      "UPDATE backlogs SET weight = weight + $3, since_us = $4 WHERE run_id = "
      "$1 AND worker_id = $2",
      {change.run_id, change.worker_id, change.weight, change.since_us});
  transaction.Execute(
      "DELETE FROM backlogs WHERE run_id = $1 AND worker_id = $2 AND weight <= "
      "0",
      {change.run_id, change.worker_id});
}

absl::StatusOr<std::vector<Backlog>> ListBacklogs(Transaction& transaction) {
  std::vector<Backlog> backlogs;
  RETURN_IF_ERROR(transaction.Query(
      "SELECT run_id, worker_id, weight, since_us FROM backlogs ORDER BY "
      "run_id, worker_id",
      {}, [&](const SqlRow& row) {
        backlogs.push_back({row.Int(0), row.Int(1), row.Int(2), row.Int(3)});
        return absl::OkStatus();
      }));
  return backlogs;
}

}  // namespace stepscope
