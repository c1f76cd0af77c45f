#include "core/import/kineto/losses.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/numeric/int128.h"
#include "absl/strings/match.h"
#include "core/import/accelerator_names.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/launches.h"
#include "core/import/kineto/names.h"
#include "core/import/kineto/op_flags.h"
#include "core/import/trace/trace.h"
#include "core/import/trace/unrecorded.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// An idle device starts a kernel within microseconds of its launch.
constexpr int64_t kLeastQueuePs = 1000 * kPsPerUs;
// One op may just have had tensors on the CPU.
constexpr size_t kLeastSilentOps = 2;

class Losses {
 public:
  Losses(const CallTree& tree, std::span<const Launch> launches, Events& events)
      : tree_(tree),
        launches_(launches),
        device_(events.device),
        trace_(events.trace),
        has_record_(tree.size()) {
    for (const Launch& launch : launches) {
      if (launch.cause != kNoIndex) has_record_[launch.cause] = true;
    }
  }

  void Mark() {
    std::vector<absl::int128> lost_ps = LaunchesWithoutKernels();
    const std::vector<absl::int128> silent_ps = OpsWithoutCalls();
    lost_ps.insert(lost_ps.end(), silent_ps.begin(), silent_ps.end());
    if (!device_.empty()) MarkQueues();
    if (!lost_ps.empty())
      MarkLostKernels(std::move(lost_ps), Kernels(), trace_);
  }

 private:
  bool IsCall(uint32_t node) const {
    return node != kNoIndex && tree_[node].category == Category::kCall;
  }

  // Launches are not run while they are captured in a graph. In order, and each
  // with whether a capture begins or ends.
  std::vector<std::pair<absl::int128, bool>> Captures() const {
    OpFlags begins(trace_, [](std::string_view name) {
      return absl::StrContains(name, "StreamBeginCapture");
    });
    OpFlags ends(trace_, [](std::string_view name) {
      return absl::StrContains(name, "StreamEndCapture");
    });
    std::vector<std::pair<absl::int128, bool>> captures;
    for (const Node& node : tree_) {
      if (node.category == Category::kCall &&
          (begins[node.op] || ends[node.op]))
        captures.emplace_back(node.start_ps, begins[node.op]);
    }
    std::ranges::sort(captures);
    return captures;
  }

  std::vector<absl::int128> LaunchesWithoutKernels() const {
    // The runtime's launch may call the driver's, and either has the record.
    std::vector<bool> has_record = has_record_;
    for (size_t i = tree_.size(); i-- > 0;) {
      if (has_record[i] && IsCall(i) && IsCall(tree_[i].parent))
        has_record[tree_[i].parent] = true;
    }
    const auto captures = Captures();
    OpFlags is_launch(trace_, IsLaunch);
    std::vector<absl::int128> lost_ps;
    for (uint32_t i = 0; i < tree_.size(); ++i) {
      const Node& node = tree_[i];
      if (!IsCall(i) || has_record[i] || !is_launch[node.op] ||
          (IsCall(node.parent) && is_launch[tree_[node.parent].op]) ||
          (node.launcher != kNoIndex && has_record_[node.launcher])) {
        continue;
      }
      const auto next =
          std::ranges::upper_bound(captures, std::pair(node.start_ps, true));
      if (next == captures.end() || next->second)
        lost_ps.push_back(node.start_ps);
    }
    return lost_ps;
  }

  // A full or lost buffer takes calls with it, while the record of ops goes on.
  // That shows after the last call, or in a step with none, as ops that
  // launched work each time elsewhere.
  std::vector<absl::int128> OpsWithoutCalls() const {
    std::vector<bool> launches(tree_.size());
    absl::int128 last_call_ps = absl::Int128Min();
    absl::flat_hash_set<uint32_t> steps_with_calls;
    for (uint32_t i = 0; i < tree_.size(); ++i) {
      if (!IsCall(i) && !has_record_[i]) continue;
      last_call_ps = std::max(last_call_ps, tree_[i].start_ps);
      steps_with_calls.insert(trace_.MarkerAt(tree_[i].start_ps));
    }
    const auto is_watched = [&](const Node& node) {
      return node.start_ps <= last_call_ps &&
             steps_with_calls.contains(trace_.MarkerAt(node.start_ps));
    };
    for (const Launch& launch : launches_) {
      if (launch.op != kNoIndex) launches[launch.op] = true;
    }
    std::vector<std::optional<bool>> always_launches(trace_.ops.size());
    for (uint32_t i = 0; i < tree_.size(); ++i) {
      std::optional<bool>& always = always_launches[tree_[i].op];
      if (is_watched(tree_[i])) always = always.value_or(true) && launches[i];
    }
    std::vector<absl::int128> silent_ps;
    for (const Node& node : tree_) {
      if (always_launches[node.op].value_or(false) && !is_watched(node)) {
        silent_ps.push_back(node.start_ps);
      }
    }
    if (silent_ps.size() < kLeastSilentOps) silent_ps.clear();
    return silent_ps;
  }

