#include "service/query/shift_sides.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/side_traces.h"
#include "core/analysis/spread.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "service/query/aggregate_reader.h"
#include "service/tables/kept_traces.h"
#include "service/tables/op_times.h"
#include "service/tables/records.h"

namespace stepscope {
namespace {

constexpr size_t kMostWorkers = 8;

// A few workers that may have traces of both sides, and a few of each.
absl::btree_set<int64_t> ChooseWorkers(const SelectedRun& run,
                                       const Sides<Stretch>& stretches) {
  std::vector<int64_t> of_both;
  Sides<std::vector<int64_t>> of_one;
  for (const WorkerRow& worker : run.workers) {
    const Activity& activity = worker.activity;
    if (activity.traced_steps < 2) continue;  // Its first is warm-up.
    const auto may_have = [&](const Stretch& stretch) {
      // By number, a worker may come to a stretch later than the others.
      return activity.last_time_us >= stretch.start_us &&
             (stretch.by_number_alone ||
              activity.first_time_us < stretch.end_us);
    };
    if (std::ranges::all_of(stretches, may_have)) of_both.push_back(worker.id);
    for (const size_t side : {0, 1}) {
      if (may_have(stretches[side])) of_one[side].push_back(worker.id);
    }
  }
  absl::btree_set<int64_t> ids;
  for (const auto* group : {&of_both, &of_one[0], &of_one[1]}) {
    for (const int64_t id : Spread(*group, kMostWorkers)) ids.insert(id);
  }
  return ids;
}

// A worker's traces that are kept, and those that are not yet folded. Their ids
// are their serials.
absl::StatusOr<std::vector<TraceAtHand>> ListTraces(Transaction& transaction,
                                                    int64_t run_id,
                                                    int64_t worker_id,
                                                    Range range) {
  std::vector<TraceAtHand> traces;
  const auto add = [&](const KeptTrace& trace) {
    traces.push_back({{trace.time_us, trace.number, PsToUs(trace.duration_ps)},
                      trace.serial});
  };
  RETURN_IF_ERROR(ForEachKeptTrace(transaction, run_id, worker_id, range,
                                   [&](const KeptTrace& trace) {
                                     if (!trace.op_times.empty()) add(trace);
                                     return absl::OkStatus();
                                   }));
  RETURN_IF_ERROR(ForEachRecord(transaction, run_id, {worker_id, worker_id},
                                range, Events::kOmit,
                                [&](const Record& record, std::string_view) {
                                  if (record.figures && !record.warmup)
                                    add(KeptTrace::HeadOf(record));
                                  return absl::OkStatus();
                                }));
  return traces;
}

// Adds those of them that have a batch to it.
absl::Status AddTraces(
    Transaction& transaction, int64_t run_id, int64_t worker_id, Range range,
    const Catalog& catalog,
    const absl::flat_hash_map<int64_t, RecordBatch*>& batch_of) {
  StepRecord step;
  RETURN_IF_ERROR(ForEachKeptTrace(
      transaction, run_id, worker_id, range, [&](const KeptTrace& trace) {
        const auto batch = batch_of.find(trace.serial);
        if (batch == batch_of.end()) return absl::OkStatus();
        RETURN_IF_ERROR(DecodeOpTimes(trace.op_times, catalog, step));
        const StepKey key{.time_us = trace.time_us,
                          .number = trace.number,
                          .serial = static_cast<uint64_t>(trace.serial)};
        batch->second->Add({.key = key, .figures = step.figures}, step);
        return absl::OkStatus();
      }));
  return ForEachRecord(
      transaction, run_id, {worker_id, worker_id}, range, Events::kRead,
      [&](const Record& record, std::string_view events) {
        const auto batch =
            batch_of.find(static_cast<int64_t>(record.key.serial));
        return batch == batch_of.end() ? absl::OkStatus()
                                       : batch->second->Add(record, events);
      });
}

// `aggregates` have the run's catalog.
absl::Status ReadSingleTraces(Transaction& transaction, const SelectedRun& run,
                              Range range, const Sides<Stretch>& stretches,
                              Sides<Aggregate>& aggregates) {
  const absl::btree_set<int64_t> worker_ids = ChooseWorkers(run, stretches);
  std::vector<std::vector<TraceAtHand>> traces;
  for (const int64_t id : worker_ids) {
    ASSIGN_OR_RETURN(traces.emplace_back(),
                     ListTraces(transaction, run.row.id, id, range));
  }
  const Sides<std::vector<int64_t>> serials =
      ChooseSideTraces(traces, stretches);
  const Catalog& catalog = aggregates[0].catalog;
  RecordBatch before(aggregates[0].stats, catalog);
  RecordBatch after(aggregates[1].stats, catalog);
  absl::flat_hash_map<int64_t, RecordBatch*> batch_of;
  for (const int64_t serial : serials[0]) batch_of[serial] = &before;
  for (const int64_t serial : serials[1]) batch_of[serial] = &after;
  for (const int64_t id : worker_ids) {
    RETURN_IF_ERROR(
        AddTraces(transaction, run.row.id, id, range, catalog, batch_of));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Sides<Aggregate>> ReadShiftSides(
    Context& context, Transaction& transaction, const SelectedRun& run,
    Range range, const Sides<Stretch>& stretches) {
  Sides<Aggregate> single;
  Sides<Aggregate> summed;
  for (const size_t side : {0, 1}) {
    const Stretch& stretch = stretches[side];
    // Without the instants that it may share with its neighbours.
    const int64_t start_us = stretch.start_us + (stretch.first_number ? 1 : 0);
    const int64_t end_us = stretch.end_us - (stretch.last_number ? 1 : 0);
    ASSIGN_OR_RETURN(summed[side],
                     SampleAggregate(context, transaction, run,
                                     {start_us, std::max(start_us, end_us)}));
    single[side] = {.catalog = summed[side].catalog,
                    .graph = summed[side].graph};
  }
  RETURN_IF_ERROR(ReadSingleTraces(transaction, run, range, stretches, single));
  return BetterSides(std::move(single), std::move(summed));
}

}  // namespace stepscope
