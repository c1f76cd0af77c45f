// What /metrics says of one run.
#ifndef STEPSCOPE_SERVICE_METRICS_RUN_SERIES_H_
#define STEPSCOPE_SERVICE_METRICS_RUN_SERIES_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/metrics/family.h"
#include "service/registry/context.h"
#include "service/tables/runs.h"

namespace stepscope {

struct RunFamily {
  const char* name;
  const char* help;
};

// Its labels lack the model and the run.
struct RunSeries {
  const RunFamily* family;
  double value;
  MetricLabels labels = {};
};

// How many series ActivitySeries gives, and RecentSeries at most gives.
inline constexpr size_t kActivitySeries = 4;
inline constexpr size_t kMostRecentSeries = 27;

// What a run's row tells by itself.
std::vector<RunSeries> ActivitySeries(const RunRow& run);

struct StateSeries {
  std::vector<RunSeries> series;
  bool is_final = true;         // Time alone cannot change them.
  bool is_false_start = false;  // Any push ends that.
};

// What its heartbeats tell.
absl::StatusOr<StateSeries> ReadStateSeries(Context& context,
                                            const RunRow& run);

// Of the steps within `window` of the run's newest. It reads each worker's
// small summaries, the ops of only a few, and never the lifetime totals, which
// would make every later commit add to them.
absl::StatusOr<std::vector<RunSeries>> RecentSeries(Context& context,
                                                    const RunRow& run,
                                                    absl::Duration window);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_RUN_SERIES_H_
