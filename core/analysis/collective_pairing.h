// Pairs two ranks' collectives of one group in one step. Their clocks have
// nothing in common, and either may have lost some.
#ifndef STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_PAIRING_H_
#define STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_PAIRING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/record/step_collectives.h"

namespace stepscope {

// One rank's collectives, in runs of those that only their order tells apart.
class CollectiveList {
 public:
  using Call = StepCollectives::Call;

  // `by_sequence` only if those of all ranks have one.
  CollectiveList(std::vector<Call> calls, bool by_sequence);

  std::span<const Call> calls() const { return calls_; }

  struct Pairing {
    static constexpr uint32_t kNone = UINT32_MAX;

    // For each of the reference's calls, the index of the other's.
    std::vector<uint32_t> partners;
    // The other's clock less the reference's, if any pair tells.
    std::optional<int64_t> offset_ns;
  };
  // This list is the reference.
  Pairing Pair(const CollectiveList& other) const;

 private:
  std::vector<Call> calls_;
  bool by_sequence_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_COLLECTIVE_PAIRING_H_
