// A run's steps in order, one that workers share counting once.
#ifndef STEPSCOPE_CORE_ANALYSIS_STEP_SERIES_H_
#define STEPSCOPE_CORE_ANALYSIS_STEP_SERIES_H_

#include <cstdint>
#include <optional>
#include <vector>

namespace stepscope {

struct SeriesStep {
  int64_t time_us = 0;
  std::optional<int64_t> number;
  double duration_us = 0;
  double between_us = 0;  // The part before the step proper.
};

// Takes each worker's steps, in any order. Those with the same number become
// one, with their earliest time, median duration and longest time between. A
// number that comes again, after a restart, is another step; steps without one
// match by position.
// Where some workers lack a step, the median is corrected for the pace of the
// others, so that one that stops or falls behind makes no shift.
std::vector<SeriesStep> JoinWorkers(
    std::vector<std::vector<SeriesStep>> workers);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_STEP_SERIES_H_
