// The few traces of a worker's day that outlast their fold, for as long as
// single steps do.
#ifndef STEPSCOPE_SERVICE_TABLES_KEPT_TRACES_H_
#define STEPSCOPE_SERVICE_TABLES_KEPT_TRACES_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"

namespace stepscope {

struct KeptTrace {
  // Of a traced step, without `op_times`.
  static KeptTrace HeadOf(const Record& record);

  int64_t time_us = 0;
  std::optional<int64_t> number;
  int64_t serial = 0;  // With which its record arrived.
  int64_t duration_ps = 0;
  // What EncodeOpTimes gave. Empty where only the duration is kept.
  std::string op_times;
};

// Replaces those of their day. `traces` is not empty.
void PutKeptTraces(Transaction& transaction, int64_t run_id, int64_t worker_id,
                   std::span<const KeptTrace> traces);

// Those in `range`.
absl::Status ForEachKeptTrace(
    Transaction& transaction, int64_t run_id, int64_t worker_id, Range range,
    absl::FunctionRef<absl::Status(const KeptTrace&)> visit);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_KEPT_TRACES_H_
