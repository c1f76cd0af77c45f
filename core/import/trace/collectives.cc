#include "core/import/trace/collectives.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/import/accelerator_names.h"
#include "core/import/collective_names.h"
#include "core/model/collective.h"
#include "core/model/op.h"

namespace stepscope {

// A process with several accelerators runs each collective on all of them.
void FindCollectivesByName(Trace& trace) {
  absl::flat_hash_map<uint32_t, CollectiveKind> kinds;  // By op.
  for (uint32_t id = 0; id < trace.ops.size(); ++id) {
    const TraceOp& op = trace.ops[id];
    if (op.kind != OpKind::kCommunication || op.role != OpRole::kWork) continue;
    // An all-to-all's kernel is one of sends and receives.
    CollectiveKind kind = CollectiveKindOf(trace.strings[op.type]);
    if (kind == CollectiveKind::kOther)
      kind = CollectiveKindOf(KernelType(trace.strings[op.kernel]));
    if (kind != CollectiveKind::kOther) kinds[id] = kind;
  }
  if (kinds.empty()) return;
  const auto first =
      std::ranges::find(trace.lanes, Side::kDevice, &TraceLane::side);
  for (uint32_t i = 0; first != trace.lanes.end() && i < trace.spans.size();
       ++i) {
    const Span& span = trace.spans[i];
    const TraceLane& lane = trace.lanes[span.lane];
    if (lane.side != Side::kDevice || lane.device != first->device) continue;
    if (const auto found = kinds.find(span.op); found != kinds.end())
      trace.collectives[i] = {.kind = found->second};
  }
}

std::vector<Collective> TakeCollectives(std::span<const uint32_t> spans,
                                        Trace& trace) {
  std::vector<Collective> taken;
  if (trace.collectives.empty()) return taken;
  for (const uint32_t i : spans) {
    auto node = trace.collectives.extract(i);
    if (node.empty()) continue;
    Collective& own = taken.emplace_back(std::move(node.mapped()));
    own.start_ps = trace.spans[i].start_ps;
    own.duration_ps = trace.spans[i].duration_ps;
  }
  std::ranges::stable_sort(taken, {}, &Collective::start_ps);
  return taken;
}

}  // namespace stepscope
