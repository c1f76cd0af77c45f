#include "core/import/stepstats/executions.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/import/op_kind.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::stepstats {
namespace {

template <typename Members>
void SortByStart(Members& members, const Step& step) {
  std::ranges::sort(members, {}, [&step](const auto& member) {
    return std::tuple(step.events[member.event].start_ps, member.event);
  });
}

// Kernels that name no op still show NCCL's work by their symbol.
OpKind KindOfKernels(std::string_view op_name, std::string_view op_type) {
  return op_type.empty() && op_name.starts_with("nccl") ? OpKind::kCommunication
                                                        : KindOfOpType(op_type);
}

}  // namespace

uint32_t Executions::AddKernel(uint32_t event, uint32_t accelerator,
                               const SiteOp& kernel) {
  const auto [op_entry, is_new_op] =
      op_ids_.try_emplace({accelerator, kernel.name}, ops_.size());
  if (is_new_op) ops_.push_back({.name = kernel.name});
  const uint32_t op = op_entry->second;
  if (ops_[op].type == 0) ops_[op].type = kernel.type;

  const auto [group, is_new_group] =
      group_ids_.try_emplace({op, kernel.kernel}, groups_.size());
  if (is_new_group) groups_.push_back({op, kernel.kernel});
  ++groups_[group->second].count;
  kernels_.push_back({event, group->second, kernel.launch});
  return op;
}

void Executions::Assign(std::span<const uint32_t> accelerator_of_lane,
                        const std::vector<bool>& launches, Step& step) {
  FindLaunches(accelerator_of_lane, launches, step);
  CountExecutions(step);
  ShareKernels(step);
}

void Executions::FindLaunches(std::span<const uint32_t> accelerator_of_lane,
                              const std::vector<bool>& launches,
                              const Step& step) {
  const auto match = [&](bool traced) {
    for (uint32_t i = 0; i < step.events.size(); ++i) {
      const Event& event = step.events[i];
      // Lanes of threads come later, and only when there is no executor.
      if (event.lane >= launches.size() || !launches[event.lane]) continue;
      const SiteOp& op = sites_.op_of(event.site);
      if (!InTables(op.shown_in)) continue;
      const uint32_t accelerator = accelerator_of_lane[event.lane];
      if (traced != (accelerator != kNoIndex)) continue;
      const auto found = op_ids_.find({accelerator, op.name});
      if (found == op_ids_.end()) continue;
      launches_.push_back({.event = i, .owner = found->second});
      ++ops_[found->second].launches;
    }
  };
  match(true);
  // Up to TensorFlow 1.13 the tracer calls every GPU number 0.
  for (uint32_t op = 0; op < ops_.size(); ++op) {
    if (ops_[op].launches == 0) {
      op_ids_.try_emplace({kNoIndex, ops_[op].name}, op);
    }
  }
  match(false);
}

void Executions::CountExecutions(const Step& step) {
  for (const KernelGroup& group : groups_) {
    DeviceOp& op = ops_[group.op];
    op.execution_count = op.launches != 0
                             ? op.launches
                             : std::max(op.execution_count, group.count);
  }
  for (DeviceOp& op : ops_) {
    op.first_execution = static_cast<uint32_t>(executions_.size());
    executions_.resize(executions_.size() + op.execution_count);
  }
  SortByStart(launches_, step);
  for (const Member& launch : launches_) {
    DeviceOp& op = ops_[launch.owner];
    executions_[op.first_execution + op.linked_launches++].launched_by =
        launch.event;
    if (op.type == 0)
      op.type = sites_.op_of(step.events[launch.event].site).type;
  }
}

void Executions::ShareKernels(Step& step) {
  SortByStart(kernels_, step);
  for (const Member& member : kernels_) {
    KernelGroup& group = groups_[member.owner];
    DeviceOp& op = ops_[group.op];
    op.is_uneven |= group.count % op.execution_count != 0;
    const uint64_t number =
        uint64_t{group.shared_out++} * op.execution_count / group.count;
    Execution& execution = executions_[op.first_execution + number];
    if (execution.first_kernel == kNoIndex) {
      execution.first_kernel = member.event;
    }
    Event& kernel = step.events[member.event];
    kernel.launched_by = execution.launched_by;
    execution.duration_ps += kernel.duration_ps;
    kernel.kind = KindOfKernels(sites_.text(op.name), sites_.text(op.type));
    // A node that names no op is named after its kernel.
    const bool is_bare = group.kernel == 0 && op.type == 0 && op.launches == 0;
    kernel.site = sites_.InternSite(
        {.op = sites_.InternOp({.shown_in = ShownIn::kKernels,
                                .side = Side::kDevice,
                                .kind = kernel.kind,
                                .device = step.lanes[kernel.lane].device,
                                .name = op.name,
                                .type = op.type,
                                .kernel = is_bare ? op.name : group.kernel,
                                .launch = member.launch})});
  }
}

void Executions::Emit(uint32_t op, Step& step) const {
  const DeviceOp& device_op = ops_[op];
  if (device_op.is_uneven) ++step.anomalies[Anomaly::kExecutionsEstimated];
  // An execution that got no kernel starts with the one before. The first
  // always gets one.
  uint32_t first_kernel = 0;
  for (const Execution& execution :
       std::span(executions_)
           .subspan(device_op.first_execution, device_op.execution_count)) {
    if (execution.first_kernel != kNoIndex) {
      first_kernel = execution.first_kernel;
    }
    if (!AdmitDuration(execution.duration_ps, step.anomalies)) continue;
    Event event = step.events[first_kernel];
    event.duration_ps = static_cast<int64_t>(execution.duration_ps);
    event.site = sites_.InternSite(
        {.op = sites_.InternOp({.shown_in = ShownIn::kTables,
                                .side = Side::kDevice,
                                .kind = event.kind,
                                .device = step.lanes[event.lane].device,
                                .name = device_op.name,
                                .type = device_op.type})});
    event.occupies = false;
    event.is_sum = true;
    event.launched_by = execution.launched_by;
    step.events.push_back(event);
  }
}

}  // namespace stepscope::stepstats
