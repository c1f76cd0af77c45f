#include "service/tables/kept_steps.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "service/store/sql.h"
#include "service/tables/records.h"
#include "service/tables/rows.h"

namespace stepscope {
namespace {

using StepRow = rows::KeptStepList::Step;

absl::StatusOr<std::vector<TracedStep>> ReadArrivals(Transaction& transaction,
                                                     int64_t run_id,
                                                     const SerialScan& scan) {
  std::vector<TracedStep> arrivals;
  RETURN_IF_ERROR(ForEachTraceFrom(
      transaction, run_id, scan, [&](const Record& record, uint64_t bytes) {
        if (!record.has_timeline || !record.figures) return;
        const int64_t duration_ps = record.figures->duration_ps;
        const int64_t waiting_ps =
            record.figures
                ->busy_ps[static_cast<size_t>(OpKind::kCommunication)];
        arrivals.push_back(
            {.number = record.key.number,
             .capture_id = record.capture_id,
             .workers = {{record.worker_id, record.serial, record.key.time_us,
                          duration_ps, duration_ps - waiting_ps, bytes}}});
      }));
  return arrivals;
}

bool IsPossible(const StepRow& row) {
  return !row.workers().empty() && row.level_ps() >= 0 &&
         std::ranges::all_of(row.workers(), [](const auto& worker) {
           return Range().Contains(worker.time_us()) &&
                  worker.own_ps() != INT64_MIN;
         });
}

TracedStep StepOf(const StepRow& row) {
  TracedStep step = {.number = IfSet(row.has_number(), row.number()),
                     .capture_id = row.capture_id(),
                     .is_late = row.is_late(),
                     .level_steps = row.level_steps(),
                     .level_ps = row.level_ps()};
  for (const auto& worker : row.workers()) {
    step.workers.push_back({worker.worker_id(), worker.serial(),
                            worker.time_us(), worker.duration_ps(),
                            worker.own_ps(), worker.bytes()});
  }
  return step;
}

void PutStep(const TracedStep& step, StepRow& row) {
  if (step.number) row.set_number(*step.number);
  row.set_capture_id(step.capture_id);
  row.set_is_late(step.is_late);
  row.set_level_steps(step.level_steps);
  row.set_level_ps(step.level_ps);
  for (const WorkerTrace& trace : step.workers) {
    if (!trace.is_kept) continue;
    auto& worker = *row.add_workers();
    worker.set_worker_id(trace.worker_id);
    worker.set_serial(trace.serial);
    worker.set_time_us(trace.time_us);
    worker.set_duration_ps(trace.duration_ps);
    worker.set_own_ps(trace.own_ps);
    worker.set_bytes(trace.bytes);
  }
}

}  // namespace

int64_t KeptStepsFromUs(const Calendar& calendar, absl::Duration age) {
  return std::max(calendar.expired_us,
                  calendar.aged_us - absl::ToInt64Microseconds(age));
}

absl::StatusOr<KeptStepList> KeptStepList::Read(Transaction& transaction,
                                                const RunRow& run,
                                                const KeptStepLimits& limits) {
  KeptStepList list;
  list.run_id_ = run.id;
  list.next_serial_ = run.next_serial;
  list.has_traces_ = run.activity.traced_steps > 0;
  if (!list.has_traces_) return list;
  ASSIGN_OR_RETURN(
      const std::optional<std::string> block,
      QueryOne(transaction,
               "SELECT data FROM kept_step_lists WHERE run_id = $1", {run.id},
               FirstBytes));
  rows::KeptStepList stored;
  list.is_damaged_ =
      block && (!ParseBlock(*block, "a list of kept steps", stored).ok() ||
                !std::ranges::all_of(stored.steps(), IsPossible));
  if (list.is_damaged_) stored.Clear();
  std::vector<TracedStep> kept;
  for (const StepRow& row : stored.steps()) {
    for (const WorkerTrace& trace : kept.emplace_back(StepOf(row)).workers)
      list.listed_.emplace(trace.worker_id, trace.serial);
  }
  list.durations_.by_bucket.insert(stored.duration_counts().begin(),
                                   stored.duration_counts().end());
  ASSIGN_OR_RETURN(std::vector<TracedStep> arrivals,
                   ReadArrivals(transaction, run.id,
                                {.first_serial = stored.next_serial()}));
  list.steps_ = ChooseKeptSteps(std::move(kept), std::move(arrivals), limits,
                                list.durations_);
  for (const TracedStep& step : list.steps_) {
    for (const WorkerTrace& trace : step.workers) {
      if (trace.is_kept) list.kept_.emplace(trace.worker_id, trace.serial);
    }
  }
  return list;
}

void KeptStepList::Write(Transaction& transaction) const {
  if (!has_traces_) return;
  if (is_damaged_)
    transaction.Execute("DELETE FROM kept_steps WHERE run_id = $1", {run_id_});
  for (const auto& record : listed_) {
    if (kept_.contains(record)) continue;
    transaction.Execute(
        "DELETE FROM kept_steps "
        "WHERE run_id = $1 AND worker_id = $2 AND serial = $3",
        {run_id_, record.first, record.second});
  }
  rows::KeptStepList stored;
  stored.set_next_serial(next_serial_);
  stored.mutable_duration_counts()->insert(durations_.by_bucket.begin(),
                                           durations_.by_bucket.end());
  for (const TracedStep& step : steps_) {
    if (step.reasons != 0) PutStep(step, *stored.add_steps());
  }
  transaction.Execute(
      "INSERT INTO kept_step_lists VALUES ($1, $2) "
      "ON CONFLICT (run_id) DO UPDATE SET data = excluded.data",
      {run_id_, BlockOf(stored)});
}

void KeptStepList::RescueRecord(Transaction& transaction, int64_t worker_id,
                                int64_t serial) const {
  if (!kept_.contains({worker_id, serial})) return;
  transaction.Execute(
      "INSERT INTO kept_steps "
      "SELECT run_id, worker_id, serial, time_us, head, events FROM records "
      "WHERE run_id = $1 AND worker_id = $2 AND serial = $3",
      {run_id_, worker_id, serial});
}

absl::Status TrimKeptSteps(Transaction& transaction, int64_t run_id,
                           const KeptStepLimits& limits) {
  ASSIGN_OR_RETURN(std::optional<RunRow> run, FindRun(transaction, run_id));
  if (!run) return absl::OkStatus();
  transaction.Lock(RunLock(run->model, run->name));
  ASSIGN_OR_RETURN(run, FindRun(transaction, run_id));
  if (!run) return absl::OkStatus();
  ASSIGN_OR_RETURN(const KeptStepList list,
                   KeptStepList::Read(transaction, *run, limits));
  list.Write(transaction);
  // A fold that is under way has read the former list.
  ++run->folds;
  PutRun(transaction, *run);
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> KeptStepBytes(Transaction& transaction,
                                       int64_t run_id) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> bytes,
                   QueryInt(transaction,
                            "SELECT CAST(COALESCE(SUM(length(events)), 0) AS "
                            "BIGINT) FROM kept_steps WHERE run_id = $1",
                            {run_id}));
  return bytes.value_or(0);
}

absl::StatusOr<std::vector<TracedStep>> ReadWarmupSteps(
    Transaction& transaction, int64_t run_id, int64_t from_us) {
  ASSIGN_OR_RETURN(
      std::vector<TracedStep> arrivals,
      ReadArrivals(transaction, run_id,
                   {.warmup = true, .range = {.start_us = from_us}}));
  std::vector<TracedStep> steps;
  GroupSteps(std::move(arrivals), steps);
  for (TracedStep& step : steps) {
    step.reasons = 1 << TracedStep::kWarmup |
                   (step.capture_id != 0 ? 1 << TracedStep::kCaptured : 0);
    for (WorkerTrace& trace : step.workers) trace.is_kept = true;
  }
  return steps;
}

}  // namespace stepscope
