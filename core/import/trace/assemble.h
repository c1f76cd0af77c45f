#ifndef STEPSCOPE_CORE_IMPORT_TRACE_ASSEMBLE_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_ASSEMBLE_H_

#include <cstdint>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope {

// Makes Steps of spans. Each string and op is read once, however many spans and
// steps use it. Both arguments must outlive it.
class StepAssembler {
 public:
  StepAssembler(const Definitions& definitions, SiteTable& sites);

  // `own` and `borrowed` are as SortSpans leaves them. The step's events are in
  // order of start, and its kernels are gathered into executions.
  absl::StatusOr<Step> Assemble(const StepHeader& header,
                                std::span<const Span> own,
                                std::span<const Span> borrowed);
  // `trace` is the one that has the definitions.
  absl::StatusOr<Step> Assemble(const Trace& trace, const TraceStep& part);

 private:
  // A defined op, on the kind of lane where it last ran.
  struct KnownOp {
    StringId device = kNoIndex;
    Side side = Side::kHost;
    OpKind kind = OpKind::kCompute;
    OpRole role = OpRole::kWork;
    bool is_kernel = false;
    bool is_interpreted = false;
    SiteId site = 0;  // Of an execution that is this span alone.
    SiteId kernel_site = 0;
    uint32_t outputs = kNoIndex;
    uint32_t output_count = 0;
  };
  // An execution of several kernels, while they come.
  struct Sum {
    uint32_t event = 0;
    Site site;
  };
  struct Execution {
    uint32_t event = kNoIndex;
    uint32_t sum = kNoIndex;
  };

  TextId TextOf(StringId id);
  void Learn(const Span& span, KnownOp& known);
  uint32_t LaneOf(uint32_t defined_lane);
  uint32_t ExecutionLaneOf(uint32_t defined_lane);
  void AddEvent(const Span& span, SiteId site, OpKind kind, uint32_t lane);
  void AddKernel(const Span& span, const KnownOp& known, uint32_t lane);
  SiteId CalledAs(const Span& span, SiteId site);
  // Notes that the last event is `span`, whose `launch` is not 0.
  void NoteLaunch(const Span& span, Side side);

  const Definitions& definitions_;
  SiteTable& sites_;
  std::vector<TextId> texts_;  // By StringId; 0 until it is first used.
  std::vector<KnownOp> ops_;

  // Of the current step.
  Step step_;
  std::vector<uint32_t> lanes_;  // By Span::lane.
  std::vector<uint32_t> used_lanes_;
  absl::flat_hash_map<StringId, uint32_t> execution_lanes_;  // By device.
  // By Span::execution, device, name and type.
  absl::flat_hash_map<std::tuple<uint32_t, StringId, StringId, StringId>,
                      Execution>
      executions_;
  std::vector<Sum> sums_;
  absl::flat_hash_map<uint32_t, uint32_t> launchers_;    // By Span::launch.
  std::vector<std::pair<uint32_t, uint32_t>> launched_;  // With Span::launch.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_ASSEMBLE_H_
