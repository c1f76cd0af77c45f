#include "core/analysis/throughput.h"

#include <optional>
#include <span>

namespace stepscope {

Tally Tally::OfExamples(const StepSummary& steps) {
  return {steps.examples, steps.examples_time_ps,
          steps.sums[StepSummary::kExampleSquares]};
}

Tally Tally::OfTokens(const StepSummary& steps) {
  return {steps.sums[StepSummary::kTokens],
          steps.sums[StepSummary::kTokensTimePs],
          steps.sums[StepSummary::kTokenSquares]};
}

std::optional<double> Tally::PerSecond() const {
  constexpr double kPsPerSecond = 1e12;
  if (time_ps <= 0) return std::nullopt;
  return static_cast<double>(count) * kPsPerSecond /
         static_cast<double>(time_ps);
}

std::optional<double> Throughput(std::span<const WorkerSteps> workers,
                                 TallyOf tally_of) {
  std::optional<double> sum;
  for (const WorkerSteps& worker : workers) {
    if (const auto rate = tally_of(worker.summary).PerSecond())
      sum = sum.value_or(0) + worker.share * *rate;
  }
  return sum;
}

}  // namespace stepscope
