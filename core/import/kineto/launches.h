#ifndef STEPSCOPE_CORE_IMPORT_KINETO_LAUNCHES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_LAUNCHES_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/step/step.h"

namespace stepscope::kineto {

// Where a device event came from, in the call tree. Either may be absent.
struct Launch {
  uint32_t cause = kNoIndex;  // Its runtime call, or else what its id names.
  uint32_t op = kNoIndex;
};

// One for each of `device`.
std::vector<Launch> FindLaunches(const std::deque<DeviceEvent>& device,
                                 const CallTree& tree);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_LAUNCHES_H_
