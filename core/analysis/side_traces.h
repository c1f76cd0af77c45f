// Which traced steps stand for each side of a shift.
#ifndef STEPSCOPE_CORE_ANALYSIS_SIDE_TRACES_H_
#define STEPSCOPE_CORE_ANALYSIS_SIDE_TRACES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/analysis/step_series.h"
#include "core/analysis/stretch.h"
#include "core/views/aggregate.h"

namespace stepscope {

struct TraceAtHand {
  SeriesStep step;
  int64_t id = 0;
};

// Takes each worker's traces, in any order, and gives the ids of a bounded
// number for each side.
Sides<std::vector<int64_t>> ChooseSideTraces(
    std::span<const std::vector<TraceAtHand>> workers,
    const Sides<Stretch>& stretches);

// `single` are those traces. `summed` are whole windows, which may have far
// more, but also stalls or the other side's steps.
Sides<Aggregate> BetterSides(Sides<Aggregate> single, Sides<Aggregate> summed);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SIDE_TRACES_H_
