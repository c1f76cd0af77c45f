#include "service/tables/workers.h"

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
#include "core/model/op.h"
#include "core/record/pulse.h"
#include "core/record/stint.h"
#include "service/store/sql.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/rows.h"

namespace stepscope {
namespace {

// `row` is a rows::Worker or a rows::Stint.
void PutWarmups(const Warmups& warmups, auto& row) {
  if (warmups.traced) ToRow(*warmups.traced, *row.mutable_traced_warmup());
  if (warmups.timed) ToRow(*warmups.timed, *row.mutable_timed_warmup());
}

Warmups WarmupsOf(const auto& row) {
  Warmups warmups;
  if (row.has_traced_warmup()) warmups.traced = FromRow(row.traced_warmup());
  if (row.has_timed_warmup()) warmups.timed = FromRow(row.timed_warmup());
  return warmups;
}

void PutPulse(const Pulse& pulse, rows::Pulse& row) {
  row.set_uptime_us(pulse.uptime_us);
  row.set_first_heard_us(pulse.first_heard_us);
  row.set_heard_us(pulse.heard_us);
  row.set_period_us(pulse.period_us);
  row.set_steps(pulse.steps);
  if (pulse.step) row.set_step(*pulse.step);
  row.set_stepped_us(pulse.stepped_us);
  row.set_recovered_us(pulse.recovered_us);
  row.set_phase(pulse.phase);
  if (pulse.stall) {
    rows::Pulse::Stall& stall = *row.mutable_stall();
    stall.set_still_us(pulse.stall->still_us);
    stall.set_limit_us(pulse.stall->limit_us);
    stall.set_waits(pulse.stall->waits);
  }
  if (pulse.ending) {
    rows::Pulse::Ending& ending = *row.mutable_ending();
    ending.set_state(static_cast<uint32_t>(pulse.ending->state));
    ending.set_time_us(pulse.ending->time_us);
    ending.set_signal(pulse.ending->signal);
    ending.set_peer_fault(static_cast<uint32_t>(pulse.ending->peer_fault));
  }
}

Pulse PulseOf(const rows::Pulse& row) {
  Pulse pulse{.uptime_us = row.uptime_us(),
              .first_heard_us = row.first_heard_us(),
              .heard_us = row.heard_us(),
              .period_us = row.period_us(),
              .steps = row.steps(),
              .step = IfSet(row.has_step(), row.step()),
              .stepped_us = row.stepped_us(),
              .recovered_us = row.recovered_us(),
              .phase = row.phase()};
  if (const rows::Pulse::Stall& stall = row.stall(); row.has_stall())
    pulse.stall = {stall.still_us(), stall.limit_us(), stall.waits()};
  if (const rows::Pulse::Ending& ending = row.ending(); row.has_ending()) {
    pulse.ending = {static_cast<RunState>(ending.state()), ending.time_us(),
                    ending.signal(),
                    static_cast<PeerFault>(ending.peer_fault())};
  }
  return pulse;
}

void PutStint(const Stint& stint, rows::Stint& row) {
  row.set_start_us(stint.start_us);
  row.set_first_step_us(stint.first_step_us);
  row.set_last_step_us(stint.last_step_us);
  row.set_timed_steps(stint.timed_steps);
  row.set_first_duration_ps(stint.first_duration_ps);
  if (stint.last_number) row.set_last_number(*stint.last_number);
  PutWarmups(stint.warmups, row);
  row.set_end_us(stint.loop.end_us);
  row.set_early_phases_us(stint.loop.early_phases_us);
  row.set_has_own_numbers(stint.loop.has_own_numbers);
  row.set_flops_per_token(stint.loop.flops_per_token);
  row.set_peak_tflops(stint.loop.peak_tflops);
  row.set_devices(stint.loop.devices);
  if (stint.pulse) PutPulse(*stint.pulse, *row.mutable_pulse());
}

Stint StintOf(const rows::Stint& row) {
  return {.start_us = row.start_us(),
          .first_step_us = row.first_step_us(),
          .last_step_us = row.last_step_us(),
          .timed_steps = row.timed_steps(),
          .first_duration_ps = row.first_duration_ps(),
          .last_number = IfSet(row.has_last_number(), row.last_number()),
          .warmups = WarmupsOf(row),
          .loop = {.end_us = row.end_us(),
                   .early_phases_us = row.early_phases_us(),
                   .has_own_numbers = row.has_own_numbers(),
                   .flops_per_token = row.flops_per_token(),
                   .peak_tflops = row.peak_tflops(),
                   .devices = row.devices()},
          .pulse = row.has_pulse() ? std::optional(PulseOf(row.pulse()))
                                   : std::nullopt};
}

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
  worker.warmups = WarmupsOf(state);
  worker.collective_steps = state.collective_steps();
  for (const rows::Stint& row : state.stints())
    worker.stints.push_back(StintOf(row));
  const rows::CaptureShare& share = state.capture();
  worker.capture = {.id = share.id(),
                    .stored_steps = share.stored_steps(),
                    .reason = share.reason()};
  if (share.has_granted_steps())
    worker.capture.granted_steps = share.granted_steps();
  return worker;
}

}  // namespace

void WorkerRow::ForEachWarmup(
    std::optional<StepKey> Warmups::* kind,
    absl::FunctionRef<void(const StepKey&)> visit) const {
  if (const auto& key = warmups.*kind) visit(*key);
  for (const Stint& stint : stints) {
    if (const auto& key = stint.warmups.*kind) visit(*key);
  }
}

std::optional<int64_t> WorkerRow::PatienceUs() const {
  constexpr int64_t kLeastUs = 30 * kUsPerSecond;
  constexpr int64_t kSteps = 4;
  if (stints.empty() || stints.back().timed_steps == 0) return std::nullopt;
  const Stint& stint = stints.back();
  const int64_t step_us = stint.timed_steps == 1
                              ? stint.first_duration_ps / kPsPerUs
                              : (stint.last_step_us - stint.first_step_us) /
                                    static_cast<int64_t>(stint.timed_steps - 1);
  return std::max(kLeastUs, kSteps * step_us);
}

bool WorkerRow::IsAwaitedIn(const Capture& newest, int64_t now_us) const {
  const std::optional<int64_t> patience_us = PatienceUs();
  if (newest.id == 0 || !patience_us ||
      now_us - activity.last_push_us > *patience_us)
    return false;
  const int64_t waited_us = now_us - newest.requested_us;
  if (capture.id != newest.id || !capture.granted_steps)
    return waited_us <= *patience_us;
  // A worker may be restarted after its answer, and then never keep its word.
  return capture.stored_steps < *capture.granted_steps &&
         waited_us <= (2 + int64_t{newest.steps}) * *patience_us;
}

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
  PutWarmups(worker.warmups, state);
  state.set_collective_steps(worker.collective_steps);
  for (const Stint& stint : worker.stints) PutStint(stint, *state.add_stints());
  if (const CaptureShare& share = worker.capture; share.id != 0) {
    rows::CaptureShare& row = *state.mutable_capture();
    row.set_id(share.id);
    if (share.granted_steps) row.set_granted_steps(*share.granted_steps);
    row.set_stored_steps(share.stored_steps);
    row.set_reason(share.reason);
  }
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
