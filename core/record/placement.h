// Packs where a step's events are drawn; docs/storage.md gives the format.
#ifndef STEPSCOPE_CORE_RECORD_PLACEMENT_H_
#define STEPSCOPE_CORE_RECORD_PLACEMENT_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/wide_int.h"
#include "core/record/layout.h"
#include "core/record/step_record.h"
#include "core/step/step.h"

namespace stepscope {

// Of one sample.
struct Placement {
  // From the start of the step. A host that runs ahead starts before it.
  int64_t start_ps = 0;
  uint32_t lane = kNoIndex;         // Stays so if it is not drawn.
  uint32_t launched_by = kNoIndex;  // Another sample.
};

// `record` has the samples of `step`, which starts at `origin_ps`.
Layout LayOut(const Step& step, const StepRecord& record, Int128 origin_ps);

// One for each sample.
absl::StatusOr<std::vector<Placement>> PlacementsOf(const StepRecord& record);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_PLACEMENT_H_
