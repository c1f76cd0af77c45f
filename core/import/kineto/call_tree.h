#ifndef STEPSCOPE_CORE_IMPORT_KINETO_CALL_TREE_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_CALL_TREE_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "core/import/kineto/events.h"
#include "core/import/trace/trace.h"
#include "core/step/step.h"

namespace stepscope::kineto {

// A host event, nested as in PyTorch's `key_averages()`.
struct Node : HostEvent {
  uint32_t parent = kNoIndex;
  // The node that it counts as: an only child with its parent's name is one
  // call with it. Otherwise itself.
  uint32_t counts_as = 0;
  // The innermost op around it, or itself: what its kernels are charged to. An
  // annotation is no op.
  uint32_t launcher = kNoIndex;
  // Likewise for memory, which an annotation may take too.
  uint32_t owner = kNoIndex;
};

// By thread and start, so that a parent comes before its children.
using CallTree = std::vector<Node>;

CallTree BuildCallTree(std::deque<HostEvent> events, const TraceOps& ops);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_CALL_TREE_H_
