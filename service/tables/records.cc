#include "service/tables/records.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/tables/rows.h"

namespace stepscope {
namespace {

std::string EncodeHead(const Record& record) {
  rows::RecordHead head;
  ToRow(record.key, *head.mutable_key());
  if (record.figures) ToRow(*record.figures, *head.mutable_figures());
  head.set_has_timeline(record.has_timeline);
  head.set_capture_id(record.capture_id);
  for (const Timing& timing : record.timings) {
    rows::Timing& row = *head.add_timings();
    row.set_after_key_us(timing.time_us - record.key.time_us);
    if (timing.number) row.set_number(*timing.number);
    row.set_duration_ps(timing.duration_ps);
    if (timing.examples) row.set_examples(*timing.examples);
    if (timing.tokens) row.set_tokens(*timing.tokens);
    if (timing.input_ps) row.set_input_ps(*timing.input_ps);
    auto end = timing.parts_ps.end();
    while (end != timing.parts_ps.begin() && end[-1] == 0) --end;
    row.mutable_parts_ps()->Add(timing.parts_ps.begin(), end);
    row.set_ran_optimizer(timing.ran_optimizer);
    row.set_is_phase(timing.is_phase);
    if (!timing.label.empty()) row.set_label(timing.label);
  }
  return BlockOf(head);
}

// Reuses the memory of `head` and `record`.
absl::Status DecodeHead(std::string_view block, rows::RecordHead& head,
                        Record& record) {
  ByteReader reader(block);
  reader.Message(head);
  record.key = FromRow(head.key());
  if (!Range().Contains(record.key.time_us)) reader.Fail();
  record.figures.reset();
  if (head.has_figures()) record.figures = FromRow(head.figures(), reader);
  record.has_timeline = head.has_timeline();
  record.capture_id = head.capture_id();
  record.timings.clear();
  for (const rows::Timing& row : head.timings()) {
    if (row.after_key_us() >= kUsPerMinute ||
        row.parts_ps_size() > Timing::kParts)
      reader.Fail();
    if (!reader.ok()) break;
    Timing& timing = record.timings.emplace_back(Timing{
        .time_us =
            record.key.time_us + static_cast<int64_t>(row.after_key_us()),
        .number = IfSet(row.has_number(), row.number()),
        .duration_ps = row.duration_ps(),
        .examples = IfSet(row.has_examples(), row.examples()),
        .tokens = IfSet(row.has_tokens(), row.tokens()),
        .input_ps = IfSet(row.has_input_ps(), row.input_ps()),
        .ran_optimizer = row.ran_optimizer(),
        .is_phase = row.is_phase(),
        .label = row.label()});
    std::ranges::copy(row.parts_ps(), timing.parts_ps.begin());
    if (!timing.IsPossible()) reader.Fail();
  }
  return reader.Finish("a record");
}

// `sql` selects worker_id, serial, warmup, head, and one more column.
absl::Status QueryHeads(Transaction& transaction, const char* sql,
                        Transaction::Params params, const auto& visit) {
  rows::RecordHead head;
  Record record;
  return transaction.Query(sql, params, [&](const SqlRow& row) {
    record.worker_id = row.Int(0);
    record.serial = row.Int(1);
    record.warmup = row.Int(2) != 0;
    RETURN_IF_ERROR(DecodeHead(row.Bytes(3), head, record));
    return visit(record, row);
  });
}

// Its last column is the events.
absl::Status QueryRecords(Transaction& transaction, const char* sql,
                          Transaction::Params params, RecordVisitor visit) {
  return QueryHeads(transaction, sql, params,
                    [&](const Record& record, const SqlRow& row) {
                      return visit(record, row.Bytes(4));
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
      "SELECT worker_id, serial, warmup, head, CASE WHEN $6 = 1 THEN events "
      "END "
      "FROM records WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
      "AND time_us >= $4 AND time_us < $5",
      {run_id, workers.first, workers.last, range.start_us, range.end_us,
       int64_t{events == Events::kRead}},
      visit);
}

absl::StatusOr<int64_t> CountRecords(Transaction& transaction, int64_t run_id,
                                     WorkerIds workers, Range range) {
  return QueryIntOrZero(
      transaction,
      "SELECT COUNT(*) FROM records "
      "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
      "AND time_us >= $4 AND time_us < $5",
      {run_id, workers.first, workers.last, range.start_us, range.end_us});
}

absl::StatusOr<std::optional<int64_t>> FindRecordMinute(
    Transaction& transaction, int64_t run_id, WorkerIds workers, Range range,
    bool last) {
  return QueryOne(
      transaction,
      "SELECT MIN(time_us), MAX(time_us) FROM records "
      "WHERE run_id = $1 AND worker_id BETWEEN $2 AND $3 "
      "AND time_us >= $4 AND time_us < $5 HAVING COUNT(*) > 0",
      {run_id, workers.first, workers.last, range.start_us, range.end_us},
      [&](const SqlRow& row) {
        return WindowStart(Level::kMinute, row.Int(last ? 1 : 0));
      });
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
      visit);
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
      {run_id, worker_id, limit}, visit);
}

absl::Status ForEachTraceFrom(
    Transaction& transaction, int64_t run_id, const SerialScan& scan,
    absl::FunctionRef<void(const Record&, uint64_t bytes)> visit) {
  return QueryHeads(
      transaction,
      "SELECT worker_id, serial, warmup, head, CAST(length(events) AS BIGINT) "
      "FROM records WHERE run_id = $1 AND warmup = $2 AND serial >= $3 "
      "AND time_us >= $4 AND time_us < $5 AND length(events) > 0",
      {run_id, int64_t{scan.warmup}, scan.first_serial, scan.range.start_us,
       scan.range.end_us},
      [&](const Record& record, const SqlRow& row) {
        if (record.figures) visit(record, row.Int(4));
        return absl::OkStatus();
      });
}

absl::Status VisitRecordOrKeptStep(Transaction& transaction, int64_t run_id,
                                   int64_t worker_id, int64_t serial,
                                   RecordVisitor visit) {
  return QueryRecords(
      transaction,
      "SELECT worker_id, serial, warmup, head, events FROM records "
      "WHERE run_id = $1 AND worker_id = $2 AND serial = $3 UNION ALL "
      "SELECT worker_id, serial, 0, head, events FROM kept_steps "
      "WHERE run_id = $1 AND worker_id = $2 AND serial = $3",
      {run_id, worker_id, serial}, visit);
}

void DeleteRecord(Transaction& transaction, int64_t run_id, int64_t worker_id,
                  int64_t serial) {
  transaction.Execute(
      "DELETE FROM records "
      "WHERE run_id = $1 AND worker_id = $2 AND serial = $3",
      {run_id, worker_id, serial});
}

void ChangeBacklog(Transaction& transaction, const Backlog& change) {
  if (change.weight >= 0) {
    transaction.Execute(
        "INSERT INTO backlogs VALUES ($1, $2, $3, $4) "
        "ON CONFLICT (run_id, worker_id) "
        "DO UPDATE SET weight = backlogs.weight + excluded.weight",
        {change.run_id, change.worker_id, change.weight, change.since_us});
    return;
  }
  transaction.Execute(
      "UPDATE backlogs SET weight = weight + $3, since_us = $4 "
      "WHERE run_id = $1 AND worker_id = $2",
      {change.run_id, change.worker_id, change.weight, change.since_us});
  transaction.Execute(
      "DELETE FROM backlogs "
      "WHERE run_id = $1 AND worker_id = $2 AND weight <= 0",
      {change.run_id, change.worker_id});
}

absl::StatusOr<std::vector<Backlog>> ListBacklogs(Transaction& transaction) {
  return QueryAll(transaction,
                  "SELECT run_id, worker_id, weight, since_us FROM backlogs "
                  "ORDER BY run_id, worker_id",
                  {}, [](const SqlRow& row) {
                    return Backlog{row.Int(0), row.Int(1), row.Int(2),
                                   row.Int(3)};
                  });
}

}  // namespace stepscope
