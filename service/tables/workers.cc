#include "service/tables/workers.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "service/store/store.h"
#include "service/tables/sql.h"

namespace stepscope {
namespace {

absl::StatusOr<WorkerRow> DecodeWorker(std::string_view name,
                                       std::string_view state) {
  ByteReader reader(state);
  WorkerRow worker{.name = std::string(name),
                   .id = reader.Int(),
                   .activity = Activity::Read(reader),
                   .last_step = reader.OptionalInt(),
                   .device = Newest::Read(reader)};
  for (size_t count = reader.Count(); count > 0; --count) {
    const std::string_view key = reader.Text();
    worker.labels.emplace(key, Newest::Read(reader));
  }
  for (auto* warmup : {&worker.traced_warmup, &worker.timed_warmup}) {
    if (reader.Uint() != 0) *warmup = StepKey::Read(reader);
  }
  RETURN_IF_ERROR(reader.Finish("a worker"));
  return worker;
}

}  // namespace

absl::StatusOr<std::optional<WorkerRow>> FindWorker(Transaction& transaction,
                                                    int64_t run_id,
                                                    std::string_view name) {
  ASSIGN_OR_RETURN(
      const std::optional<std::string> state,
      QueryBytes(transaction,
                 "SELECT state FROM workers WHERE run_id = $1 AND name = $2",
                 {run_id, name}));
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
  ByteWriter writer;
  writer.Int(worker.id);
  worker.activity.Write(writer);
  writer.OptionalInt(worker.last_step);
  worker.device.Write(writer);
  writer.Uint(worker.labels.size());
  for (const auto& [key, label] : worker.labels) {
    writer.Text(key);
    label.Write(writer);
  }
  for (const auto* warmup : {&worker.traced_warmup, &worker.timed_warmup}) {
    writer.Uint(warmup->has_value() ? 1 : 0);
    if (*warmup) (*warmup)->Write(writer);
  }
  transaction.Execute(
      "INSERT INTO workers VALUES ($1, $2, $3) "
      "ON CONFLICT (run_id, name) DO UPDATE SET state = excluded.state",
      {run_id, worker.name, writer.Finish()});
}

void OfferCostGraph(Transaction& transaction, int64_t run_id, int64_t worker_id,
                    const StepKey& step, std::string_view cost_graph) {
  ByteWriter writer;
  writer.Text(cost_graph);
  transaction.Execute(
      "INSERT INTO cost_graphs VALUES ($1, $2, $3, $4, $5) "
      "ON CONFLICT (run_id, worker_id) DO UPDATE "
      "SET time_us = excluded.time_us, step = excluded.step, data = "
      "excluded.data "
      "WHERE (excluded.time_us, excluded.step) >= (cost_graphs.time_us, "
      "cost_graphs.step)",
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
