#ifndef STEPSCOPE_SERVICE_METRICS_OPTIONS_H_
#define STEPSCOPE_SERVICE_METRICS_OPTIONS_H_

#include <cstddef>

#include "absl/time/time.h"

namespace stepscope {

// Each has a flag.
struct MetricsOptions {
  size_t max_run_series = 10'000;
  // What counts as recent.
  absl::Duration window = absl::Minutes(10);
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_OPTIONS_H_
