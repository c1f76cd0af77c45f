// Moves records into windows.
#ifndef STEPSCOPE_SERVICE_UPKEEP_FOLD_H_
#define STEPSCOPE_SERVICE_UPKEEP_FOLD_H_

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "service/registry/context.h"

namespace stepscope {

struct FoldResult {
  size_t workers = 0;  // How many had their turn, though records may be left.
  size_t records = 0;
};

// Folds records of the first of `worker_ids`, and of as many more as make one
// short transaction.
//
// The work is done on a snapshot, outside the run's lock. The transaction then
// writes the windows and deletes the records together, or does nothing if
// another fold came first. So a crash at any point changes no total.
absl::StatusOr<FoldResult> Fold(Context& context, int64_t run_id,
                                std::span<const int64_t> worker_ids);

// Adds the oldest records that the run's own windows lack to those alone, if
// all that they lack weighs `min_weight`. The records stay for their workers'
// folds, but a query of the whole run no longer replays them. Returns whether
// it did.
absl::StatusOr<bool> FoldAhead(Context& context, int64_t run_id,
                               int64_t min_weight);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_UPKEEP_FOLD_H_
