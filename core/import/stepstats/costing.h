#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_COSTING_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_COSTING_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/cost/graph.h"
#include "core/import/stepstats/node.h"
#include "core/import/tf_labels.h"
#include "core/model/op.h"
#include "core/step/site_table.h"
#include "core/step/step.h"

namespace stepscope::stepstats {

// Counts FLOPs by TensorFlow's rules. A StepStats gives only outputs, so an
// op's inputs have the shapes that their producers gave in the same step. What
// it remembers between steps only saves work.
class Costing {
 public:
  // An executor's event, and the number that Learn gave to its node.
  struct Run {
    uint32_t event = 0;
    uint32_t node = 0;
  };

  Costing(SiteTable& sites, Graph graph)
      : sites_(sites), graph_(std::move(graph)) {}

  const Graph& graph() const { return graph_; }

  // Nodes that differ only in their times get the same number. `site` is the
  // node's, without a cost.
  uint32_t Learn(const Node& node, const tf::ExecutorLabel& label, SiteId site);

  // Gives sites with costs to the events of `runs`, which are in order. The
  // cost of one on a lane that only launches work goes to its execution
  // instead.
  void AddCosts(std::span<const Run> runs, const std::vector<bool>& launches,
                Step& step);

 private:
  enum Entry : uint8_t { kProducer, kCall, kOutputs, kNode, kEntries };

  // Two producers without a name, which spare branches.
  static constexpr uint32_t kNeverRead = 0;
  static constexpr uint32_t kNeverRuns = 1;

  // An op with a cost rule.
  struct Call {
    std::string type;
    const v1::NodeDef* definition = nullptr;
    uint32_t first_input = 0;  // In inputs_.
    uint32_t input_count = 0;
  };
  struct Input {
    uint32_t producer = 0;
    int port = 0;
    uint32_t static_shape = kNoIndex;  // For a producer that did not run.
  };
  struct KnownNode {
    uint32_t producer = kNeverRead;  // Its own name, if it has outputs.
    uint32_t outputs = 0;            // In outputs_.
    uint32_t call = kNoIndex;
    // The call's, at hand. Others have a producer that never runs.
    std::array<uint32_t, 2> first_producers = {kNeverRuns, kNeverRuns};
    bool has_more_inputs = false;
    SiteId site = 0;
    // Its site when it last came, and a hash of what that rested on.
    SiteId costed_site = 0;
    uint64_t costed_for = 0;
  };

  // `add` appends what `hash` stands for, and gives its index.
  uint32_t Intern(Entry kind, uint64_t hash, const auto& add);
  uint32_t ProducerOf(std::string_view name);
  uint32_t CallOf(std::string_view name, const tf::ExecutorLabel& label);
  void AddCost(KnownNode& source, Event& event);
  std::optional<Cost> CostOf(const KnownNode& source);

  SiteTable& sites_;
  Graph graph_;
  std::array<absl::flat_hash_map<uint64_t, uint32_t>, kEntries> ids_;
  std::vector<KnownNode> nodes_ = {{}};
  std::vector<Call> calls_;
  std::vector<Input> inputs_;
  std::vector<Shape> static_shapes_;
  std::vector<std::vector<Output>> outputs_;
  // By name: the outputs of its latest node in this step, or kNoIndex.
  std::vector<uint32_t> producers_ = {kNoIndex, kNoIndex};
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_COSTING_H_
