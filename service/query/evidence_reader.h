// Reads what diagnoses rest on. Selections must have their workers read.
#ifndef STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_
#define STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_

#include <cstddef>
#include <span>

#include "absl/status/statusor.h"
#include "core/analysis/evidence.h"
#include "core/analysis/worker_steps.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// All steps in `range`, which ExactRange gave, with the ops of the whole
// windows around it. `selection` skips warm-up, but if that leaves no traced
// step, the workers' first traces are used. The workers' names point into
// `selection`.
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

// The ops of other whole `windows`, with warm-up only if `evidence` has it.
absl::StatusOr<Aggregate> ReadOpsFor(const Evidence& evidence, Context& context,
                                     Transaction& transaction,
                                     const Selection& selection, Range windows);

// Reads the ops of some of a run's workers, whose windows may hold more than
// the `steps` that were read of them.
struct WorkerOpsReader {
  absl::StatusOr<Aggregate> Read(std::span<const size_t> indexes);

  Context& context;
  Transaction& transaction;
  const Selection& selection;
  const SelectedRun& run;
  std::span<const WorkerSteps> steps;
  bool has_read_other_steps = false;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_EVIDENCE_READER_H_
