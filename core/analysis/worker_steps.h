// The workers of one run, as comparisons and the search for stragglers see
// them.
#ifndef STEPSCOPE_CORE_ANALYSIS_WORKER_STEPS_H_
#define STEPSCOPE_CORE_ANALYSIS_WORKER_STEPS_H_

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/stats/step_summary.h"
#include "core/views/aggregate.h"

namespace stepscope {

// One worker's steps, without warm-up.
struct WorkerSteps {
  // A worker that is hardly traced is known by its timings alone.
  bool is_traced() const {
    return summary.traced_steps() >= 2 || summary.timed_steps() < 2;
  }
  // What peers are compared by. Healthy workers wait in communication for the
  // slowest, so whole steps would all be equal.
  const Stat& time_ps() const {
    return is_traced() ? summary.outside_communication_ps
                       : summary.timed_ps.stat();
  }
  // The part of `time_ps` in an average step that may have been either work or
  // waiting.
  double unknown_ps() const {
    if (!is_traced() || summary.traced_steps() == 0) return 0;
    return static_cast<double>(summary.unknown_ps()) /
           static_cast<double>(summary.traced_steps());
  }
  bool is_comparable() const {
    constexpr double kMostUnknownShare = 0.1;
    return !time_ps().empty() &&
           unknown_ps() <= kMostUnknownShare * time_ps().mean();
  }
  std::optional<std::string_view> Label(std::string_view key) const {
    for (const auto& label : labels) {
      if (label.first == key) return label.second;
    }
    return std::nullopt;
  }

  std::string_view name;
  std::vector<std::pair<std::string_view, std::string_view>> labels = {};
  StepSummary summary;
  // Of the windows that the range cuts. `summary` has only some of their steps,
  // and those without their memory.
  Stat cut_peak_memory_bytes = {};
  double share = 1;  // See Attempts::ShareOf.
};

// Gives the merged aggregate of the workers at these indexes. That is costly,
// so it is asked for only a few.
using AggregateOfWorkers =
    absl::FunctionRef<absl::StatusOr<Aggregate>(std::span<const size_t>)>;

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_WORKER_STEPS_H_