  // A device that keeps a stream's first event waiting is busy, though the
  // trace does not show with what.
  void MarkQueues() {
    std::vector<uint32_t> order(device_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {},
                             [&](uint32_t i) { return device_[i].start_ps; });
    const DeviceEvent& first = device_[order.front()];
    const absl::int128 begin_ps = trace_.markers.empty()
                                      ? first.start_ps
                                      : trace_.markers.front().start_ps;
    // Such a step begins with the trace, which may be long before the loop.
    if (trace_.anomalies[Anomaly::kStepsFromOptimizer] > 0)
      AddUnrecorded(first.lane, begin_ps, first.start_ps, trace_);

    std::vector<bool> is_used(trace_.lanes.size());
    absl::flat_hash_map<StringId, absl::int128> ends_ps;  // By device.
    for (const uint32_t i : order) {
      const DeviceEvent& event = device_[i];
      const auto [end_ps, is_first] =
          ends_ps.try_emplace(trace_.lanes[event.lane].device, begin_ps);
      if (const uint32_t cause = launches_[i].cause;
          !is_used[event.lane] && cause != kNoIndex) {
        const absl::int128 ready_ps =
            std::max(end_ps->second, tree_[cause].end_ps());
        if (event.start_ps - ready_ps > kLeastQueuePs) {
          AddUnrecorded(event.lane, is_first ? begin_ps : ready_ps,
                        event.start_ps, trace_);
          ++AnomaliesOf(trace_.MarkerAt(ready_ps),
                        trace_)[Anomaly::kQueuedUnseen];
        }
      }
      is_used[event.lane] = true;
      end_ps->second =
          std::max(end_ps->second, event.start_ps + event.duration_ps);
    }
  }

  std::vector<LaunchedKernel> Kernels() const {
    std::vector<LaunchedKernel> kernels;
    for (uint32_t i = 0; i < device_.size(); ++i) {
      const DeviceEvent& event = device_[i];
      const uint32_t cause = launches_[i].cause;
      if (event.category == Category::kKernel && cause != kNoIndex)
        kernels.push_back({tree_[cause].start_ps, event.start_ps, event.lane});
    }
    return kernels;
  }

  const CallTree& tree_;
  std::span<const Launch> launches_;
  const std::deque<DeviceEvent>& device_;
  Trace& trace_;
  std::vector<bool> has_record_;  // By node: it is a device event's cause.
};

}  // namespace

// Correlations count up as calls are made.
std::vector<bool> FindBacklog(const CallTree& tree,
                              std::span<const Launch> launches,
                              const Events& events) {
  std::optional<int64_t> first;
  for (const Launch& launch : launches) {
    if (launch.cause == kNoIndex) continue;
    const Node& call = tree[launch.cause];
    if (call.category == Category::kCall)
      first = std::min(call.id, first.value_or(call.id));
  }
  std::vector<bool> is_backlog(launches.size());
  for (size_t i = 0; i < launches.size() && first; ++i) {
    const DeviceEvent& event = events.device[i];
    is_backlog[i] = launches[i].cause == kNoIndex &&
                    event.category != Category::kUnknown &&
                    event.correlation > kNoId && event.correlation < *first;
  }
  return is_backlog;
}

bool UsesAccelerator(const CallTree& tree, const Events& events) {
  OpFlags is_launch(events.trace, IsLaunch);
  OpFlags needs_one(events.trace, NeedsAccelerator);
  return std::ranges::any_of(tree,
                             [&](const Node& node) {
                               return node.category == Category::kCall
                                          ? is_launch[node.op]
                                          : needs_one[node.op];
                             }) ||
         std::ranges::any_of(events.memory, [](const MemoryEvent& event) {
           return event.total_bytes.has_value();
         });
}

void MarkLosses(const CallTree& tree, std::span<const Launch> launches,
                Events& events) {
  Losses(tree, launches, events).Mark();
}

}  // namespace stepscope::kineto
