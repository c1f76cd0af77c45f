#ifndef STEPSCOPE_SERVICE_QUERY_STRAGGLER_QUERY_H_
#define STEPSCOPE_SERVICE_QUERY_STRAGGLER_QUERY_H_

#include <span>

#include "absl/status/statusor.h"
#include "core/analysis/matched_step.h"
#include "core/analysis/stragglers.h"
#include "core/analysis/worker_steps.h"
#include "service/query/collective_reader.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// Gives `search` each selected run's steps in `range`, which ExactRange gave.
// `selection` skips warm-up, and has its workers read. A run whose ranks may
// have moved gives only its newest attempt. `collectives` gets the last run's.
absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    Range range, StragglerSearch search, RunCollectives* collectives = nullptr);

// What has been read of a run already.
struct RunSteps {
  std::span<WorkerSteps> workers;  // The search gives them their labels.
  std::span<const MatchedStep> matched;
  const v1::FindShiftsResponse* shifts = nullptr;  // Sought if it is needed.
};

// Gives it these steps, of at most one run.
absl::StatusOr<v1::FindStragglersResponse> SearchStragglers(
    Context& context, Transaction& transaction, const Selection& selection,
    Range range, RunSteps steps, StragglerSearch search);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STRAGGLER_QUERY_H_
