// Which runs /metrics keeps when it has no room for all.
#ifndef STEPSCOPE_SERVICE_METRICS_RUN_ORDER_H_
#define STEPSCOPE_SERVICE_METRICS_RUN_ORDER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/time/time.h"

namespace stepscope {

struct RunClaim {
  int64_t id = 0;
  std::string_view model;
  // Since its last push or false start.
  absl::Duration silence;
  // From its first step to its last.
  absl::Duration persistence;
};

// Indexes into `runs`, of those to keep first. A run does not say when it has
// finished, and any one sign that it has not can be swamped. So three orders
// take turns, and each is sure of a third of the room:
//  - by silence, for a job that is newer than a heap of finished ones;
//  - by persistence, for a job that a flood of short runs passes between two of
//    its pushes;
//  - model by model, for the jobs of a quiet model beside a noisy one.
std::vector<size_t> OrderRuns(std::span<const RunClaim> runs);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_RUN_ORDER_H_
