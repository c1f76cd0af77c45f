// Finds a run's slowest single steps without reading them all.
#ifndef STEPSCOPE_SERVICE_QUERY_SLOWEST_STEPS_H_
#define STEPSCOPE_SERVICE_QUERY_SLOWEST_STEPS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/analysis/slow_steps.h"
#include "service/query/selection.h"
#include "service/query/step_rows.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "service/tables/records.h"

namespace stepscope {

enum class RankBy : uint8_t {
  kDuration,
  kWork,           // Timing::work_ps.
  kNewestLocated,  // Only steps with a location.
};

// The first `count` steps of the workers `ids` in `range`, the greatest first:
// a worker's timings, or its traces if it has none. It reads only the hours
// that can hold one of them. The run's workers must have been read.
absl::StatusOr<std::vector<ListedEntry>> ReadLeadingSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WorkerIds ids, Range range, RankBy by,
    size_t count);

// A few of those of the worker at `index`, for a diagnosis.
absl::StatusOr<std::vector<SingleStep>> SampleLeadingSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, size_t index, Range range, RankBy by);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SLOWEST_STEPS_H_
