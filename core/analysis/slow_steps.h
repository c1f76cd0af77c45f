#ifndef STEPSCOPE_CORE_ANALYSIS_SLOW_STEPS_H_
#define STEPSCOPE_CORE_ANALYSIS_SLOW_STEPS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/record/timing.h"
#include "core/stats/step_summary.h"

namespace stepscope {

struct SingleStep {
  Timing timing;
  bool is_early = false;  // Among the first few of its attempt.
};

// Some single steps of the worker at an index. That is costly, so it is asked
// of only a few.
using StepsOfWorker =
    absl::FunctionRef<absl::StatusOr<std::vector<SingleStep>>(size_t)>;

// The steps of one worker that took several times as long as is usual.
struct SlowSteps {
  double excess_share() const { return excess_ps / all_ps; }

  // These two are of all its steps, without what early ones took in excess.
  double all_ps = 0;
  double all_steps = 0;
  double count = 0;
  double time_ps = 0;
  double excess_ps = 0;  // Over as many usual steps.
  // What `slowest` spent beyond a usual step, and their parts.
  double sampled_excess_ps = 0;
  std::array<double, Timing::kParts> sampled_parts_ps{};
  std::array<double, Timing::kParts> early_parts_ps{};
  std::optional<int64_t> period;  // In step numbers.
  std::string location;
};

// A step is slow if it takes `factor` times the median, and as many times
// `level_ps`: the highest that step time has lasted at.
struct Slowness {
  double factor = 0;
  double level_ps = 0;
};

// `slowest` are some of the slowest of `steps`, by Timing::work_ps. Without
// them only the counts and sums are known.
SlowSteps FindSlowSteps(const StepSummary& steps,
                        std::span<const SingleStep> slowest, Slowness slowness);

// Of `steps`, the location that has most of `weight`. Lines of one function
// count together. Empty if none has much.
std::string LeadingLocation(std::span<const Timing* const> steps,
                            absl::FunctionRef<double(const Timing&)> weight);

// "`save` (train.py:88)", given "save (train.py:88)".
std::string FormatLocation(std::string_view location);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_SLOW_STEPS_H_
