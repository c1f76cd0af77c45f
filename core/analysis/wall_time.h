// Where a run's wall time went, and how well it used its devices.
#ifndef STEPSCOPE_CORE_ANALYSIS_WALL_TIME_H_
#define STEPSCOPE_CORE_ANALYSIS_WALL_TIME_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "core/analysis/attempts.h"
#include "core/analysis/worker_steps.h"
#include "core/base/wide_int.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope {

// The fields are those of WallTime in summary.proto.
struct WallTime {
  // Of one run in `period`. `workers` are without warm-up.
  static WallTime Of(const Attempts& attempts,
                     std::span<const WorkerSteps> workers, Period period);

  void Add(const WallTime& other);
  double total_us() const;
  v1::WallTime ToProto() const;

  double useful_us = 0;
  double input_us = 0;
  std::map<std::string, double> phases_us;
  double start_up_us = 0;
  double repeated_us = 0;
  double downtime_us = 0;
  double unaccounted_us = 0;
  double between_steps_us = 0;
  double garbage_collection_us = 0;
  double compilation_us = 0;

  uint64_t restarts = 0;
  double restart_start_up_us = 0;  // A part of `start_up_us`.
  // Those restarts of which it is not known what they did again.
  uint64_t unnumbered_restarts = 0;
};

// Of the timed steps' time, or 0 if they have none.
double ShareOfTime(Int128 part_ps, const StepSummary& steps);

// The time of the phases that the job has named. The hooks' own are in
// brackets.
Int128 NamedPhasesPs(const StepSummary& steps);
// For how long one of `workers` may have waited for another's named phases.
Int128 PeersPhasesPs(const StepSummary& own,
                     std::span<const WorkerSteps> workers);
inline bool IsNamedPhase(std::string_view name) {
  return !name.starts_with('(');
}

// Of one run's workers that declare their FLOPs per token. `device_gflops` is
// the peak of those that declare none.
std::optional<double> ModelFlopsUtilization(
    const Attempts& attempts, std::span<const WorkerSteps> workers,
    Period period, std::optional<double> device_gflops);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_WALL_TIME_H_
