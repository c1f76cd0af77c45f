#ifndef STEPSCOPE_CORE_TESTING_PROFILE_BUILDER_H_
#define STEPSCOPE_CORE_TESTING_PROFILE_BUILDER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/record/catalog_builder.h"
#include "core/step/site_table.h"
#include "core/step/step.h"
#include "core/testing/named_step.h"
#include "core/views/profile.h"

namespace stepscope {

// Takes steps the server's way, without a server. Bad input aborts the test.
// Steps are numbered from 0 and come a second apart.
class ProfileBuilder {
 public:
  explicit ProfileBuilder(CatalogLimits limits = {}) : catalog_(limits) {}

  // Each of these takes a serialized message.
  ProfileBuilder& AddStepStats(std::string_view bytes,
                               std::string_view worker = "default");
  // Takes in its partition graphs too.
  ProfileBuilder& AddRunMetadata(std::string_view bytes,
                                 std::string_view worker = "default");
  ProfileBuilder& AddGraph(std::string_view bytes,
                           GraphOrigin origin = GraphOrigin::kDefined);

  // A StepStats in protobuf's text format.
  ProfileBuilder& AddText(std::string_view text,
                          std::string_view worker = "default");
  // All steps of a folder of tests/testdata, but not its graph.pb.
  ProfileBuilder& AddRecorded(std::string_view name);
  // tests/testdata/gpu_step.json.
  ProfileBuilder& AddGpuExample();
  // Splits it, and adds all its steps.
  ProfileBuilder& AddTrace(Trace trace, std::string_view worker = "default");
  ProfileBuilder& AddSteps(const SplitTrace& split,
                           std::string_view worker = "default");
  ProfileBuilder& AddStep(const NamedStep& step,
                          std::string_view worker = "default");

  Profile Build() const;
  // Serves as a view's WorkerProfiles.
  absl::Status operator()(WorkerVisitor visit) const;

 private:
  struct Worker {
    StatsCalculator stats;
    Stat warmup_step_ps;
  };

  ProfileBuilder& Add(const Step& step, std::string_view worker);

  CatalogBuilder catalog_;
  std::unique_ptr<SiteTable> sites_ = std::make_unique<SiteTable>();
  std::unique_ptr<StepStatsImporter> importer_ =
      std::make_unique<StepStatsImporter>(*sites_);
  Graph graph_;
  std::map<std::string, Worker> workers_;
  int64_t steps_ = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TESTING_PROFILE_BUILDER_H_
