// Chooses the few traces of a worker that are worth keeping, so that a shift
// can be explained later: some of each level of step time.
#ifndef STEPSCOPE_CORE_ANALYSIS_TRACE_CHOICE_H_
#define STEPSCOPE_CORE_ANALYSIS_TRACE_CHOICE_H_

#include <cstdint>
#include <span>

#include "core/analysis/step_series.h"

namespace stepscope {

struct OfferedTrace {
  // What is held of it. Durations alone serve to find the levels next time.
  enum class Detail : uint8_t { kNothing, kDuration, kOps };

  SeriesStep step;
  Detail detail = Detail::kOps;
};

// `traces` are in order: those that were chosen before, and new ones. Lowers
// the detail of all but a bounded number.
void ChooseTraces(std::span<OfferedTrace> traces);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_TRACE_CHOICE_H_
