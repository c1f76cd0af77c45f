// Findings that rest on the timings of all steps, and on no trace.
#ifndef STEPSCOPE_CORE_ANALYSIS_TIMING_RULES_H_
#define STEPSCOPE_CORE_ANALYSIS_TIMING_RULES_H_

#include <span>

#include "absl/status/statusor.h"
#include "core/analysis/finding.h"
#include "core/analysis/slow_steps.h"
#include "core/analysis/wall_time.h"
#include "core/analysis/worker_steps.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// What is known of one run's timings, beyond its workers' summaries.
struct TimedRun {
  WallTime wall_time;
  // The slowest by Timing::work_ps.
  StepsOfWorker slowest;
  // Some of the latest that have a location.
  StepsOfWorker located;
};

// Input, slow steps, work between steps and restarts. `all` has the steps of
// `workers`, which `asked` selects. Gives the time that slow steps add
// to an average one, and fails only if reading steps does.
absl::StatusOr<double> AddTimingFindings(
    const v1::Selector& asked, const StepSummary& all,
    std::span<const WorkerSteps> workers, const TimedRun& timed,
    const v1::FindStragglersResponse& stragglers,
    const v1::FindShiftsResponse& shifts, Findings& findings);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_TIMING_RULES_H_
