// The stored form of a summary, in the notation of docs/storage.md:
//
//   summary = head:u sums:r... ledger first_time:i last_time:i
//             traced:distribution busy:stat×4 idle:stat overlap:stat
//             outside_communication:stat peak_memory:stat summed_idle:r×2
//             device_time:r op_set_hash:u timed:distribution examples:r
//             examples_time:r
//   ledger  = input:stat work:distribution×2 [phase:text time:r] other_phases:r
//   stat    = count:u min:r max:r sum:r squares:r
//   distribution = stat sketch        the sketch only if count > 2
//   sketch  = [slot:u]                count << 11 | (bucket + 1), in any order
//
// The ledger is there only if head & 1, and head >> 1 counts the sums. They are
// in the order of StepSummary::Sum, and those missing at the end are 0. `busy`
// is compute, communication, copy and input, and pairs are host, then device.
// `work` is step time less input, without and then with the optimizer. A stat
// ends after its count if that is 0, and after `min` if that is 1.
//
// A value v goes to bucket 32s + (v >> s), where s is its bit width less 6, but
// at least 0.
#include "core/stats/step_summary.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/record/timing.h"

namespace stepscope {
namespace {

Int128 SquareOver(int64_t time_ps, int64_t count) {
  const Int128 time_ns = time_ps / kPsPerNs;
  return time_ns * time_ns / std::max<int64_t>(count, 1);
}

void AddPhase(const std::string& name, Int128 time_ps, StepSummary& summary) {
  summary.phases_ps[name] += time_ps;
  if (summary.phases_ps.size() <= StepSummary::kMaxPhases) return;
  summary.other_phases_ps +=
      summary.phases_ps.extract(std::prev(summary.phases_ps.end())).mapped();
}

// What format 1 lacks of timings.
void WriteLedger(const StepSummary& summary, ByteWriter& writer) {
  summary.timed_input_ps.Write(writer);
  for (const Distribution& work_ps : summary.work_ps) work_ps.Write(writer);
  writer.Uint(summary.phases_ps.size());
  for (const auto& [name, time_ps] : summary.phases_ps) {
    writer.Text(name);
    writer.Round(time_ps);
  }
  writer.Round(summary.other_phases_ps);
}

void ReadLedger(ByteReader& reader, StepSummary& summary) {
  summary.timed_input_ps = Stat::Read(reader);
  for (Distribution& work_ps : summary.work_ps)
    work_ps = Distribution::Read(reader);
  for (size_t left = reader.Below(StepSummary::kMaxPhases + 1); left > 0;
       --left) {
    const std::string name(reader.Text());
    summary.phases_ps[name] = reader.Round();
  }
  summary.other_phases_ps = reader.Round();
}

}  // namespace

void StepSummary::Add(int64_t time_us, const StepFigures& figures) {
  first_time_us = std::min(first_time_us, time_us);
  last_time_us = std::max(last_time_us, time_us);
  traced_ps.Add(figures.duration_ps);
  for (size_t i = 0; i < busy_ps.size(); ++i)
    busy_ps[i].Add(figures.busy_ps[i]);
  idle_ps.Add(figures.idle_ps());
  overlap_ps.Add(figures.overlap_ps);
  outside_communication_ps.Add(
      figures.duration_ps -
      figures.busy_ps[static_cast<size_t>(OpKind::kCommunication)]);
  if (figures.peak_memory_bytes)
    peak_memory_bytes.Add(*figures.peak_memory_bytes);
  for (size_t i = 0; i < summed_idle_ps.size(); ++i) {
    summed_idle_ps[i] += figures.summed_idle_ps[i];
  }
  const auto [hosts, accelerators] = figures.devices;
  device_time_ps +=
      Int128{figures.duration_ps} * (accelerators > 0 ? accelerators : hosts);
  op_set_hash = std::min(op_set_hash, figures.op_set_hash);
  if (!figures.summed_waiting_ps) return;
  ++sums[kStepsWithWaiting];
  sums[kWaitingPs] += *figures.summed_waiting_ps;
  sums[kHosts] += hosts;
  sums[kAccelerators] += accelerators;
}

void StepSummary::Add(const Timing& timing) {
  first_time_us = std::min(first_time_us, timing.time_us);
  last_time_us = std::max(last_time_us, timing.time_us);
  if (timing.is_phase) return AddPhase(timing.label, timing.duration_ps, *this);
  timed_ps.Add(timing.duration_ps);
  work_ps[timing.ran_optimizer ? 1 : 0].Add(timing.work_ps());
  if (timing.input_ps) timed_input_ps.Add(*timing.input_ps);
  for (size_t i = 0; i < timing.parts_ps.size(); ++i)
    sums[kFirstPartPs + i] += timing.parts_ps[i];
  if (timing.examples) {
    examples += *timing.examples;
    examples_time_ps += timing.own_ps();
    sums[kExampleSquares] += SquareOver(timing.own_ps(), *timing.examples);
  }
  if (timing.tokens) {
    sums[kTokens] += *timing.tokens;
    sums[kTokensTimePs] += timing.own_ps();
    sums[kTokenSquares] += SquareOver(timing.own_ps(), *timing.tokens);
  }
}

void StepSummary::Merge(const StepSummary& other) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += other.sums[i];
  first_time_us = std::min(first_time_us, other.first_time_us);
  last_time_us = std::max(last_time_us, other.last_time_us);
  traced_ps.Merge(other.traced_ps);
  for (size_t i = 0; i < busy_ps.size(); ++i)
    busy_ps[i].Merge(other.busy_ps[i]);
  idle_ps.Merge(other.idle_ps);
  overlap_ps.Merge(other.overlap_ps);
  outside_communication_ps.Merge(other.outside_communication_ps);
  peak_memory_bytes.Merge(other.peak_memory_bytes);
  for (size_t i = 0; i < summed_idle_ps.size(); ++i) {
    summed_idle_ps[i] += other.summed_idle_ps[i];
  }
  device_time_ps += other.device_time_ps;
  op_set_hash = std::min(op_set_hash, other.op_set_hash);
  timed_ps.Merge(other.timed_ps);
  examples += other.examples;
  examples_time_ps += other.examples_time_ps;
  timed_input_ps.Merge(other.timed_input_ps);
  for (size_t i = 0; i < work_ps.size(); ++i)
    work_ps[i].Merge(other.work_ps[i]);
  for (const auto& [name, time_ps] : other.phases_ps)
    AddPhase(name, time_ps, *this);
  other_phases_ps += other.other_phases_ps;
}

