#ifndef STEPSCOPE_CORE_IMPORT_TRACE_COLLECTIVES_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_COLLECTIVES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/import/trace/trace.h"
#include "core/model/collective.h"

namespace stepscope {

// Fills Trace::collectives, for a format that says no more of them than their
// ops' and kernels' names.
void FindCollectivesByName(Trace& trace);

// Takes those of `spans` out of the trace, with their times and by start.
std::vector<Collective> TakeCollectives(std::span<const uint32_t> spans,
                                        Trace& trace);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_COLLECTIVES_H_
