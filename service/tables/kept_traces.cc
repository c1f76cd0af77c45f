// A block has traces up to its checksum. In the notation of docs/storage.md:
//
//   trace = after_day:u number:i? serial:i duration:r op_times:text
//
// `op_times` is a block of its own (see op_times.cc), or empty where only the
// duration is kept.
#include "service/tables/kept_traces.h"

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"

namespace stepscope {

KeptTrace KeptTrace::HeadOf(const Record& record) {
  return {.time_us = record.key.time_us,
          .number = record.key.number,
          .serial = static_cast<int64_t>(record.key.serial),
          .duration_ps = record.figures->duration_ps};
}

void PutKeptTraces(Transaction& transaction, int64_t run_id, int64_t worker_id,
                   std::span<const KeptTrace> traces) {
  const int64_t day_us = WindowStart(Level::kDay, traces.front().time_us);
  ByteWriter writer;
  for (const KeptTrace& trace : traces) {
    writer.Uint(trace.time_us - day_us);
    writer.OptionalInt(trace.number);
    writer.Int(trace.serial);
    writer.Round(trace.duration_ps);
    writer.Text(trace.op_times);
  }
  transaction.Execute(
      "INSERT INTO kept_traces VALUES ($1, $2, $3, $4) "
      "ON CONFLICT (run_id, worker_id, day_us) "
      "DO UPDATE SET data = excluded.data",
      {run_id, worker_id, day_us, writer.Finish()});
}

absl::Status ForEachKeptTrace(
    Transaction& transaction, int64_t run_id, int64_t worker_id, Range range,
    absl::FunctionRef<absl::Status(const KeptTrace&)> visit) {
  return transaction.Query(
      "SELECT day_us, data FROM kept_traces WHERE run_id = $1 "
      "AND worker_id = $2 AND day_us >= $3 AND day_us < $4",
      {run_id, worker_id, WindowStart(Level::kDay, range.start_us),
       range.end_us},
      [&](const SqlRow& row) {
        ByteReader reader(row.Bytes(1));
        while (!reader.AtEnd()) {
          const uint64_t after_us = reader.Uint();
          if (after_us >= kUsPerDay) reader.Fail();
          const KeptTrace trace{
              row.Int(0) + static_cast<int64_t>(after_us % kUsPerDay),
              reader.OptionalInt(), reader.Int(),
              static_cast<int64_t>(reader.Round()), std::string(reader.Text())};
          if (reader.ok() && range.Contains(trace.time_us))
            RETURN_IF_ERROR(visit(trace));
        }
        return reader.Finish("a block of kept traces");
      });
}

}  // namespace stepscope
