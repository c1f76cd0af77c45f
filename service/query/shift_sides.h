// Reads the traced steps that explain a shift, however old it is.
#ifndef STEPSCOPE_SERVICE_QUERY_SHIFT_SIDES_H_
#define STEPSCOPE_SERVICE_QUERY_SHIFT_SIDES_H_

#include "absl/status/statusor.h"
#include "core/analysis/stretch.h"
#include "core/views/aggregate.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// Some traces of each stretch, all within `range`, and no warm-up. The run's
// workers must have been read.
absl::StatusOr<Sides<Aggregate>> ReadShiftSides(
    Context& context, Transaction& transaction, const SelectedRun& run,
    Range range, const Sides<Stretch>& stretches);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_SHIFT_SIDES_H_
