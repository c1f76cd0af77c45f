#include "core/import/kineto/call_tree.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <tuple>
#include <vector>

#include "core/import/kineto/events.h"
#include "core/import/kineto/names.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

bool ComesFirst(const Node& a, const Node& b) {
  if (a.lane != b.lane) return a.lane < b.lane;
  if (a.start_ps != b.start_ps) return a.start_ps < b.start_ps;
  // Whole microseconds often tie. Ids are given out as ops begin.
  const auto rest = [](const Node& node) {
    return std::tuple(-node.duration_ps, node.category == Category::kCall,
                      node.id, node.category);
  };
  return rest(a) < rest(b);
}

void Nest(CallTree& tree, const TraceOps& ops) {
  uint32_t open = kNoIndex;  // It and its ancestors are the thread's stack.
  for (uint32_t i = 0; i < tree.size(); ++i) {
    Node& node = tree[i];
    if (open != kNoIndex && tree[open].lane != node.lane) open = kNoIndex;
    while (open != kNoIndex && tree[open].end_ps() <= node.start_ps)
      open = tree[open].parent;
    // Calls are timed by another clock, and may seem to outlast their op.
    if (open != kNoIndex && node.category != Category::kMarker) {
      node.launcher = tree[open].launcher;
      node.owner = tree[open].owner;
    }
    if (node.category == Category::kOp ||
        node.category == Category::kAnnotation) {
      node.owner = i;
      if (ops[node.op].role == OpRole::kWork) node.launcher = i;
    }
    while (open != kNoIndex && tree[open].end_ps() < node.end_ps())
      open = tree[open].parent;
    node.parent = open;
    open = i;
  }
}

void MergeOnlyChildren(CallTree& tree, const TraceOps& ops) {
  std::vector<uint32_t> children(tree.size());
  for (const Node& node : tree) {
    if (node.parent != kNoIndex) ++children[node.parent];
  }
  for (uint32_t i = 0; i < tree.size(); ++i) {
    Node& node = tree[i];
    const bool merges = node.parent != kNoIndex && children[node.parent] == 1 &&
                        ops[tree[node.parent].op].name == ops[node.op].name;
    node.counts_as = merges ? tree[node.parent].counts_as : i;
  }
}

}  // namespace

CallTree BuildCallTree(std::deque<HostEvent> events, const TraceOps& ops) {
  CallTree tree;
  tree.reserve(events.size());
  for (; !events.empty(); events.pop_front()) tree.push_back({events.front()});
  const auto order = [](const Node& a, const Node& b) {
    return ComesFirst(a, b);
  };
  // A trace of one thread without a device comes sorted.
  if (!std::ranges::is_sorted(tree, order))
    std::ranges::stable_sort(tree, order);
  Nest(tree, ops);
  MergeOnlyChildren(tree, ops);
  return tree;
}

}  // namespace stepscope::kineto
