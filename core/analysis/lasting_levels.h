// The paces that a run kept long enough to be held to them.
#ifndef STEPSCOPE_CORE_ANALYSIS_LASTING_LEVELS_H_
#define STEPSCOPE_CORE_ANALYSIS_LASTING_LEVELS_H_

#include <span>
#include <vector>

#include "core/analysis/change_points.h"
#include "core/analysis/step_series.h"

namespace stepscope {

// Each plateau's level or, in a brief spell of faster steps, the lowest of the
// levels around the spell. So these rise only where the plateaus do, which are
// those of `steps`.
std::vector<double> LastingLevelsUs(std::span<const SeriesStep> steps,
                                    std::span<const Plateau> plateaus);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LASTING_LEVELS_H_
