// Finds what a trace does not hold of its accelerators' work, and what it holds
// of the time before it. See docs/traces.md.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_LOSSES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_LOSSES_H_

#include <span>
#include <vector>

#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/launches.h"

namespace stepscope::kineto {

// For each device event, whether it was launched before the trace began.
std::vector<bool> FindBacklog(const CallTree& tree,
                              std::span<const Launch> launches,
                              const Events& events);

// Whether the host's events show that the job used an accelerator.
bool UsesAccelerator(const CallTree& tree, const Events& events);

// Adds unrecorded spans, and counts the kernels that are lost.
void MarkLosses(const CallTree& tree, std::span<const Launch> launches,
                Events& events);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_LOSSES_H_
