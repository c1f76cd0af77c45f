#ifndef STEPSCOPE_CORE_IMPORT_KINETO_FORWARD_OPS_H_
#define STEPSCOPE_CORE_IMPORT_KINETO_FORWARD_OPS_H_

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "core/import/kineto/call_tree.h"
#include "core/import/trace/trace.h"

namespace stepscope::kineto {

// Finds the op that made a node of the backward pass.
class ForwardOps {
 public:
  ForwardOps(const CallTree& tree, const Trace& trace);

  // In the tree, or kNoIndex if it ran before the trace.
  uint32_t Of(const Node& backward) const;

 private:
  void MatchThreads(const CallTree& tree, const Trace& trace);

  // By lane and sequence number.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> nodes_;
  // Autograd's ids of threads are its own.
  absl::flat_hash_map<uint32_t, uint32_t> lanes_;
};

}  // namespace stepscope::kineto

#endif  // STEPSCOPE_CORE_IMPORT_KINETO_FORWARD_OPS_H_
