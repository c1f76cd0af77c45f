#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_TRACER_LANES_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_TRACER_LANES_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/import/stepstats/executions.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/node.h"
#include "core/import/tf_labels.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Turns what a GPU's tracer recorded into kernels, executions and copies. The
// tracer repeats itself across lanes, so nodes wait until every lane is known
// and each thing can be counted once. Names must outlive Finish().
class TracerLanes {
 public:
  explicit TracerLanes(SiteTable& sites) : sites_(sites), executions_(sites) {}

  // These two say what lane number `lane` of the step is. The executor is an
  // accelerator's.
  void AddExecutor(const LaneName& name, uint32_t lane);
  void AddTracer(const LaneName& name, uint32_t lane);
  // Once all are known, names the tracers' lanes after their accelerators.
  void NameLanes(Step& step);

  // Takes a node of a lane that TimesDeviceWork.
  void Add(const LaneName& name, uint32_t lane, const Node& node);

  // Appends the events. `launches` is true for the lanes that launched them.
  void Finish(const std::vector<bool>& launches, Step& step);

 private:
  enum class Activity : uint8_t { kKernel, kCopy, kMemset };
  // The lanes that may hold one activity, from the most trusted.
  enum class Source : uint8_t { kCopies, kAllStreams, kOneStream };

  // Task, device type and index.
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  struct Accelerator {
    Source& BestSource(Activity activity) {
      return best_source[static_cast<size_t>(activity)];
    }

    Key key;
    uint32_t executor = kNoIndex;  // Its lane.
    bool has_several_executors = false;
    std::array<Source, 3> best_source = {Source::kOneStream, Source::kOneStream,
                                         Source::kOneStream};
  };
  struct NamedLane {
    const LaneName* name = nullptr;
    uint32_t lane = 0;
  };
  struct Work {
    absl::int128 start_ps = 0;
    absl::int128 duration_ps = 0;
    tf::TracedWork what;
    std::string_view label;
    uint32_t lane = 0;
    Activity activity = Activity::kKernel;
    Source source = Source::kOneStream;
    bool may_repeat = true;
    // Set by AppendKernels.
    bool counts = false;
    uint32_t op = 0;
  };

  void MatchExecutors(const Step& step);
  void AppendKernels(Step& step);
  void AppendRows(Step& step) const;

  SiteTable& sites_;
  absl::flat_hash_map<Key, uint32_t> accelerator_ids_;
  std::vector<Accelerator> accelerators_;
  std::vector<uint32_t> accelerator_of_lane_;
  std::vector<NamedLane> executors_;
  std::vector<uint32_t> tracers_;
  std::vector<Work> work_;
  Executions executions_;
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_TRACER_LANES_H_
