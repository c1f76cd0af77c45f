// Finds the steps of a trace that has no ProfilerStep markers.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_MARKERS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_MARKERS_H_

#include "core/import/kineto/events.h"

namespace stepscope::kineto {

// Leaves the markers that lie inside no other, in order.
void KeepOutermostMarkers(Trace& trace);

// Kineto ends an open range when it has stopped, which takes far longer than
// the rest of the step. This ends it with the last marker. They must be sorted.
void CutUnfinishedRanges(Events& events);

// Adds markers for a serving engine's iterations, or else for an optimizer's
// calls, if there are any such.
void InferMarkers(Events& events);

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_MARKERS_H_
