#ifndef STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_
#define STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "core/analysis/timing_rules.h"
#include "core/analysis/worker_steps.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// What is wrong with the steps of one run, ranked. All arguments are about the
// same selection, and `run` is from RunArguments. Leaves the range unset, and
// fails only if reading from the store does.
absl::StatusOr<v1::GetFindingsResponse> Diagnose(
    std::string_view run, const Evidence& evidence,
    std::span<const WorkerSteps> workers, AggregateOfWorkers aggregate_of,
    const TimedRun& timed, const v1::FindStragglersResponse& stragglers,
    const v1::FindShiftsResponse& shifts);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_FINDINGS_H_
