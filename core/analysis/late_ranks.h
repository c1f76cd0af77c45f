// Finds the workers that the others wait for in collectives. That shows in
// fewer steps than their averages need. docs/ranks.md gives the rules.
#ifndef STEPSCOPE_CORE_ANALYSIS_LATE_RANKS_H_
#define STEPSCOPE_CORE_ANALYSIS_LATE_RANKS_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/analysis/matched_step.h"
#include "core/analysis/worker_steps.h"
#include "stepscope/v1/diagnosis.pb.h"

namespace stepscope {

// A worker that makes most of the waiting in its collectives.
struct LateRank {
  // Adds what its collectives show to the straggler's fields, but for the
  // message. If it turned slow, its figures replace the straggler's.
  void Describe(v1::Straggler& straggler) const;

  size_t worker = 0;
  // These steps alone show that it is slower than chance explains.
  bool is_proven = false;
  // From fields 3 to 10 and 14 on.
  v1::Straggler figures;
};

struct LateRankQuery {
  std::span<const MatchedStep> steps;  // Oldest first.
  std::span<const WorkerSteps> workers;
  std::string_view peer_label;
  double min_slowdown = 0;
  // The run's. That is costly, so it is asked only if a worker seems to have
  // turned slow.
  absl::FunctionRef<absl::StatusOr<const v1::FindShiftsResponse*>()> shifts;
};

// Fails only if `shifts` does.
absl::StatusOr<std::vector<LateRank>> FindLateRanks(const LateRankQuery& query);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LATE_RANKS_H_
