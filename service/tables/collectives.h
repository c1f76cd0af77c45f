// Each worker's collectives in some of its traced steps: the newest, and a
// sample of the rest that is the same on all workers.
#ifndef STEPSCOPE_SERVICE_TABLES_COLLECTIVES_H_
#define STEPSCOPE_SERVICE_TABLES_COLLECTIVES_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/record/step_collectives.h"
#include "core/record/step_record.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// A worker with up to this many has them all.
inline constexpr uint64_t kUnthinnedSteps = 319;

struct CollectivesKey {
  int64_t worker_id = 0;
  int64_t serial = 0;  // That of the step's StepKey.
  std::optional<int64_t> number;
  int64_t time_us = 0;
};

struct CollectivesRow {
  CollectivesKey key;
  StepFigures figures;  // Only the duration and the breakdown.
  StepCollectives collectives;
};

// `ordinal` counts the worker's steps that have had any, from 1.
void AddCollectives(Transaction& transaction, int64_t run_id, int64_t worker_id,
                    uint64_t ordinal, int64_t serial, const StepKey& key,
                    const StepRecord& step);

// In no particular order.
absl::StatusOr<std::vector<CollectivesKey>> ListCollectiveSteps(
    Transaction& transaction, int64_t run_id, int64_t worker_id, Range range);
// Those of all workers in the steps of one number, the newest first.
absl::StatusOr<std::vector<CollectivesRow>> ReadCollectivesOfStep(
    Transaction& transaction, int64_t run_id, std::optional<int64_t> number,
    Range range, int64_t limit);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_COLLECTIVES_H_
