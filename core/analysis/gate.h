#ifndef STEPSCOPE_CORE_ANALYSIS_GATE_H_
#define STEPSCOPE_CORE_ANALYSIS_GATE_H_

#include <cstdint>

#include "core/analysis/change.h"
#include "core/stats/distribution.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

inline constexpr uint64_t kLeastGateSamples = 3;

// Whether `measure` is worse by more than the fraction `fail_above`. A side
// without steps has no samples.
v1::Gate JudgeGate(const Mean& base, const Mean& other, double fail_above,
                   v1::GateMeasure measure = v1::GATE_MEASURE_STEP_TIME);

// One side's step times.
struct StepTimes {
  Mean mean;
  const Distribution* time_ps = nullptr;  // Null without steps.
  const StepSummary* timings = nullptr;   // Null if these are of traces.
};

// Judges the time per token or example if both sides count them, and else step
// time. If rare stalls such as checkpoints leave that inconclusive, the
// ordinary steps alone can fail it. They cannot pass it: stalls may have grown.
v1::Gate JudgeSides(const StepTimes& base, const StepTimes& other,
                    double fail_above);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_GATE_H_