Int128 StepSummary::unknown_ps() const {
  Int128 rest_ps = traced_ps.stat().sum() - idle_ps.sum();
  for (const Stat& part_ps : busy_ps) rest_ps -= part_ps.sum();
  return rest_ps;
}

void StepSummary::Write(ByteWriter& writer) const {
  size_t size = sums.size();
  while (size > 0 && sums[size - 1] == 0) --size;
  const bool has_ledger = timed_steps() > 0 || !phases_ps.empty();
  writer.Uint(size << 1 | (has_ledger ? 1 : 0));
  for (size_t i = 0; i < size; ++i) writer.Round(sums[i]);
  if (has_ledger) WriteLedger(*this, writer);
  writer.Int(first_time_us);
  writer.Int(last_time_us);
  traced_ps.Write(writer);
  for (const Stat& part_ps : busy_ps) part_ps.Write(writer);
  idle_ps.Write(writer);
  overlap_ps.Write(writer);
  outside_communication_ps.Write(writer);
  peak_memory_bytes.Write(writer);
  for (const Int128 sum_ps : summed_idle_ps) writer.Round(sum_ps);
  writer.Round(device_time_ps);
  writer.Uint(op_set_hash);
  timed_ps.Write(writer);
  writer.Round(examples);
  writer.Round(examples_time_ps);
}

StepSummary StepSummary::Read(ByteReader& reader) {
  StepSummary summary;
  const size_t head = reader.Below(2 * (kSums + size_t{1}));
  for (size_t i = 0; i < head >> 1; ++i) summary.sums[i] = reader.Round();
  if ((head & 1) != 0) ReadLedger(reader, summary);
  summary.first_time_us = reader.Int();
  summary.last_time_us = reader.Int();
  summary.traced_ps = Distribution::Read(reader);
  for (Stat& part_ps : summary.busy_ps) part_ps = Stat::Read(reader);
  summary.idle_ps = Stat::Read(reader);
  summary.overlap_ps = Stat::Read(reader);
  summary.outside_communication_ps = Stat::Read(reader);
  summary.peak_memory_bytes = Stat::Read(reader);
  for (Int128& sum_ps : summary.summed_idle_ps) sum_ps = reader.Round();
  summary.device_time_ps = reader.Round();
  summary.op_set_hash = reader.Uint();
  summary.timed_ps = Distribution::Read(reader);
  summary.examples = reader.Round();
  summary.examples_time_ps = reader.Round();
  return summary;
}

}  // namespace stepscope
