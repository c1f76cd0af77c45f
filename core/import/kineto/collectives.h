// Finds a process's collectives, and tells which of the host's are waits for
// its peers.
#ifndef STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVES_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVES_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/kineto/events.h"
#include "core/import/kineto/launches.h"
#include "core/import/trace/trace.h"
#include "core/model/collective.h"

namespace stepscope::kineto {

// For each node: kLaunch if it only hands a collective to an accelerator,
// kBackground if it is one that no step waits for, and otherwise kWork.
std::vector<OpRole> FindCollectiveRoles(const CallTree& tree,
                                        const Events& events);

// Fills Trace::collectives. Each call is about the trace's last span.
class CollectiveSpans {
 public:
  CollectiveSpans(const CallTree& tree, Events& events)
      : tree_(tree), events_(events) {}

  // For a node that has a collective, and the role kWork.
  void AddHost(const Node& node);
  // For a kernel that communicates.
  void AddKernel(const DeviceEvent& event, Launch launch);

 private:
  void Add(Collective collective);

  const CallTree& tree_;
  Events& events_;
  // The longest kernel of each node's collective stands for it.
  absl::flat_hash_map<uint32_t, uint32_t> spans_;  // By node.
};

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_COLLECTIVES_H_
