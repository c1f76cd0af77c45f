#include "service/ingest/capture_progress.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "service/ingest/timings.h"

namespace stepscope {

void AdvanceCapture(const Push& push, Capture& capture, CaptureShare& share) {
  // The run's row must stay small, even if every worker traces other steps.
  constexpr size_t kMostNumbers = size_t{2} * Capture::kMostSteps;
  const CaptureAnswer* answer =
      push.timings && push.timings->capture ? &*push.timings->capture : nullptr;
  const uint64_t id = answer != nullptr ? answer->id : push.capture_id;
  if (id == 0 || id != capture.id) return;
  if (share.id != id) share = {.id = id};
  if (answer != nullptr) {
    share.granted_steps = std::min(answer->steps, capture.steps);
    share.reason = answer->reason;
    if (!capture.first_index) capture.first_index = answer->first_index;
  }
  share.stored_steps += push.steps.size();
  std::vector<int64_t>& numbers = capture.numbers;
  for (const Push::NumberedStep& step : push.steps) {
    if (!step.number || numbers.size() == kMostNumbers) continue;
    const auto at = std::ranges::lower_bound(numbers, *step.number);
    if (at == numbers.end() || *at != *step.number)
      numbers.insert(at, *step.number);
  }
}

}  // namespace stepscope
