#include "core/testing/named_step.h"

#include "absl/log/check.h"

namespace stepscope {

Step NamedStep::In(SiteTable& sites) const {
  Step step;
  for (const auto& [side, device, task, nests] : lanes) {
    step.lanes.push_back(
        {side, sites.InternName(device), sites.InternName(task), nests});
  }
  for (const NamedEvent& event : events) {
    const Lane& lane = step.lanes[event.lane];
    const SiteOp op = {.shown_in = event.shown_in,
                       .side = lane.side,
                       .kind = event.kind,
                       .is_eager = event.is_eager,
                       .device = lane.device,
                       .name = sites.InternName(event.name),
                       .type = sites.InternName(event.type),
                       .kernel = sites.InternName(event.kernel),
                       .launch = event.launch};
    const Site site = {.op = sites.InternOp(op),
                       .outputs = sites.InternOutputs(event.outputs),
                       .memory = event.memory,
                       .cost = event.cost};
    SiteId id = sites.InternSite(site);
    if (!event.scope.empty())
      id = sites.InternWithCall(id, {.scope = sites.InternName(event.scope)});
    step.events.push_back({.start_ps = event.start_ps,
                           .duration_ps = event.duration_ps,
                           .lane = event.lane,
                           .site = id,
                           .occupies = event.occupies,
                           .kind = event.kind});
  }
  for (const auto& [name, bytes] : allocator_peaks) {
    step.allocator_peaks.push_back(
        {sites.InternAllocator(/*task=*/0, sites.InternName(name)), bytes});
  }
  CHECK_OK(sites.Finish(step));
  return step;
}

}  // namespace stepscope
