// Matches a step's collectives across ranks, and splits each into waiting for
// the last rank and transfer. docs/ranks.md gives the method.
#ifndef STEPSCOPE_CORE_ANALYSIS_MATCHED_STEP_H_
#define STEPSCOPE_CORE_ANALYSIS_MATCHED_STEP_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/btree_map.h"
#include "core/model/collective.h"
#include "core/record/step_collectives.h"
#include "core/record/step_record.h"

namespace stepscope {

// One worker's trace of a step.
struct RankStep {
  size_t worker = 0;
  StepFigures figures;
  StepCollectives collectives;
};

// The most workers that have each group in any one step.
using GroupWorkers = absl::btree_map<CollectiveGroup, size_t>;
void CountGroupWorkers(std::span<const RankStep> ranks, GroupWorkers& most);

struct MatchedStep {
  static constexpr size_t kNobody = SIZE_MAX;

  // One collective. Times are of an average worker.
  struct Match {
    size_t group = 0;  // In `groups`.
    CollectiveKind kind = CollectiveKind::kOther;
    uint64_t bytes = StepCollectives::kUnknown;
    double time_us = 0;
    // Unset unless it was found on all of its group's workers.
    std::optional<double> transfer_us = {};
    size_t last_worker = kNobody;  // Stays so if several are last.
  };
  struct Group {
    CollectiveGroup group;
    size_t workers = 0;
    size_t first_worker = 0;
  };
  struct Rank {
    size_t worker = 0;
    StepFigures figures;
    // Equal for the members of its largest group.
    uint64_t cohort = 0;
    // The rest is of its matched collectives.
    uint64_t count = 0;
    uint64_t last_count = 0;
    double waiting_us = 0;
    double transfer_us = 0;
    // The waiting of an average member in them, and in those that it joined
    // last or nearly so.
    double group_waiting_us = 0;
    double caused_waiting_us = 0;
    // Add it to the times in its step to have them on a common clock.
    int64_t shift_ns = 0;
  };

  // A group that lacks some of its `expected` workers is not matched.
  static MatchedStep Of(std::span<const RankStep> ranks,
                        const GroupWorkers& expected);

  std::optional<int64_t> number;
  int64_t time_us = 0;
  bool is_warmup = false;
  std::vector<Group> groups;
  std::vector<Match> matches;
  std::vector<Rank> ranks;  // As they were given.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_MATCHED_STEP_H_
