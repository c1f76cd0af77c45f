#ifndef STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "stepscope/v1/history.pb.h"

namespace stepscope {

// Each selected worker's newest row of the step `number` in `run`, the longest
// first. The step ran at about `time_us`, if that is known.
absl::StatusOr<std::vector<v1::StepRow>> ReadRowsOfStep(
    Context& context, Transaction& transaction, const Selection& selection,
    const SelectedRun& run, int64_t number, std::optional<int64_t> time_us);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_TIMINGS_H_
