// Where to look for shifts in a run that is too long to read whole. Each hour's
// summary shows whether its pace changed, and its single steps then show when.
#ifndef STEPSCOPE_SERVICE_QUERY_PACE_CHANGES_H_
#define STEPSCOPE_SERVICE_QUERY_PACE_CHANGES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// The stretches whose steps differ from those just before by `least_change`, a
// fraction, in the `most_hours` hours that differ most from their neighbours.
// The greatest change comes first. For each hour this goes by the first of
// `worker_ids` that has steps in it.
absl::StatusOr<std::vector<Range>> FindPaceChanges(
    Transaction& transaction, int64_t run_id,
    std::span<const int64_t> worker_ids, Range range, size_t most_hours,
    double least_change);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_PACE_CHANGES_H_
