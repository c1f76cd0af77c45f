#ifndef STEPSCOPE_CORE_ANALYSIS_THROUGHPUT_H_
#define STEPSCOPE_CORE_ANALYSIS_THROUGHPUT_H_

#include <cstdint>
#include <optional>
#include <span>

#include "core/analysis/worker_steps.h"
#include "core/base/wide_int.h"
#include "core/record/timing.h"
#include "core/stats/step_summary.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// The examples or the tokens of some timings.
struct Tally {
  static Tally OfExamples(const StepSummary& steps);
  static Tally OfTokens(const StepSummary& steps);

  // Unset if no timing has a count.
  std::optional<double> PerSecond() const;

  Int128 count = 0;
  Int128 time_ps = 0;  // Of the timings that have a count.
  Int128 squares = 0;  // See StepSummary::kExampleSquares.
};

using TallyOf = Tally (*)(const StepSummary&);

// What a job counts its work in.
struct WorkUnit {
  TallyOf tally_of;
  std::optional<int64_t> Timing::* count;
  v1::GateMeasure measure;
};

// The better first: sequences of different lengths are not the same work.
inline constexpr WorkUnit kWorkUnits[] = {
    {Tally::OfTokens, &Timing::tokens, v1::GATE_MEASURE_TIME_PER_TOKEN},
    {Tally::OfExamples, &Timing::examples, v1::GATE_MEASURE_TIME_PER_EXAMPLE}};

// Of one run: the sum of its workers' rates, each weighted by its share.
std::optional<double> Throughput(std::span<const WorkerSteps> workers,
                                 TallyOf tally_of);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_THROUGHPUT_H_
