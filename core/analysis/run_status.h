#ifndef STEPSCOPE_CORE_ANALYSIS_RUN_STATUS_H_
#define STEPSCOPE_CORE_ANALYSIS_RUN_STATUS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/analysis/incident.h"
#include "core/analysis/launch_report.h"
#include "core/analysis/launch_state.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

// The newest first, and at most a few.
std::vector<Incident> IncidentsOf(const LaunchReport& report);

// The state of a launch in plain sentences. `incidents` are its own.
std::string StateInWords(const LaunchReport& report,
                         std::span<const Incident> incidents);

// Sets the state, message, workers and stacks.
void DescribeLaunch(const LaunchReport& report,
                    std::span<const Incident> incidents,
                    v1::GetRunStatusResponse& reply);

// Of a launch that ended before it sent a step, as if it had one process.
LaunchState StateOfFalseStart(const v1::Ending& ending);

// For attempt `reply.attempt()`, which ended before it sent a step: sets the
// state and message, and adds its incident if it has one.
void DescribeFalseStart(const v1::Ending& ending, int64_t time_us,
                        v1::GetRunStatusResponse& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_RUN_STATUS_H_
