#include "core/import/kineto/forward_ops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// As "aten::addmm" and "AddmmBackward0" do.
bool NamesAgree(std::string_view forward, std::string_view backward) {
  constexpr size_t kLetters = 3;
  forward = absl::StripPrefix(absl::StripPrefix(forward, "aten::"), "_");
  return absl::StartsWithIgnoreCase(backward.substr(backward.rfind(' ') + 1),
                                    forward.substr(0, kLetters));
}

}  // namespace

ForwardOps::ForwardOps(const CallTree& tree, const Trace& trace) {
  // Ops that make no node have the number of the next that does.
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if (node.sequence != 0 && node.forward_thread == 0)
      nodes_[{node.lane, node.sequence}] = i;
  }
  MatchThreads(tree, trace);
}

// Each thread counts by itself, so their numbers may overlap. A thread is the
// lane on which the most of its nodes find an op of a like name.
void ForwardOps::MatchThreads(const CallTree& tree, const Trace& trace) {
  constexpr size_t kMostLanes = 32;
  std::vector<uint32_t> lanes;
  for (const Node& node : tree) {
    if (node.sequence != 0 && node.forward_thread == 0 &&
        lanes.size() < kMostLanes &&
        (lanes.empty() || lanes.back() != node.lane))
      lanes.push_back(node.lane);
  }
  const auto name = [&](const Node& node) {
    return trace.strings[trace.ops[node.op].name];
  };
  absl::btree_map<std::pair<uint32_t, uint32_t>, size_t> votes;
  for (const Node& node : tree) {
    if (node.forward_thread == 0) continue;
    for (const uint32_t lane : lanes) {
      const auto found = nodes_.find({lane, node.sequence});
      if (found != nodes_.end() &&
          NamesAgree(name(tree[found->second]), name(node)))
        ++votes[{node.forward_thread, lane}];
    }
  }
  absl::flat_hash_map<uint32_t, size_t> most;
  for (const auto& [pair, count] : votes) {
    const auto [thread, lane] = pair;
    if (count <= most[thread]) continue;
    most[thread] = count;
    lanes_[thread] = lane;
  }
}

uint32_t ForwardOps::Of(const Node& backward) const {
  const auto lane = lanes_.find(backward.forward_thread);
  if (lane == lanes_.end()) return kNoIndex;
  const auto found = nodes_.find({lane->second, backward.sequence});
  return found == nodes_.end() ? kNoIndex : found->second;
}

}  // namespace stepscope::kineto
