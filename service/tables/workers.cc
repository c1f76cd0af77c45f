#include "service/tables/workers.h"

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

absl::StatusOr<WorkerRow> DecodeWorker(std::string_view name,
                                       std::string_view block) {
  rows::Worker state;
  RETURN_IF_ERROR(ParseBlock(block, "a worker", state));
  WorkerRow worker{.name = std::string(name),
                   .id = state.id(),
                   .activity = FromRow(state.activity()),
                   .last_step = IfSet(state.has_last_step(), state.last_step()),
                   .device = FromRow(state.device())};
  for (const rows::Worker::Label& label : state.labels())
    worker.labels.emplace(label.key(), FromRow(label.newest()));
  if (state.has_traced_warmup())
    worker.traced_warmup = FromRow(state.traced_warmup());
  if (state.has_timed_warmup())
    worker.timed_warmup = FromRow(state.timed_warmup());
  return worker;
}

}  // namespace

absl::StatusOr<std::optional<WorkerRow>> FindWorker(Transaction& transaction,
                                                    int64_t run_id,
                                                    std::string_view name) {
  ASSIGN_OR_RETURN(
      const std::optional<std::string> state,
      QueryOne(transaction,
               "SELECT state FROM workers WHERE run_id = $1 AND name = $2",
               {run_id, name}, FirstBytes));
  if (!state) return std::nullopt;
  return DecodeWorker(name, *state);
}

absl::StatusOr<std::vector<WorkerRow>> ListWorkers(Transaction& transaction,
                                                   int64_t run_id) {
  std::vector<WorkerRow> workers;
  RETURN_IF_ERROR(transaction.Query(
      "SELECT name, state FROM workers WHERE run_id = $1 ORDER BY name",
      {run_id}, [&](const SqlRow& row) {
        ASSIGN_OR_RETURN(workers.emplace_back(),
                         DecodeWorker(row.Bytes(0), row.Bytes(1)));
        return absl::OkStatus();
      }));
  return workers;
}

void PutWorker(Transaction& transaction, int64_t run_id,
               const WorkerRow& worker) {
  rows::Worker state;
  state.set_id(worker.id);
  ToRow(worker.activity, *state.mutable_activity());
  if (worker.last_step) state.set_last_step(*worker.last_step);
  ToRow(worker.device, *state.mutable_device());
  for (const auto& [key, newest] : worker.labels) {
    rows::Worker::Label& label = *state.add_labels();
    label.set_key(key);
    ToRow(newest, *label.mutable_newest());
  }
  if (worker.traced_warmup)
    ToRow(*worker.traced_warmup, *state.mutable_traced_warmup());
  if (worker.timed_warmup)
    ToRow(*worker.timed_warmup, *state.mutable_timed_warmup());
  transaction.Execute(
      "INSERT INTO workers VALUES ($1, $2, $3) "
      "ON CONFLICT (run_id, name) DO UPDATE SET state = excluded.state",
      {run_id, worker.name, BlockOf(state)});
}

void OfferCostGraph(Transaction& transaction, int64_t run_id, int64_t worker_id,
                    const StepKey& step, std::string_view cost_graph) {
  ByteWriter writer;
  writer.Text(cost_graph);
  transaction.Execute(
      "INSERT INTO cost_graphs VALUES ($1, $2, $3, $4, $5) "
      "ON CONFLICT (run_id, worker_id) DO UPDATE "
      "SET time_us = excluded.time_us, step = excluded.step, "
      "data = excluded.data WHERE (excluded.time_us, excluded.step) >= "
      "(cost_graphs.time_us, cost_graphs.step)",
      {run_id, worker_id, step.time_us, step.number.value_or(INT64_MIN),
       writer.Finish()});
}

absl::Status ForEachCostGraph(
    Transaction& transaction, int64_t run_id,
    absl::FunctionRef<absl::Status(int64_t, int64_t, std::string_view)> visit) {
  return transaction.Query(
      "SELECT worker_id, time_us, data FROM cost_graphs WHERE run_id = $1 "
      "ORDER BY time_us DESC, step DESC, worker_id",
      {run_id}, [&](const SqlRow& row) {
        ByteReader reader(row.Bytes(2));
        const std::string_view cost_graph = reader.Text();
        RETURN_IF_ERROR(reader.Finish("a cost graph"));
        return visit(row.Int(0), row.Int(1), cost_graph);
      });
}

}  // namespace stepscope
