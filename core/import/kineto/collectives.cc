#include "core/import/kineto/collectives.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/import/accelerator_names.h"
#include "core/import/collective_names.h"
#include "core/import/kineto/names.h"
#include "core/import/kineto/op_flags.h"
#include "core/model/collective.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

bool Communicates(const Node& node, const Trace& trace) {
  return trace.ops[node.op].kind == OpKind::kCommunication;
}

void MarkHandovers(const CallTree& tree, const Trace& trace,
                   std::vector<OpRole>& roles) {
  OpFlags is_launch(trace, IsLaunch);
  OpFlags is_on_device(trace, IsDeviceCollective);
  std::vector<uint32_t> outermost(tree.size(), kNoIndex);
  std::vector<uint32_t> latest(trace.lanes.size(), kNoIndex);
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    // Not by parents: an asynchronous range outlasts the op that opens it.
    uint32_t& open = latest[node.lane];
    if (open == kNoIndex || node.start_ps >= tree[open].end_ps())
      open = Communicates(node, trace) ? i : kNoIndex;
    outermost[i] = open;
    if (open == kNoIndex) continue;
    const bool launches_it = node.category == Category::kCall &&
                             is_launch[node.op] && node.launcher != kNoIndex &&
                             Communicates(tree[node.launcher], trace);
    if (launches_it || is_on_device[node.op]) roles[open] = OpRole::kLaunch;
  }
  for (uint32_t i = 0; i < tree.size(); ++i) {
    if (Communicates(tree[i], trace)) roles[i] = roles[outermost[i]];
  }
}

// A thread that writes checkpoints or awaits orders has collectives of its own.
// Gloo runs sends and receives on the caller's thread, and the others on its
// own threads, after a `c10d::` op.
void MarkHelperThreads(const CallTree& tree, const Trace& trace,
                       std::vector<OpRole>& roles) {
  OpFlags is_launch(trace, IsLaunch);
  std::vector<bool> trains(trace.lanes.size());
  for (const Node& node : tree) {
    if (node.category == Category::kMarker ||
        (node.category == Category::kCall && is_launch[node.op]))
      trains[node.lane] = true;
  }
  if (std::ranges::find(trains, true) == trains.end()) return;
  OpFlags is_request(
      trace, [](std::string_view name) { return name.starts_with("c10d::"); });
  OpFlags is_own(trace, [](std::string_view name) {
    return name.starts_with("gloo:send") || name.starts_with("gloo:recv");
  });
  std::vector<std::pair<absl::int128, uint32_t>> requests;  // With the lane.
  for (const Node& node : tree) {
    if (is_request[node.op]) requests.emplace_back(node.start_ps, node.lane);
  }
  std::ranges::sort(requests);
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if (trains[node.lane] || roles[i] != OpRole::kWork ||
        !Communicates(node, trace))
      continue;
    const auto later =
        std::ranges::upper_bound(requests, std::pair(node.start_ps, kNoIndex));
    if (is_own[node.op] ||
        (later != requests.begin() && !trains[std::prev(later)->second]))
      roles[i] = OpRole::kBackground;
  }
}

}  // namespace

std::vector<OpRole> FindCollectiveRoles(const CallTree& tree,
                                        const Events& events) {
  std::vector<OpRole> roles(tree.size(), OpRole::kWork);
  MarkHandovers(tree, events.trace, roles);
  if (!events.device.empty()) MarkHelperThreads(tree, events.trace, roles);
  return roles;
}

void CollectiveSpans::AddHost(const Node& node) {
  Add(events_.collectives[node.collective]);
}

void CollectiveSpans::AddKernel(const DeviceEvent& event, Launch launch) {
  if (event.collective != kNoIndex)
    return Add(events_.collectives[event.collective]);
  // A backend's range lies inside `record_param_comms`, which tells more.
  constexpr int kMostLevels = 4;
  uint32_t teller = kNoIndex;
  for (uint32_t i = launch.cause, level = 0;
       i != kNoIndex && level < kMostLevels; i = tree_[i].parent, ++level) {
    const uint32_t told = tree_[i].collective;
    if (told != kNoIndex &&
        (teller == kNoIndex || events_.collectives[told].group.size > 0))
      teller = i;
  }
  Trace& trace = events_.trace;
  if (teller == kNoIndex) {
    // Any kernel under an op that communicates does too, a mere copy as well.
    if (const TraceOp& own = trace.ops[event.op];
        own.kind == OpKind::kCommunication)
      Add({.kind = CollectiveKindOf(trace.strings[own.type])});
    return;
  }
  const auto span = static_cast<uint32_t>(trace.spans.size() - 1);
  if (const auto [longest, is_first] = spans_.try_emplace(teller, span);
      !is_first) {
    if (trace.spans[longest->second].duration_ps >= event.duration_ps) return;
    trace.collectives.erase(std::exchange(longest->second, span));
  }
  Add(events_.collectives[tree_[teller].collective]);
}

void CollectiveSpans::Add(Collective collective) {
  Trace& trace = events_.trace;
  CollectiveGroup& group = collective.group;
  if (group.size == 0) {
    group.size = trace.origin.only_group_size;
    if (collective.kind == CollectiveKind::kAllGather && collective.bytes) {
      *collective.bytes *= group.size;
      if (group.size == 0) collective.bytes.reset();
    }
  }
  trace.collectives[trace.spans.size() - 1] = std::move(collective);
}

}  // namespace stepscope::kineto
