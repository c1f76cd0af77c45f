// A run's dataflow graph.
#ifndef STEPSCOPE_CORE_COST_GRAPH_H_
#define STEPSCOPE_CORE_COST_GRAPH_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/model/op.h"

namespace stepscope {

namespace v1 {
class CostGraphDef;
class GraphDef;
class NodeDef;
}  // namespace v1

class NodeList;

// The numbers are stored.
enum class GraphOrigin : uint8_t {
  kDefined = 0,   // As the user wrote it, before optimisation.
  kExecuted = 1,  // Partition graphs and graphs after optimisation.
};

// One output of a node. It views the graph, or the text that listed it.
struct TensorRef {
  std::string_view node;
  int port = 0;  // Negative in a reference that did not parse.

  friend bool operator==(const TensorRef&, const TensorRef&) = default;
};

// An immutable value that is cheap to copy and safe to share between threads.
// It holds a list of nodes for each origin. Lists only grow: a node is
// identified by its origin, name and op, and the first wins. Pointers and views
// last as long as this graph, a copy of it or a graph grown from it.
class Graph {
 public:
  // This graph and the new ones among `nodes`, which must never change again.
  // Time is near linear in `nodes` alone.
  [[nodiscard]] Graph With(GraphOrigin origin,
                           std::shared_ptr<const v1::GraphDef> nodes) const;

  // The nodes of `offered` that this graph lacks, in order and once each, until
  // `origin` would hold `max_nodes`. A tensor over 64 KiB loses its value and
  // keeps its dtype and shape. Adds the nodes left out and the tensors emptied
  // to `cut`.
  v1::GraphDef Missing(GraphOrigin origin, const v1::GraphDef& offered,
                       size_t max_nodes, uint64_t& cut) const;

  bool empty() const { return node_count() == 0; }
  size_t node_count() const;    // Of both origins.
  size_t memory_bytes() const;  // Approximate.

  // The node called `name`, or null. Executed nodes come first. Its op must be
  // `type`, unless that is empty.
  const v1::NodeDef* Find(std::string_view name,
                          std::string_view type = "") const;
  // The op of Find(name), or empty.
  std::string_view TypeOf(std::string_view name) const;

  // The definition order: that of the defined nodes, or of the executed ones if
  // none is defined.
  size_t defined_count() const;
  std::optional<size_t> Position(std::string_view name) const;
  void ForEachDefined(absl::FunctionRef<void(const v1::NodeDef&)> visit) const;

  // How many inputs name no node or have a port that does not parse. Walks the
  // whole graph.
  uint64_t DanglingInputs() const;

  // An op's data inputs, in order. They come from `listed_inputs`
  // ("x, y:1, ^z"), which tells what really ran, or else from the op's node. An
  // input that was received from another device is the tensor that was sent. A
  // bad entry gives a reference that matches nothing.
  std::vector<TensorRef> DataInputs(std::string_view name,
                                    std::string_view type,
                                    std::string_view listed_inputs) const;
  // The same, until `visit` returns false.
  void ForEachDataInput(std::string_view name, std::string_view type,
                        std::string_view listed_inputs,
                        absl::FunctionRef<bool(TensorRef)> visit) const;

  // The shape of a constant, a variable or a fed tensor, where the graph fixes
  // every dimension.
  std::optional<Shape> StaticShape(const TensorRef& tensor) const;

 private:
  const NodeList& List(GraphOrigin origin) const;
  const NodeList& DefinitionOrder() const;

  std::array<std::shared_ptr<const NodeList>, 2> lists_;  // Null when empty.
};

enum class GraphMessage : uint8_t { kGraph, kFunctionGraphs, kCostGraph };

// What a serialized message holds, found without parsing it.
struct GraphSurvey {
  // About its memory once parsed: at most kMaxParsedRatio times its size.
  size_t parsed_bytes = 0;
  size_t nodes = 0;
  bool too_deep = false;  // Before any damage.
};
inline constexpr size_t kMaxParsedRatio = 64;
GraphSurvey SurveyGraph(GraphMessage message, std::string_view bytes,
                        int max_nesting);

// These three parse serialized messages that nest at most `max_nesting` deep,
// and drop the fields that we do not declare, such as function libraries. They
// add to their outputs, and leave them as they were on failure.
absl::Status ParseGraph(std::string_view bytes, int max_nesting,
                        v1::GraphDef& merge_into);
// `bytes` is one RunMetadata.FunctionGraphs.
absl::Status ParseFunctionGraphs(std::string_view bytes, int max_nesting,
                                 v1::GraphDef& defined, v1::GraphDef& executed);
absl::Status ParseCostGraph(std::string_view bytes, int max_nesting,
                            v1::CostGraphDef& merge_into);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_GRAPH_H_
