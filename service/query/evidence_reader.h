// Reads what diagnoses rest on. Selections must have their workers read.
#ifndef STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_
#define STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_

#include <span>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "core/analysis/worker_steps.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// All steps in `range`, which Widen gave. `selection` skips warm-up, but if
// that leaves no traced step, the workers' first traces are used.
absl::StatusOr<Evidence> ReadComparedEvidence(Context& context,
                                              Transaction& transaction,
                                              const Selection& selection,
                                              Range range);

// The same for at most one run, whose `workers` have been read for `range`.
// Evidence::workers stays empty.
absl::StatusOr<Evidence> ReadRunEvidence(Context& context,
                                         Transaction& transaction,
                                         const Selection& selection,
                                         Range range,
                                         std::span<const WorkerSteps> workers);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_
