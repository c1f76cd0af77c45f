#include "core/import/kineto/launches.h"

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/names.h"
#include "core/step/step.h"

namespace stepscope::kineto {
namespace {

using NodesById = absl::flat_hash_map<int64_t, uint32_t>;

// Finds the node for each of the ids in `wanted`: among calls, or the others.
void Find(const CallTree& tree, bool calls, NodesById& wanted) {
  if (wanted.empty()) return;
  for (uint32_t i = 0; i < tree.size(); ++i) {
    const Node& node = tree[i];
    if ((node.category == Category::kCall) != calls || node.id == kNoId)
      continue;
    if (const auto found = wanted.find(node.id); found != wanted.end())
      found->second = i;
  }
}

}  // namespace

std::vector<Launch> FindLaunches(const std::deque<DeviceEvent>& device,
                                 const CallTree& tree) {
  NodesById calls;
  calls.reserve(device.size());
  for (const DeviceEvent& event : device)
    calls.try_emplace(event.correlation, kNoIndex);
  Find(tree, /*calls=*/true, calls);

  // The external id serves where the call is lost, or on a thread without ops.
  std::vector<Launch> launches(device.size());
  NodesById ops;
  for (size_t i = 0; i < device.size(); ++i) {
    Launch& launch = launches[i];
    launch.cause = calls[device[i].correlation];
    if (launch.cause != kNoIndex) launch.op = tree[launch.cause].launcher;
    if (launch.op == kNoIndex) ops.try_emplace(device[i].external_id, kNoIndex);
  }
  Find(tree, /*calls=*/false, ops);
  for (size_t i = 0; i < device.size(); ++i) {
    Launch& launch = launches[i];
    if (launch.op != kNoIndex) continue;
    const uint32_t named = ops[device[i].external_id];
    if (named == kNoIndex) continue;
    launch.op = tree[named].launcher;
    if (launch.cause == kNoIndex) launch.cause = named;
  }
  return launches;
}

}  // namespace stepscope::kineto
