#ifndef STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_TABLE_H_
#define STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_TABLE_H_

#include <optional>
#include <span>
#include <string_view>

#include "core/analysis/matched_step.h"
#include "stepscope/v1/ranks.pb.h"

namespace stepscope {

// Sums up `steps`, whose workers have `names`. Leaves the run and the range
// unset.
v1::GetCollectivesResponse TabulateCollectives(
    std::span<const MatchedStep> steps,
    std::span<const std::string_view> names);

// What an average worker's collectives are made of in an average step.
struct CollectiveSplit {
  // Nothing if none was matched.
  static std::optional<CollectiveSplit> Of(std::span<const MatchedStep> steps);

  double waiting_share() const {
    return waiting_us > 0 ? waiting_us / (waiting_us + transfer_us) : 0;
  }

  double waiting_us = 0;
  double transfer_us = 0;
  double bytes = 0;              // Where they are known.
  double point_to_point_us = 0;  // Sends and receives, which are neither.
  // Ranks that pushed nothing may be later still, and the wait for them passes
  // for transfer. A group of unknown size may have such ranks.
  bool lacks_ranks = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_TABLE_H_
