#ifndef STEPSCOPE_CORE_IMPORT_KINETO_NESTING_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_NESTING_H_

#include <cstdint>
#include <vector>

#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/step/step.h"

namespace stepscope::kineto {

// A node of the call tree, or a frame.
struct Nested {
  bool is_frame = false;
  uint32_t index = 0;
  uint32_t parent = kNoIndex;  // The one that it starts in, which comes before.
};

// Merges the tree, but for its markers, with the sorted frames. A range begins
// in one function and ends in another, so this cuts those frames short.
std::vector<Nested> NestWithFrames(const CallTree& tree, Events& events);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_NESTING_H_
