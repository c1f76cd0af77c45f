#include "service/query/aggregate_reader.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/stats/stats_calculator.h"
#include "service/query/run_merge.h"
#include "service/tables/records.h"
#include "service/tables/windows.h"
#include "stepscope/v1/device.pb.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {
namespace {

// These two add the steps of one worker, or of kWholeRun, to `aggregate`.
absl::Status AddWindows(Transaction& transaction, int64_t run_id,
                        int64_t worker_id, std::span<const WindowSpan> spans,
                        Aggregate& aggregate) {
  for (const WindowSpan& span : spans) {
    RETURN_IF_ERROR(ForEachCalculator(
        transaction, run_id, worker_id, span,
        [&](int64_t, std::string_view block) {
          ASSIGN_OR_RETURN(StatsCalculator window,
                           StatsCalculator::Decode(block, aggregate.catalog));
          if (aggregate.stats.summary().empty()) {
            aggregate.stats = std::move(window);
          } else {
            aggregate.stats.Merge(window);
          }
          return absl::OkStatus();
        }));
  }
  return absl::OkStatus();
}

absl::Status AddStored(Transaction& transaction, const Selection& selection,
                       const RunRow& run, int64_t worker_id, Range range,
                       Aggregate& aggregate) {
  RETURN_IF_ERROR(AddWindows(transaction, run.id, worker_id,
                             selection.Spans(range), aggregate));
  RecordBatch batch(aggregate.stats, aggregate.catalog);
  return ForEachUnfolded(
      transaction, run, worker_id, range,
      selection.skip_warmup && !selection.keep_first_traces ? Warmup::kSkip
                                                            : Warmup::kInclude,
      [&](const Record& record, std::string_view events) {
        if (!selection.Counts(record)) return absl::OkStatus();
        if (record.warmup && record.figures) {
          aggregate.warmup_step_ps.Add(record.figures->duration_ps);
        }
        return batch.Add(record, events);
      });
}

// With the run's catalog and graph, and no steps.
absl::StatusOr<Aggregate> EmptyAggregate(Context& context,
                                         Transaction& transaction,
                                         const RunRow& run) {
  ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                   context.registry.DictionaryOf(transaction, run));
  RETURN_IF_ERROR(OpRoom(context).Reserve(dictionary.catalog.op_count()));
  return Aggregate{.catalog = dictionary.catalog, .graph = dictionary.graph};
}

absl::StatusOr<Aggregate> ReadRun(Context& context, Transaction& transaction,
                                  const Selection& selection,
                                  const SelectedRun& run, Range range,
                                  Rereading rereading, size_t held_ops,
                                  OpRoom& room) {
  // Thousands of runs that are read once must not push out the live ones.
  const bool caches = rereading == Rereading::kLikely;
  ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                   caches ? context.registry.DictionaryOf(transaction, run.row)
                          : DictionaryCache(context.options.catalog_limits)
                                .Get(transaction, run.row));
  RETURN_IF_ERROR(room.Reserve(held_ops + dictionary.catalog.op_count()));
  if (caches && run.whole && !selection.range && !selection.keep_first_traces) {
    ASSIGN_OR_RETURN(
        Aggregate aggregate,
        context.registry.Get(run.row)->totals.Get(
            transaction, run.row, dictionary, selection.skip_warmup));
    context.registry.Grew(aggregate.stats.memory_bytes());
    return aggregate;
  }
  Aggregate aggregate{.catalog = dictionary.catalog, .graph = dictionary.graph};
  if (run.whole) {
    RETURN_IF_ERROR(AddStored(transaction, selection, run.row, kWholeRun, range,
                              aggregate));
    return aggregate;
  }
  for (const WorkerRow& worker : run.workers) {
    RETURN_IF_ERROR(AddStored(transaction, selection, run.row, worker.id, range,
                              aggregate));
  }
  return aggregate;
}

void DescribeDevice(const Selection& selection, Aggregate& aggregate) {
  Newest newest;
  const auto offer = [&](const Newest& device) {
    if (!device.has_value()) return;
    aggregate.mixed_devices |=
        newest.has_value() && newest.value != device.value;
    newest.Offer(device.value, device.time_us);
  };
  for (const SelectedRun& run : selection.runs) {
    if (std::ranges::none_of(run.workers, &Newest::has_value,
                             &WorkerRow::device)) {
      offer(run.row.device);
    }
    for (const WorkerRow& worker : run.workers) offer(worker.device);
  }
  aggregate.device = ParseDevice(newest);
}

}  // namespace

