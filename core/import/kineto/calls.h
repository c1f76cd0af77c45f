// Works out each op's scope, source line and pass. docs/pytorch.md has the
// rules.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_CALLS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_CALLS_H_

#include <cstdint>
#include <vector>

#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"

namespace stepscope::kineto {

// Gives each node's call in the trace, and sets each frame's.
std::vector<uint32_t> FindCalls(const CallTree& tree, Events& events);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_CALLS_H_
