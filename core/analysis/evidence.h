#ifndef STEPSCOPE_CORE_ANALYSIS_EVIDENCE_H_
#define STEPSCOPE_CORE_ANALYSIS_EVIDENCE_H_

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "core/analysis/worker_steps.h"
#include "core/views/aggregate.h"

namespace stepscope {

// Some steps, and how many independent samples they amount to. A run's workers
// may share every step, so it counts as many as its busiest worker has.
struct Evidence {
  const StepSummary& summary() const { return steps ? *steps : op_summary(); }
  // Of the steps whose ops and memory `aggregate` has.
  const StepSummary& op_summary() const { return aggregate.stats.summary(); }
  bool has_ops_of_other_steps() const {
    return op_summary().traced_steps() != summary().traced_steps();
  }
  // What `traced_samples` is for those steps.
  uint64_t op_samples() const {
    const uint64_t traced = summary().traced_steps();
    if (traced == 0) return 0;
    return (traced_samples * op_summary().traced_steps() + traced - 1) / traced;
  }

  // For the steps of `workers` workers of one run, who have about as many each.
  static Evidence OfWorkers(Aggregate aggregate, uint64_t workers) {
    const auto each = [&](uint64_t steps) {
      return (steps + workers - 1) / workers;
    };
    const uint64_t traced = each(aggregate.stats.summary().traced_steps());
    const uint64_t timed = each(aggregate.stats.summary().timed_steps());
    return {.aggregate = std::move(aggregate),
            .traced_samples = traced,
            .timed_samples = timed};
  }

  Aggregate aggregate;
  uint64_t traced_samples = 0;
  uint64_t timed_samples = 0;
  // The traced steps are workers' first, because there are no others.
  bool is_warmup = false;
  // Each worker's steps, by name, to tell noise from what sets workers apart.
  // Empty unless the steps are of one run with several.
  std::vector<WorkerSteps> workers;
  // Those of a time range. Ops are kept in whole windows, so `aggregate` may
  // then have these and more, some of these, or none.
  std::optional<StepSummary> steps;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_EVIDENCE_H_
