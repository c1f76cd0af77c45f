// Steps whose events spell out their names, for tests to write by hand.
#ifndef STEPSCOPE_CORE_TESTING_NAMED_STEP_H_
#define STEPSCOPE_CORE_TESTING_NAMED_STEP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/model/op.h"
#include "core/step/site_table.h"
#include "core/step/sites.h"
#include "core/step/step.h"

namespace stepscope {

struct NamedLane {
  Side side = Side::kHost;
  std::string device;
  std::string task;
  bool nests = false;
};

struct NamedEvent {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  uint32_t lane = 0;
  ShownIn shown_in = ShownIn::kTablesAndReport;
  OpKind kind = OpKind::kCompute;
  bool occupies = true;
  bool is_eager = false;
  std::string name;
  std::string type;
  std::string kernel;
  KernelLaunch launch;
  SiteOutputs outputs;
  std::optional<MemoryUse> memory;
  std::optional<Cost> cost;
  std::string scope;
};

struct NamedStep {
  // As an importer would give it. Aborts if `sites` has no memory for it.
  Step In(SiteTable& sites) const;

  std::vector<NamedLane> lanes;
  std::vector<NamedEvent> events;
  std::vector<std::pair<std::string, int64_t>> allocator_peaks;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_TESTING_NAMED_STEP_H_
