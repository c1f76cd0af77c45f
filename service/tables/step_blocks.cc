// A block has entries up to its checksum, one for each trace, timing or phase.
// In the notation of docs/storage.md:
//
//   entry = parts:u after_minute:u duration:r
//           number:i    if parts & 1, less the number before
//           examples:i  if parts & 2
//           busy:r×4    if parts & 4
//           unknown:r   if parts & 16
//           serial:i    if parts & 8, less the serial before
//           input:r     if parts & 32
//           tokens:i    if parts & 128
//           label:text  if parts & 256: a phase if parts & 512, else a location
//           part:r      if parts & 1024 << n, for each Timing::Part n
//
// parts & 64 says that the optimizer ran. Entries that share a serial are one
// record.
#include "service/tables/step_blocks.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/record/timing.h"
#include "service/store/sql.h"
#include "service/store/store.h"

namespace stepscope {
namespace {

constexpr uint64_t kHasNumber = 1;
constexpr uint64_t kHasExamples = 2;
constexpr uint64_t kHasBreakdown = 4;
// Until an entry has this, the serial is that of the block's row.
constexpr uint64_t kHasSerial = 8;
constexpr uint64_t kHasUnknown = 16;
constexpr uint64_t kHasInput = 1 << 5;
constexpr uint64_t kRanOptimizer = 1 << 6;
constexpr uint64_t kHasTokens = 1 << 7;
constexpr uint64_t kHasLabel = 1 << 8;
constexpr uint64_t kIsPhase = 1 << 9;
constexpr uint64_t kHasFirstPart = 1 << 10;  // And on, by Timing::Part.

// These three are for what only timings have.
uint64_t LedgerBits(const Timing& timing) {
  uint64_t bits = (timing.input_ps ? kHasInput : 0) |
                  (timing.ran_optimizer ? kRanOptimizer : 0) |
                  (timing.tokens ? kHasTokens : 0) |
                  (timing.label.empty() ? 0 : kHasLabel) |
                  (timing.is_phase ? kIsPhase : 0);
  for (size_t i = 0; i < timing.parts_ps.size(); ++i)
    bits |= timing.parts_ps[i] != 0 ? kHasFirstPart << i : 0;
  return bits;
}

void WriteLedger(const Timing& timing, ByteWriter& writer) {
  if (timing.input_ps) writer.Round(*timing.input_ps);
  if (timing.tokens) writer.Int(*timing.tokens);
  if (!timing.label.empty()) writer.Text(timing.label);
  for (const int64_t part_ps : timing.parts_ps) {
    if (part_ps != 0) writer.Round(part_ps);
  }
}

void ReadLedger(uint64_t bits, ByteReader& reader, Timing& timing) {
  if ((bits & kHasInput) != 0)
    timing.input_ps = static_cast<int64_t>(reader.Round());
  timing.ran_optimizer = (bits & kRanOptimizer) != 0;
  if ((bits & kHasTokens) != 0) timing.tokens = reader.Int();
  if ((bits & kHasLabel) != 0) timing.label = reader.Text();
  timing.is_phase = (bits & kIsPhase) != 0;
  for (size_t i = 0; i < timing.parts_ps.size(); ++i) {
    if ((bits & kHasFirstPart << i) != 0)
      timing.parts_ps[i] = static_cast<int64_t>(reader.Round());
  }
  if (!timing.IsPossible()) reader.Fail();
}

}  // namespace

void AppendEntries(const Record& record, std::vector<StepEntry>& entries) {
  const auto serial = static_cast<int64_t>(record.key.serial);
  int64_t index = 0;
  if (record.figures) {
    entries.push_back({{.time_us = record.key.time_us,
                        .number = record.key.number,
                        .duration_ps = record.figures->duration_ps},
                       record.figures->busy_ps,
                       serial,
                       index++,
                       record.figures->unknown_ps});
  }
  for (const Timing& timing : record.timings)
    entries.push_back({timing, std::nullopt, serial, index++});
}

void InsertStepBlock(Transaction& transaction, int64_t run_id,
                     int64_t worker_id, int64_t serial,
                     std::span<const StepEntry> entries) {
  const int64_t minute_us =
      WindowStart(Level::kMinute, entries.front().time_us);
  ByteWriter writer;
  // Unsigned, so that differences wrap.
  uint64_t number = 0;
  auto last_serial = static_cast<uint64_t>(serial);
  for (const StepEntry& entry : entries) {
    const uint64_t serial_step = entry.serial - last_serial;
    last_serial = entry.serial;
    writer.Uint((entry.number ? kHasNumber : 0) |
                (entry.examples ? kHasExamples : 0) |
                (entry.busy_ps ? kHasBreakdown : 0) |
                (serial_step != 0 ? kHasSerial : 0) |
                (entry.unknown_ps > 0 ? kHasUnknown : 0) | LedgerBits(entry));
    writer.Uint(entry.time_us - minute_us);
    writer.Round(entry.duration_ps);
    if (entry.number) {
      writer.Int(
          static_cast<int64_t>(static_cast<uint64_t>(*entry.number) - number));
      number = *entry.number;
    }
    if (entry.examples) writer.Int(*entry.examples);
    if (entry.busy_ps) {
      for (const int64_t part_ps : *entry.busy_ps) writer.Round(part_ps);
    }
    if (entry.unknown_ps > 0) writer.Round(entry.unknown_ps);
    if (serial_step != 0) writer.Int(static_cast<int64_t>(serial_step));
    WriteLedger(entry, writer);
  }
  transaction.Execute("INSERT INTO step_blocks VALUES ($1, $2, $3, $4, $5)",
                      {run_id, minute_us, worker_id, serial, writer.Finish()});
}

absl::StatusOr<std::optional<int64_t>> FindStepMinute(Transaction& transaction,
                                                      int64_t run_id,
                                                      WorkerIds workers,
                                                      Range range, bool last) {
  return QueryInt(
      transaction,
      last ? "SELECT minute_us FROM step_blocks WHERE run_id = $1 "
             "AND minute_us >= $2 AND minute_us < $3 "
             "AND worker_id BETWEEN $4 AND $5 ORDER BY minute_us DESC LIMIT 1"
           : "SELECT minute_us FROM step_blocks WHERE run_id = $1 "
             "AND minute_us >= $2 AND minute_us < $3 "
             "AND worker_id BETWEEN $4 AND $5 ORDER BY minute_us LIMIT 1",
      {run_id, range.start_us, range.end_us, workers.first, workers.last});
}

absl::Status ForEachStepIn(
    Transaction& transaction, int64_t run_id, WorkerIds workers, Range range,
    absl::FunctionRef<absl::Status(int64_t, const StepEntry&)> visit) {
  const auto on_row = [&](const SqlRow& row) {
    const int64_t worker_id = row.Int(0);
    const int64_t minute_us = row.Int(1);
    uint64_t serial = row.Int(2);
    int64_t index = 0;
    ByteReader reader(row.Bytes(3));
    uint64_t number = 0;
    while (!reader.AtEnd()) {
      const uint64_t parts = reader.Uint();
      StepEntry entry;
      entry.time_us = minute_us + reader.Below(kUsPerMinute);
      entry.duration_ps = static_cast<int64_t>(reader.Round());
      if ((parts & kHasNumber) != 0) {
        number += static_cast<uint64_t>(reader.Int());
        entry.number = static_cast<int64_t>(number);
      }
      if ((parts & kHasExamples) != 0) entry.examples = reader.Int();
      if ((parts & kHasBreakdown) != 0) {
        for (int64_t& part_ps : entry.busy_ps.emplace()) {
          part_ps = static_cast<int64_t>(reader.Round());
        }
      }
      if ((parts & kHasUnknown) != 0)
        entry.unknown_ps = static_cast<int64_t>(reader.Round());
      if ((parts & kHasSerial) != 0) {
        serial += static_cast<uint64_t>(reader.Int());
        index = 0;
      }
      ReadLedger(parts, reader, entry);
      if (!reader.ok()) break;
      entry.serial = static_cast<int64_t>(serial);
      entry.index = index++;
      RETURN_IF_ERROR(visit(worker_id, entry));
    }
    return reader.Finish("a block of steps");
  };
  // With an equality the index can seek the worker, and need not scan them all.
  if (range.start_us == WindowStart(Level::kMinute, range.end_us - 1)) {
    return transaction.Query(
        "SELECT worker_id, minute_us, serial, data FROM step_blocks "
        "WHERE run_id = $1 AND minute_us = $2 AND worker_id BETWEEN $3 AND $4",
        {run_id, range.start_us, workers.first, workers.last}, on_row);
  }
  return transaction.Query(
      "SELECT worker_id, minute_us, serial, data FROM step_blocks "
      "WHERE run_id = $1 AND minute_us >= $2 AND minute_us < $3 "
      "AND worker_id BETWEEN $4 AND $5",
      {run_id, range.start_us, range.end_us, workers.first, workers.last},
      on_row);
}

}  // namespace stepscope
