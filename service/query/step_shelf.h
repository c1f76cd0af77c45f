// The steps of a run whose events can be read.
#ifndef STEPSCOPE_SERVICE_QUERY_STEP_SHELF_H_
#define STEPSCOPE_SERVICE_QUERY_STEP_SHELF_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/record/catalog.h"
#include "core/record/kept_steps.h"
#include "core/record/step_record.h"
#include "core/views/notes.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"
#include "stepscope/v1/kept_steps.pb.h"

namespace stepscope {

// Those that are kept, and those not yet folded, with only the selected
// workers.
class StepShelf {
 public:
  // `run` must outlive it, and have its workers read.
  static absl::StatusOr<StepShelf> Read(Context& context,
                                        Transaction& transaction,
                                        const Selection& selection,
                                        const SelectedRun& run);

  const SelectedRun& run() const { return *run_; }
  // Oldest first, of all time.
  std::span<const TracedStep> steps() const { return steps_; }
  bool IsInRange(const TracedStep& step) const;

  // The newest in the selection's range with `number`, or without one the
  // newest that is kept. These give null if there is none.
  const TracedStep* Find(std::optional<int64_t> number) const;
  // These two are of any time.
  const TracedStep* FindAnywhere(int64_t number) const;
  const TracedStep* FindBy(TracedStep::Reason reason) const;

  // A sentence that names the kept steps, or says how to get one.
  std::string Advice() const;
  // Lists the first `workers` of it.
  v1::KeptStep Describe(const TracedStep& step, size_t workers) const;

 private:
  const SelectedRun* run_ = nullptr;
  Range range_;
  std::vector<TracedStep> steps_;
};

// The few that a query of single steps looks at, the newest first.
std::vector<const SelectedRun*> NewestRuns(const Selection& selection);

// How many of a step's workers a reply shows.
size_t WorkersShown(const v1::Selector& selector);
// Notes it if some of the selected workers are not among them.
void NoteMissingWorkers(const SelectedRun& run, const v1::KeptStep& step,
                        Notes& notes);

// The memory to read the events of `traces`, one at a time.
absl::Status ReserveForEvents(Context& context,
                              std::span<const WorkerTrace> traces);
absl::StatusOr<StepRecord> ReadStepEvents(Transaction& transaction,
                                          int64_t run_id,
                                          const WorkerTrace& trace,
                                          const Catalog& catalog);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_STEP_SHELF_H_
