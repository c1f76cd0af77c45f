#ifndef STEPSCOPE_CORE_TESTING_AGGREGATE_BUILDER_H_
#define STEPSCOPE_CORE_TESTING_AGGREGATE_BUILDER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/record/catalog_builder.h"
#include "core/step/site_table.h"
#include "core/step/step.h"
#include "core/testing/named_step.h"
#include "core/views/aggregate.h"

namespace stepscope {

// Takes steps the server's way, without a server. Bad input aborts the test.
// Steps are numbered from 0 and come a second apart.
class AggregateBuilder {
 public:
  explicit AggregateBuilder(CatalogLimits limits = {}) : catalog_(limits) {}

  // Each of these takes a serialized message.
  AggregateBuilder& AddStepStats(std::string_view bytes,
                                 std::string_view worker = "default");
  // Takes in its partition graphs too.
  AggregateBuilder& AddRunMetadata(std::string_view bytes,
                                   std::string_view worker = "default");
  AggregateBuilder& AddGraph(std::string_view bytes,
                             GraphOrigin origin = GraphOrigin::kDefined);

  // A StepStats in protobuf's text format.
  AggregateBuilder& AddText(std::string_view text,
                            std::string_view worker = "default");
  // All steps of a folder of tests/testdata, but not its graph.pb.
  AggregateBuilder& AddRecorded(std::string_view name);
  // tests/testdata/gpu_step.json.
  AggregateBuilder& AddGpuExample();
  // Splits it, and adds all its steps.
  AggregateBuilder& AddTrace(Trace trace, std::string_view worker = "default");
  AggregateBuilder& AddSteps(const SplitTrace& split,
                             std::string_view worker = "default");
  AggregateBuilder& AddStep(const NamedStep& step,
                            std::string_view worker = "default");
  // A serialized v1::Steps, which alone may be bad.
  absl::Status AddNeutralSteps(std::string_view bytes,
                               const ImportLimits& limits = {});

  Aggregate Build() const;
  // Serves as a view's WorkerAggregates.
  absl::Status operator()(WorkerVisitor visit) const;

 private:
  struct Worker {
    StatsCalculator stats;
    Stat warmup_step_ps;
  };

  AggregateBuilder& Add(const Step& step, std::string_view worker);

  CatalogBuilder catalog_;
  std::unique_ptr<SiteTable> sites_ = std::make_unique<SiteTable>();
  std::unique_ptr<StepStatsImporter> importer_ =
      std::make_unique<StepStatsImporter>(*sites_);
  Graph graph_;
  std::map<std::string, Worker> workers_;
  int64_t steps_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TESTING_AGGREGATE_BUILDER_H_