absl::Status OpRoom::Reserve(size_t ops) {
  const auto bytes_for = [](size_t count) {
    // Its figures and its row; and its part of a reply, which has a limit.
    constexpr size_t kBytesPerOp = 1 << 10;
    constexpr size_t kMostOpsInReply = 16 << 10;
    return (count + std::min(count, kMostOpsInReply)) * kBytesPerOp;
  };
  if (ops <= ops_) return absl::OkStatus();
  return context_.reserve_memory(bytes_for(ops) -
                                 bytes_for(std::exchange(ops_, ops)));
}

Owner OwnerOf(const Selection& selection) {
  return std::ranges::all_of(selection.runs, &SelectedRun::whole)
             ? Owner::kRun
             : Owner::kWorker;
}

absl::StatusOr<Aggregate> ReadAggregate(Context& context,
                                        Transaction& transaction,
                                        const Selection& selection,
                                        Range range) {
  OpRoom room(context);
  const auto read = [&](const SelectedRun& run, Rereading rereading,
                        size_t held_ops) {
    return ReadRun(context, transaction, selection, run, range, rereading,
                   held_ops, room);
  };
  ASSIGN_OR_RETURN(
      Aggregate merged,
      selection.runs.size() == 1
          ? read(selection.runs.front(), Rereading::kLikely, 0)
          : MergeRuns(context, transaction, selection, range, read));
  DescribeDevice(selection, merged);
  return merged;
}

absl::Status ForEachWorkerAggregate(Context& context, Transaction& transaction,
                                    const Selection& selection, Range range,
                                    WorkerVisitor visit) {
  for (const SelectedRun& run : selection.runs) {
    ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                     context.registry.DictionaryOf(transaction, run.row));
    for (const WorkerRow& worker : run.workers) {
      Aggregate aggregate{.catalog = dictionary.catalog,
                          .graph = dictionary.graph,
                          .device = ParseDevice(run.DeviceOf(worker))};
      RETURN_IF_ERROR(AddStored(transaction, selection, run.row, worker.id,
                                range, aggregate));
      if (!aggregate.stats.summary().empty())
        visit(run.row.name, worker.name, aggregate);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Aggregate> ReadWorkersAggregate(
    Context& context, Transaction& transaction, const Selection& selection,
    const SelectedRun& run, std::span<const size_t> indexes) {
  ASSIGN_OR_RETURN(Aggregate aggregate,
                   EmptyAggregate(context, transaction, run.row));
  for (const size_t index : indexes) {
    RETURN_IF_ERROR(AddStored(transaction, selection, run.row,
                              run.workers[index].id,
                              selection.Widen(Owner::kWorker), aggregate));
  }
  if (!indexes.empty())
    aggregate.device = ParseDevice(run.workers[indexes.front()].device);
  return aggregate;
}

absl::StatusOr<Aggregate> SampleAggregate(Context& context,
                                          Transaction& transaction,
                                          const SelectedRun& run, Range range) {
  constexpr size_t kMostWorkers = 8;
  ASSIGN_OR_RETURN(Aggregate aggregate,
                   EmptyAggregate(context, transaction, run.row));
  if (run.row.activity.traced_steps == 0) return aggregate;
  // It leaves out the part of a minute at either end.
  const std::vector<WindowSpan> spans = Cover(range);
  if (run.whole) {
    RETURN_IF_ERROR(
        AddWindows(transaction, run.row.id, kWholeRun, spans, aggregate));
  }
  const size_t count = std::min(run.workers.size(), kMostWorkers);
  for (size_t i = 0; i < count; ++i) {
    const int64_t id = run.workers[i * run.workers.size() / count].id;
    if (!run.whole)
      RETURN_IF_ERROR(
          AddWindows(transaction, run.row.id, id, spans, aggregate));
    RecordBatch batch(aggregate.stats, aggregate.catalog);
    RETURN_IF_ERROR(ForEachUnfolded(
        transaction, run.row, id, range, Warmup::kSkip,
        [&](const Record& record, std::string_view events) {
          return run.whole && record.serial < run.row.folded_below_serial
                     ? absl::OkStatus()
                     : batch.Add(record, events);
        }));
  }
  return aggregate;
}

std::shared_ptr<const v1::DeviceProperties> ParseDevice(const Newest& device) {
  auto parsed = std::make_shared<v1::DeviceProperties>();
  return device.has_value() && parsed->ParseFromString(device.value) ? parsed
                                                                     : nullptr;
}

}  // namespace stepscope
