// A step's collectives in their stored form, which needs no catalog.
#ifndef STEPSCOPE_CORE_RECORD_STEP_COLLECTIVES_H_
#define STEPSCOPE_CORE_RECORD_STEP_COLLECTIVES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/wide_int.h"
#include "core/model/collective.h"

namespace stepscope {

struct StepCollectives {
  // Matching them must stay quick. A step's later ones are left out.
  static constexpr size_t kMostCalls = 20'000;
  static constexpr uint64_t kUnknown = UINT64_MAX;

  struct Call {
    int64_t end_ns() const { return start_ns + duration_ns; }

    uint64_t sequence = kUnknown;
    uint64_t bytes = kUnknown;
    int64_t start_ns = 0;  // From the start of the step.
    int64_t duration_ns = 0;
    uint32_t group = 0;  // In `groups`.
    CollectiveKind kind = CollectiveKind::kOther;
  };

  // Empty if there are none. The step starts at `origin_ps`.
  static std::string Pack(std::span<const Collective> collectives,
                          Int128 origin_ps);
  static absl::StatusOr<StepCollectives> Unpack(std::string_view block);

  std::vector<CollectiveGroup> groups;
  std::vector<Call> calls;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_COLLECTIVES_H_
