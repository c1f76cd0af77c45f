// Which workers of a run do the same job. Those that are not comparable are
// left out.
#ifndef STEPSCOPE_CORE_ANALYSIS_PEERS_H_
#define STEPSCOPE_CORE_ANALYSIS_PEERS_H_

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/analysis/worker_steps.h"
#include "core/model/op.h"

namespace stepscope {

// Indexes of workers, which are all traced or all not.
using PeerGroup = std::vector<size_t>;

// A worker without the label is alone.
std::vector<PeerGroup> PeersByLabel(std::span<const WorkerSteps> workers,
                                    std::string_view key);

struct Peers {
  // Those that run the same ops, or nearly so.
  std::vector<PeerGroup> groups;
  // Those that have the same peer group, or else the same place in a pipeline,
  // as far as their send and receive ops show. Not every worker has a role.
  std::vector<PeerGroup> roles;
  // Workers that do all of another group's work and more, but are too many or
  // too different to be taken for its stragglers.
  size_t with_extra_work = 0;
};

absl::StatusOr<Peers> InferPeers(std::span<const WorkerSteps> workers,
                                 AggregateOfWorkers aggregate_of);

// As the stages of a pipeline do.
bool IsPointToPoint(const Op& op);
bool SendsOrReceives(const Aggregate& aggregate);

// The key of a label whose value the worker at `index` shares with others, but
// with none that takes under `least_us`. Empty if it has no such label.
std::string_view LabelThatParts(std::span<const WorkerSteps> workers,
                                size_t index, double least_us);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_PEERS_H_
