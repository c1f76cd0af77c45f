#ifndef STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_
#define STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_

#include <span>

#include "absl/status/statusor.h"
#include "core/analysis/attempts.h"
#include "core/analysis/evidence.h"
#include "core/analysis/matched_step.h"
#include "core/analysis/timing_rules.h"
#include "core/analysis/worker_steps.h"
#include "stepscope/v1/diagnosis.pb.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

// What is wrong with the steps of one run, ranked. All arguments are about the
// same selection, `asked`, which names the run. Leaves the range unset, and
// fails only if reading from the store does.
absl::StatusOr<v1::GetFindingsResponse> Diagnose(
    const v1::GetFindingsRequest& asked, const Evidence& evidence,
    std::span<const WorkerSteps> workers, AggregateOfWorkers aggregate_of,
    const TimedRun& timed, const v1::FindStragglersResponse& stragglers,
    const v1::FindShiftsResponse& shifts, std::span<const MatchedStep> matched);

// Adds what stopped the run's attempts within `period` to what Diagnose gave,
// and the run's state if that period has no end.
void AddIncidents(const v1::Selector& asked,
                  const v1::GetRunStatusResponse& status, Period period,
                  v1::GetFindingsResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_
