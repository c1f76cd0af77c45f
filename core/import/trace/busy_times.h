// When a step's lanes are busy, and with what. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_

#include <span>
#include <vector>

#include "core/import/trace/trace.h"
#include "core/step/step.h"

namespace stepscope {

struct Occupant {
  BusyTime time;
  OpRole role = OpRole::kWork;
};

// Appends to `busy`. `occupants` come by start, the longest first, and are
// reordered.
void FindBusyTimes(std::span<const Lane> lanes,
                   std::vector<Occupant>& occupants,
                   std::vector<BusyTime>& busy);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_BUSY_TIMES_H_
