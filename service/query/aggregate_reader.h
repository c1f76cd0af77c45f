// Reads calculators: the coarsest windows that cover a range, plus the records
// that are not yet folded.
#ifndef STEPSCOPE_SERVICE_QUERY_AGGREGATE_READER_H_
#define STEPSCOPE_SERVICE_QUERY_AGGREGATE_READER_H_

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "service/query/selection.h"
#include "service/registry/context.h"
#include "service/store/store.h"
#include "service/tables/calendar.h"

namespace stepscope {

// Reserves a query's memory for the most ops that it holds at once.
class OpRoom {
 public:
  explicit OpRoom(Context& context) : context_(context) {}

  absl::Status Reserve(size_t ops);

 private:
  Context& context_;
  size_t ops_ = 0;
};

// kRun if the runs' own windows can answer `selection`; else kWorker.
Owner OwnerOf(const Selection& selection);

// All selected steps in `range`, which Selection::Widen gave, merged.
absl::StatusOr<Aggregate> ReadAggregate(Context& context,
                                        Transaction& transaction,
                                        const Selection& selection,
                                        Range range);

// Each selected worker's, which must have been read. Those without steps in
// `range`, which Widen gave for Owner::kWorker, are passed over.
absl::Status ForEachWorkerAggregate(Context& context, Transaction& transaction,
                                    const Selection& selection, Range range,
                                    WorkerVisitor visit);

// Those of `run.workers` at `indexes`, merged.
absl::StatusOr<Aggregate> ReadWorkersAggregate(Context& context,
                                               Transaction& transaction,
                                               const Selection& selection,
                                               const SelectedRun& run,
                                               std::span<const size_t> indexes);

// Some of a run's steps in any `range`, none outside it, and no warm-up: those
// of the windows that lie wholly inside, and a few workers' records.
absl::StatusOr<Aggregate> SampleAggregate(Context& context,
                                          Transaction& transaction,
                                          const SelectedRun& run, Range range);

// Null if there is no description.
std::shared_ptr<const v1::DeviceProperties> ParseDevice(const Newest& device);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_AGGREGATE_READER_H_
