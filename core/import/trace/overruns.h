// A GPU's stream runs one thing at a time, so an event that outlasts later ones
// of its stream has a wrong duration.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_OVERRUNS_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_OVERRUNS_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/import/trace/trace.h"

namespace stepscope {

// Cuts such spans at the next one. `launch_of` tells, for an index into
// Trace::spans, what launched it: the branches of one graph may run at once.
void CutOverruns(Trace& trace, absl::FunctionRef<int64_t(uint32_t)> launch_of);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_OVERRUNS_H_
