// Places a step's events in time: step time, self time, idle and breakdown.
// docs/columns.md defines them.
#ifndef STEPSCOPE_CORE_RECORD_MEASURE_H_
#define STEPSCOPE_CORE_RECORD_MEASURE_H_

#include "core/record/step_record.h"
#include "core/step/step.h"

namespace stepscope {

// The record names sites, until CatalogBuilder::Bind gives it stored ids.
StepRecord Measure(const Step& step);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_MEASURE_H_
