#ifndef STEPSCOPE_SERVICE_QUERY_COLLECTIVE_READER_H_
#define STEPSCOPE_SERVICE_QUERY_COLLECTIVE_READER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "core/analysis/matched_step.h"
#include "service/query/selection.h"
#include "service/store/store.h"

namespace stepscope {

struct RunCollectives {
  // Oldest first. Workers go by their index in the run's selected ones.
  std::vector<MatchedStep> steps;
  // The range has more traced steps than these.
  bool is_sample = false;
};

// Reads and matches a bounded number of steps: the newest, and others evenly
// spread. Warm-up is among them, whatever the selection says.
absl::StatusOr<RunCollectives> ReadCollectives(Transaction& transaction,
                                               const SelectedRun& run,
                                               Range range);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_COLLECTIVE_READER_H_
