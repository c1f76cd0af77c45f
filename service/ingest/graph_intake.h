#ifndef STEPSCOPE_SERVICE_INGEST_GRAPH_INTAKE_H_
#define STEPSCOPE_SERVICE_INGEST_GRAPH_INTAKE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/cost/graph.h"
#include "service/base/options.h"
#include "service/ingest/allowance.h"
#include "service/ingest/profiles.h"
#include "service/ingest/push.h"
#include "service/registry/registry.h"

namespace stepscope {

struct GraphIntake {
  Graph graph;           // The run's, with the request's new nodes.
  uint64_t cut = 0;      // Nodes and constants that were too large to keep.
  size_t new_bytes = 0;  // The memory of the new nodes.
};

// Gives `push` the nodes of a request's graphs that the run lacks,
// and its cost graph. A graph that `live` has seen before is not even parsed.
// One too large to parse is left out if the request has steps to note that on.
// `live` is null for a new run, and otherwise has its dictionary loaded.
absl::StatusOr<GraphIntake> TakeInGraphs(
    std::span<const std::string_view> defined, const Profiles& profiles,
    const LiveRun* live, const Options& options, const Allowance& allowance,
    Push& push);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_GRAPH_INTAKE_H_
