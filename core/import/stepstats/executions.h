#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTIONS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTIONS_H_

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "core/model/op.h"
#include "core/step/site_table.h"
#include "core/step/sites.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Works out which kernels make up each execution of an op, which StepStats does
// not record.
//
// An op ran n times: once for each of its executor's nodes, or failing those as
// often as its commonest kernel. Of a kernel's c launches in start order,
// number j then belongs to execution floor(j * n / c).
class Executions {
 public:
  explicit Executions(SiteTable& sites) : sites_(sites) {}

  // Notes that the step's event number `event` is `kernel`, and ran on
  // `accelerator`. Gives its op's number; new ops count up from 0.
  uint32_t AddKernel(uint32_t event, uint32_t accelerator,
                     const SiteOp& kernel);

  // Shares out the kernels, and gives them sites with their op's type and kind.
  // `accelerator_of_lane` is kNoIndex for an executor with no tracer of its
  // own, whose nodes may have launched the kernels of any accelerator.
  void Assign(std::span<const uint32_t> accelerator_of_lane,
              const std::vector<bool>& launches, Step& step);

  // Appends the op's executions to `step`.
  void Emit(uint32_t op, Step& step) const;

 private:
  using Key = std::pair<uint32_t, TextId>;

  // One op on one accelerator.
  struct DeviceOp {
    TextId name = 0;
    TextId type = 0;
    uint32_t launches = 0;
    uint32_t linked_launches = 0;
    uint32_t execution_count = 0;
    uint32_t first_execution = 0;  // In executions_.
    bool is_uneven = false;
  };
  // The kernels of one op that share a name.
  struct KernelGroup {
    uint32_t op = 0;
    TextId kernel = 0;
    uint32_t count = 0;
    uint32_t shared_out = 0;
  };
  // An event of the step, and the KernelGroup or DeviceOp that it belongs to.
  struct Member {
    uint32_t event = 0;
    uint32_t owner = 0;
    KernelLaunch launch;  // Of a kernel.
  };
  struct Execution {
    absl::int128 duration_ps = 0;
    uint32_t first_kernel = kNoIndex;  // In Step::events.
    uint32_t launched_by = kNoIndex;
  };

  void FindLaunches(std::span<const uint32_t> accelerator_of_lane,
                    const std::vector<bool>& launches, const Step& step);
  void CountExecutions(const Step& step);
  void ShareKernels(Step& step);

  SiteTable& sites_;
  absl::flat_hash_map<Key, uint32_t> op_ids_;     // By accelerator and name.
  absl::flat_hash_map<Key, uint32_t> group_ids_;  // By op and kernel name.
  std::vector<DeviceOp> ops_;
  std::vector<KernelGroup> groups_;
  std::vector<Member> kernels_;
  std::vector<Member> launches_;
  std::vector<Execution> executions_;
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_EXECUTIONS_H_
