#ifndef STEPSCOPE_SERVICE_METRICS_EXPORTER_H_
#define STEPSCOPE_SERVICE_METRICS_EXPORTER_H_

#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "service/metrics/options.h"
#include "service/metrics/run_metrics.h"
#include "service/registry/context.h"

namespace stepscope {

// Everything at /metrics: see docs/monitoring.md. Thread-safe.
class Exporter {
 public:
  static constexpr char kContentType[] =
      "text/plain; version=0.0.4; charset=utf-8";

  Exporter(Context& context, const MetricsOptions& options)
      : context_(context),
        started_(context.options.clock()),
        runs_(context, options) {}

  std::string Scrape(const Context::ModelFilter& may_see);

 private:
  Context& context_;
  const absl::Time started_;
  RunMetrics runs_;
  // Scrapes are written one at a time, since each may take tens of megabytes.
  absl::Mutex writing_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_EXPORTER_H_
