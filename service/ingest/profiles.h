#ifndef STEPSCOPE_SERVICE_INGEST_PROFILES_H_
#define STEPSCOPE_SERVICE_INGEST_PROFILES_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/cost/graph.h"
#include "core/import/limits.h"
#include "core/import/steps/steps_reader.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/trace/split.h"
#include "core/model/anomalies.h"
#include "service/base/options.h"
#include "service/ingest/allowance.h"
#include "service/ingest/envelope.h"
#include "service/registry/import_caches.h"

namespace stepscope {

// A request's profiled steps, whatever their payload. It views the request.
class Profiles {
 public:
  using Visitor = StepsReader::StepVisitor;

  static absl::StatusOr<Profiles> Read(const Envelope& envelope,
                                       const Options& options,
                                       const Allowance& allowance);

  bool has_steps() const;
  // Whether its steps are read with the help of the run's graph.
  bool needs_graph() const { return has_steps() && !split_ && !steps_; }
  // Whether the payload has neither steps nor graphs.
  bool empty() const;
  const RunMetadataParts& parts() const { return parts_; }
  // A serialized v1::DeviceProperties from a trace's header, or else empty.
  std::string_view device() const;
  // As in v1::Steps.
  std::string_view peer_group() const;

  // After an error, neither `cache` nor what `visit` made is any good.
  absl::Status ForEachStep(SiteCache& cache, const Graph& graph,
                           const ImportLimits& limits, Visitor visit) const;

 private:
  absl::Status ReadTraceField(const Envelope& envelope, const Options& options,
                              const Allowance& allowance);

  // One of these holds the steps.
  RunMetadataParts parts_;
  std::span<const std::string_view> scattered_step_stats_;
  std::vector<std::string> timeline_step_stats_;
  Anomalies timeline_repairs_;
  std::optional<SplitTrace> split_;
  std::optional<StepsReader> steps_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_PROFILES_H_
