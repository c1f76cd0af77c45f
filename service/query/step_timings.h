#ifndef STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "stepscope/v1/history.pb.h"

namespace stepscope {

// Each selected worker's row of the step `number` in `run`, the longest first.
// Of several attempts it takes that at `times`, or else the newest.
absl::StatusOr<std::vector<v1::StepRow>> ReadRowsOfStep(
    Context& context, Transaction& transaction, const Selection& selection,
    const SelectedRun& run, int64_t number, std::optional<Range> times);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_
