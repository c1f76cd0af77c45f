#include "core/import/kineto/memory.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/trace/trace.h"
#include "core/model/op.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

// Blocks from before the trace began are released too, which stops at 0.
void Add(int64_t bytes, int64_t& sum) {
  sum = std::clamp<int64_t>(sum + bytes, 0, kMaxBytes);
}

// `events` are by time.
std::deque<MemoryLevel> LevelsOf(const std::deque<MemoryEvent>& events) {
  std::deque<MemoryLevel> levels;
  absl::flat_hash_map<StringId, int64_t> held;
  absl::flat_hash_set<int64_t> blocks;
  for (const MemoryEvent& event : events) {
    int64_t& bytes = held[event.allocator];
    if (event.address != 0 && event.bytes > 0) blocks.insert(event.address);
    // A block from an earlier trace is no part of the level.
    if (event.address == 0 || event.bytes > 0 || blocks.erase(event.address))
      Add(event.bytes, bytes);
    if (event.total_bytes)
      bytes = std::clamp<int64_t>(*event.total_bytes, 0, kMaxBytes);
    levels.push_back({.time_ps = event.time_ps,
                      .bytes = bytes,
                      .allocator = event.allocator});
  }
  return levels;
}

// `events` are by thread and time, as the tree is.
std::vector<MemoryUse> UsesOf(const std::deque<MemoryEvent>& events,
                              const CallTree& tree) {
  std::vector<MemoryUse> uses(tree.size());
  std::vector<int64_t> held(tree.size());
  uint32_t next = 0;
  uint32_t open = kNoIndex;
  for (const MemoryEvent& event : events) {
    while (next < tree.size() &&
           std::pair(tree[next].lane, tree[next].start_ps) <=
               std::pair(event.lane, event.time_ps)) {
      open = next++;
    }
    while (open != kNoIndex && (tree[open].lane != event.lane ||
                                tree[open].end_ps() < event.time_ps)) {
      open = tree[open].parent;
    }
    if (open == kNoIndex || tree[open].owner == kNoIndex) continue;
    const uint32_t op = tree[tree[open].owner].counts_as;
    if (event.bytes > 0) Add(event.bytes, uses[op].allocated_bytes);
    Add(event.bytes, held[op]);
    uses[op].peak_bytes = std::max(uses[op].peak_bytes, held[op]);
  }
  return uses;
}

}  // namespace

Memory AccountMemory(std::deque<MemoryEvent> events, const CallTree& tree) {
  if (events.empty()) return {};
  // They mostly come sorted, and a check is much faster than a sort.
  const auto sort_by = [&events](auto key) {
    if (!std::ranges::is_sorted(events, {}, key))
      std::ranges::stable_sort(events, {}, key);
  };
  Memory memory;
  sort_by([](const MemoryEvent& event) { return event.time_ps; });
  memory.levels = LevelsOf(events);
  sort_by([](const MemoryEvent& event) { return event.lane; });
  memory.uses = UsesOf(events, tree);
  return memory;
}

}  // namespace stepscope::kineto
