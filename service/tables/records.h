// Records: what each request committed, until a fold moves it into windows.
#ifndef STEPSCOPE_SERVICE_TABLES_RECORDS_H_
#define STEPSCOPE_SERVICE_TABLES_RECORDS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/record/catalog.h"
#include "core/record/step_record.h"
#include "core/stats/stats_calculator.h"
#include "core/stats/step_batch.h"
#include "core/stats/step_summary.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// A traced step, or some timings of one minute. No window ever splits a record.
struct Record {
  void AddTo(StepSummary& summary) const;

  int64_t worker_id = 0;
  int64_t serial = 0;  // That of its key, unless it was once a warm-up.
  // The worker's first trace or first timing, which is never folded.
  bool warmup = false;
  StepKey key;  // Of the step, or of the earliest timing.
  std::optional<StepFigures> figures;  // Of a traced step.
  std::vector<Timing> timings;
  bool has_timeline = false;  // A traced step has, unless it is from format 1.
  uint64_t capture_id = 0;
};

// Adds stored records to a calculator, which is complete once this is
// destroyed.
class RecordBatch {
 public:
  RecordBatch(StatsCalculator& calculator, const Catalog& catalog)
      : calculator_(calculator),
        catalog_(catalog),
        batch_(calculator, catalog) {}

  absl::Status Add(const Record& record, std::string_view events);
  // For one whose events are at hand.
  void Add(const Record& record, const StepRecord& step);

 private:
  StatsCalculator& calculator_;
  const Catalog& catalog_;
  StepBatch batch_;
  StepRecord step_;
};

// Workers with ids from `first` to `last`.
struct WorkerIds {
  int64_t first = 1;
  int64_t last = INT64_MAX;
};

// `events` is what StepRecord::EncodeEvents gave, or empty for timings.
void InsertRecord(Transaction& transaction, int64_t run_id,
                  const Record& record, std::string_view events);
// Makes a former warm-up record an ordinary one. It needs a new serial, since
// the run's windows may have been folded past its old one.
void DemoteWarmup(Transaction& transaction, int64_t run_id, int64_t worker_id,
                  int64_t serial, int64_t new_serial);

using RecordVisitor =
    absl::FunctionRef<absl::Status(const Record&, std::string_view events)>;

enum class Events : bool { kOmit, kRead };
// Those of some workers in a range of time, in no particular order.
absl::Status ForEachRecord(Transaction& transaction, int64_t run_id,
                           WorkerIds workers, Range range, Events events,
                           RecordVisitor visit);
// How many those are.
absl::StatusOr<int64_t> CountRecords(Transaction& transaction, int64_t run_id,
                                     WorkerIds workers, Range range);
// The first minute, or the last, that has one of those.
absl::StatusOr<std::optional<int64_t>> FindRecordMinute(
    Transaction& transaction, int64_t run_id, WorkerIds workers, Range range,
    bool last);

struct SerialScan {
  bool warmup = false;  // The warm-up records, or else the others.
  int64_t first_serial = 0;
  Range range;
  int64_t limit = INT64_MAX;
};
// Those of all workers, by serial.
absl::Status ForEachRecordFrom(Transaction& transaction, int64_t run_id,
                               const SerialScan& scan, RecordVisitor visit);
// A worker's oldest records, warm-up aside, by serial.
absl::Status ForEachFoldable(Transaction& transaction, int64_t run_id,
                             int64_t worker_id, int64_t limit,
                             RecordVisitor visit);
// The traced steps among those that ForEachRecordFrom visits, with the size of
// their events.
absl::Status ForEachTraceFrom(
    Transaction& transaction, int64_t run_id, const SerialScan& scan,
    absl::FunctionRef<void(const Record&, uint64_t bytes)> visit);
// One record, which may have been folded since if its step is kept.
absl::Status VisitRecordOrKeptStep(Transaction& transaction, int64_t run_id,
                                   int64_t worker_id, int64_t serial,
                                   RecordVisitor visit);
void DeleteRecord(Transaction& transaction, int64_t run_id, int64_t worker_id,
                  int64_t serial);

// What a worker has waiting to be folded.
struct Backlog {
  // Timings are far cheaper to keep and to read than a traced step.
  static constexpr int64_t kTracedWeight = 8;
  static int64_t WeightOf(const Record& record) {
    return record.figures ? kTracedWeight : 1;
  }

  int64_t run_id = 0;
  int64_t worker_id = 0;
  int64_t weight = 0;
  int64_t since_us = 0;  // When the oldest of it arrived.
};

// `change.weight` is negative for what was folded.
void ChangeBacklog(Transaction& transaction, const Backlog& change);
// By run and worker.
absl::StatusOr<std::vector<Backlog>> ListBacklogs(Transaction& transaction);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_RECORDS_H_
