// Kernels count from /stream:all, or failing that from the numbered streams.
// Copies count from /memcpy, then from /stream:all, then from numbered streams.
// The bare /stream: repeats nothing, so it always counts. A copy is a row of
// its own, and never part of an op's kernels.
#include "core/import/stepstats/tracer_lanes.h"

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/tf_labels.h"
#include "core/model/op.h"
#include "core/step/sites.h"

namespace stepscope::stepstats {

void TracerLanes::AddExecutor(const LaneName& name, uint32_t lane) {
  executors_.push_back({.name = &name, .lane = lane});
}

void TracerLanes::AddTracer(const LaneName& name, uint32_t lane) {
  const Key key = {name.task,
                   name.device_type.empty() ? "GPU" : name.device_type,
                   name.index.empty() ? "0" : name.index};
  const auto [entry, is_new] =
      accelerator_ids_.try_emplace(key, accelerators_.size());
  if (is_new) accelerators_.push_back({.key = key});
  if (name.role == LaneRole::kAllStreams) {
    accelerators_[entry->second].BestSource(Activity::kKernel) =
        Source::kAllStreams;
  }
  accelerator_of_lane_.resize(lane + 1, kNoIndex);
  accelerator_of_lane_[lane] = entry->second;
  tracers_.push_back(lane);
}

void TracerLanes::Add(const LaneName& name, uint32_t lane, const Node& node) {
  Work work = {.start_ps = node.start_ps,
               .duration_ps = node.duration_ps,
               .what = tf::ParseTracedWork(node.name, node.label),
               .label = node.label,
               .lane = lane,
               .source = Source::kAllStreams,
               .may_repeat = name.role != LaneRole::kBareStream};
  std::string_view& copy_type = work.what.copy_type;
  if (copy_type.empty()) copy_type = tf::CopyType(name.activity);
  if (name.role == LaneRole::kCopies) {
    work.source = Source::kCopies;
    if (copy_type.empty()) copy_type = tf::kMemcpy;
  } else if (name.role == LaneRole::kOneStream) {
    work.source = Source::kOneStream;
  }
  if (!copy_type.empty()) {
    work.activity =
        copy_type == tf::kMemset ? Activity::kMemset : Activity::kCopy;
    Source& best =
        accelerators_[accelerator_of_lane_[lane]].BestSource(work.activity);
    best = std::min(best, work.source);
  }
  work_.push_back(work);
}

void TracerLanes::Finish(const std::vector<bool>& launches, Step& step) {
  if (work_.empty()) return;
  AppendKernels(step);
  executions_.Assign(accelerator_of_lane_, launches, step);
  AppendRows(step);
}

void TracerLanes::MatchExecutors(const Step& step) {
  for (const auto [name, lane] : executors_) {
    // Most tracers do not know their task.
    auto found =
        accelerator_ids_.find(Key{name->task, name->device_type, name->index});
    if (found == accelerator_ids_.end()) {
      found = accelerator_ids_.find(Key{"", name->device_type, name->index});
    }
    if (found == accelerator_ids_.end()) continue;
    accelerator_of_lane_[lane] = found->second;
    Accelerator& accelerator = accelerators_[found->second];
    accelerator.has_several_executors |=
        accelerator.executor != kNoIndex &&
        step.lanes[accelerator.executor].device != step.lanes[lane].device;
    accelerator.executor = lane;
  }
}

void TracerLanes::NameLanes(Step& step) {
  accelerator_of_lane_.resize(step.lanes.size(), kNoIndex);
  MatchExecutors(step);
  for (const uint32_t tracer : tracers_) {
    const Accelerator& accelerator =
        accelerators_[accelerator_of_lane_[tracer]];
    Lane& lane = step.lanes[tracer];
    if (accelerator.executor != kNoIndex &&
        !accelerator.has_several_executors) {
      lane.device = step.lanes[accelerator.executor].device;
      lane.task = step.lanes[accelerator.executor].task;
    } else {
      const auto& [task, type, index] = accelerator.key;
      lane.device =
          sites_.InternName(absl::StrCat(task, "/device:", type, ":", index));
      lane.task = sites_.InternName(task);
    }
  }
}

void TracerLanes::AppendKernels(Step& step) {
  for (Work& work : work_) {
    const uint32_t accelerator = accelerator_of_lane_[work.lane];
    const bool is_repeat =
        work.may_repeat &&
        work.source > accelerators_[accelerator].BestSource(work.activity);
    work.counts = !is_repeat && AdmitDuration(work.duration_ps, step.anomalies);
    if (!work.counts || work.activity != Activity::kKernel) continue;

    work.op =
        executions_.AddKernel(step.events.size(), accelerator,
                              {.name = sites_.InternName(work.what.op_name),
                               .type = sites_.InternName(work.what.op_type),
                               .kernel = sites_.InternName(work.what.kernel),
                               .launch = tf::ParseKernelLaunch(work.label)});
    step.events.push_back(
        {.start_ps = work.start_ps,
         .duration_ps = static_cast<int64_t>(work.duration_ps),
         .lane = work.lane});
  }
}

// Copies and ops take their places in the order of their first nodes.
void TracerLanes::AppendRows(Step& step) const {
  uint32_t next_op = 0;
  for (const Work& work : work_) {
    if (!work.counts) continue;
    if (work.activity != Activity::kKernel) {
      const SiteOp op = {.shown_in = ShownIn::kTables,
                         .side = Side::kDevice,
                         .kind = OpKind::kCopy,
                         .device = step.lanes[work.lane].device,
                         .name = sites_.InternName(work.what.op_name),
                         .type = sites_.InternName(work.what.copy_type)};
      step.events.push_back(
          {.start_ps = work.start_ps,
           .duration_ps = static_cast<int64_t>(work.duration_ps),
           .lane = work.lane,
           .site = sites_.InternSite({.op = sites_.InternOp(op)}),
           .kind = op.kind});
    } else if (work.op == next_op) {
      executions_.Emit(next_op++, step);
    }
  }
}

}  // namespace stepscope::stepstats
