// The times outside a trace's step markers. Gap i lies before marker i, and one
// more follows the last. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_GAPS_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_GAPS_H_

#include <cstdint>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/trace/trace.h"
#include "core/step/step.h"

namespace stepscope {

// Span::marker for a host that runs ahead of its markers, because they are a
// device's. The span joins a step by its time, and is in no gap.
inline constexpr uint32_t kAheadOfMarkers = kNoIndex - 1;

// Span::marker for work that was asked for at `time_ps`. Gaps are numbered on
// from the markers.
uint32_t MarkerOrGapAt(absl::int128 time_ps, const Trace& trace);

// These give kNoIndex for what is in no gap.
uint32_t GapAt(absl::int128 time_ps, const Trace& trace);
uint32_t GapOf(const Span& span, const Trace& trace);

// By gap, whether it holds work that is no step's, such as an evaluation or the
// job's start-up: work that comes once or evaluates now and then, and takes
// longer than the step that it would join. The trace must have markers.
std::vector<bool> FindInterludes(const Trace& trace);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_GAPS_H_
