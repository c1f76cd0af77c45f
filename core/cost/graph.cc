#include "core/cost/graph.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/cost/node_def.h"
#include "core/cost/node_list.h"
#include "core/model/op.h"
#include "stepscope/v1/graph.pb.h"
#include "stepscope/v1/tensor.pb.h"

namespace stepscope {
namespace {

using Attrs = google::protobuf::Map<std::string, v1::AttrValue>;

// Partition graphs are nearer to what ran than the definition is.
constexpr GraphOrigin kSearchOrder[] = {GraphOrigin::kExecuted,
                                        GraphOrigin::kDefined};

void EmptyIfLarge(v1::TensorProto& tensor, uint64_t& cut) {
  constexpr size_t kMaxTensorBytes = 64 << 10;
  if (tensor.ByteSizeLong() <= kMaxTensorBytes) return;
  v1::TensorProto emptied;
  emptied.set_dtype(tensor.dtype());
  *emptied.mutable_tensor_shape() = tensor.tensor_shape();
  tensor.Swap(&emptied);  // Clearing would keep the memory.
  ++cut;
}

void EmptyLargeTensors(Attrs& attrs, uint64_t& cut) {
  for (auto& [name, value] : attrs) {
    if (value.has_tensor()) EmptyIfLarge(*value.mutable_tensor(), cut);
    if (value.has_func()) {
      EmptyLargeTensors(*value.mutable_func()->mutable_attr(), cut);
    }
    if (!value.has_list()) continue;
    for (v1::TensorProto& tensor : *value.mutable_list()->mutable_tensor()) {
      EmptyIfLarge(tensor, cut);
    }
    for (v1::NameAttrList& func : *value.mutable_list()->mutable_func()) {
      EmptyLargeTensors(*func.mutable_attr(), cut);
    }
  }
}

// The input that names the tensor which the node `name` receives, if it is a
// receive and the sender is known.
std::optional<std::string_view> SentTensor(const NodeList& nodes,
                                           std::string_view name) {
  const v1::NodeDef* receive = nodes.Find(name, "_Recv");
  if (receive == nullptr) receive = nodes.Find(name, "_HostRecv");
  if (receive == nullptr) return std::nullopt;
  // Any number of inputs may lead here, so the work must not grow with a name.
  constexpr size_t kMaxNameBytes = 1024;
  const std::string& tensor_name = AttrOf(*receive, "tensor_name").s();
  if (tensor_name.size() > kMaxNameBytes) return std::nullopt;
  // A feed has no sending node, and names the tensor that it stands for.
  if (AttrOf(*receive, "client_terminated").b()) return tensor_name;
  const v1::NodeDef* send = nodes.FindSend(tensor_name);
  if (send == nullptr || send->input().empty() ||
      send->input(0).size() > kMaxNameBytes)
    return std::nullopt;
  return send->input(0);
}

TensorRef Resolve(const NodeList& executed, std::string_view input) {
  // Real chains are feed, task, device. The bound ends a cycle.
  constexpr int kMaxHops = 8;
  std::optional<InputName> name = ParseInput(input);
  for (int hop = 0; name && hop < kMaxHops; ++hop) {
    const std::optional<std::string_view> sent =
        SentTensor(executed, name->node);
    if (!sent) return {.node = name->node, .port = name->port};
    name = ParseInput(*sent);
  }
  return {.port = -1};
}

std::optional<Shape> FixedShape(v1::DataType dtype,
                                const v1::TensorShapeProto& proto) {
  if (proto.unknown_rank()) return std::nullopt;
  Shape shape{.dtype = dtype};
  for (const v1::TensorShapeProto::Dim& dim : proto.dim()) {
    if (dim.size() < 0) return std::nullopt;
    shape.dims.push_back(dim.size());
  }
  return shape;
}

}  // namespace

const NodeList& Graph::List(GraphOrigin origin) const {
  static const absl::NoDestructor<NodeList> kEmpty;
  const auto& list = lists_[static_cast<size_t>(origin)];
  return list == nullptr ? *kEmpty : *list;
}

const NodeList& Graph::DefinitionOrder() const {
  const NodeList& defined = List(GraphOrigin::kDefined);
  return defined.size() > 0 ? defined : List(GraphOrigin::kExecuted);
}

Graph Graph::With(GraphOrigin origin,
                  std::shared_ptr<const v1::GraphDef> nodes) const {
  Graph grown = *this;
  grown.lists_[static_cast<size_t>(origin)] =
      std::make_shared<const NodeList>(List(origin).With(std::move(nodes)));
  return grown;
}

v1::GraphDef Graph::Missing(GraphOrigin origin, const v1::GraphDef& offered,
                            size_t max_nodes, uint64_t& cut) const {
  const NodeList& known = List(origin);
  size_t held = known.size();
  absl::flat_hash_set<std::pair<std::string_view, std::string_view>> seen;
  v1::GraphDef missing;
  for (const v1::NodeDef& node : offered.node()) {
    if (known.Find(node.name(), node.op()) != nullptr ||
        !seen.emplace(node.name(), node.op()).second) {
      continue;
    }
    if (held >= max_nodes) {
      ++cut;
      continue;
    }
    ++held;
    v1::NodeDef& copy = *missing.add_node();
    copy = node;
    EmptyLargeTensors(*copy.mutable_attr(), cut);
  }
  return missing;
}

size_t Graph::node_count() const {
  return List(GraphOrigin::kDefined).size() +
         List(GraphOrigin::kExecuted).size();
}

size_t Graph::memory_bytes() const {
  return List(GraphOrigin::kDefined).memory_bytes() +
         List(GraphOrigin::kExecuted).memory_bytes();
}

const v1::NodeDef* Graph::Find(std::string_view name,
                               std::string_view type) const {
  for (const GraphOrigin origin : kSearchOrder) {
    const v1::NodeDef* node =
        type.empty() ? List(origin).Find(name) : List(origin).Find(name, type);
    if (node != nullptr) return node;
  }
  return nullptr;
}

std::string_view Graph::TypeOf(std::string_view name) const {
  const v1::NodeDef* node = Find(name);
  if (node == nullptr) return {};
  return node->op();
}

size_t Graph::defined_count() const { return DefinitionOrder().size(); }

std::optional<size_t> Graph::Position(std::string_view name) const {
  return DefinitionOrder().Position(name);
}

void Graph::ForEachDefined(
    absl::FunctionRef<void(const v1::NodeDef&)> visit) const {
  DefinitionOrder().ForEach(visit);
}

uint64_t Graph::DanglingInputs() const {
  uint64_t dangling = 0;
  for (const GraphOrigin origin : kSearchOrder) {
    List(origin).ForEach([&](const v1::NodeDef& node) {
      for (const std::string& input : node.input()) {
        const std::optional<InputName> name = ParseInput(input);
        if (!name || Find(name->node) == nullptr) ++dangling;
      }
    });
  }
  return dangling;
}

std::vector<TensorRef> Graph::DataInputs(std::string_view name,
                                         std::string_view type,
                                         std::string_view listed_inputs) const {
  std::vector<TensorRef> inputs;
  ForEachDataInput(name, type, listed_inputs, [&](TensorRef input) {
    inputs.push_back(input);
    return true;
  });
  return inputs;
}

void Graph::ForEachDataInput(std::string_view name, std::string_view type,
                             std::string_view listed_inputs,
                             absl::FunctionRef<bool(TensorRef)> visit) const {
  // TensorFlow puts control inputs last, and a node may have any number. A few
  // are passed over, for writers that do not.
  constexpr int kMaxControlInputs = 32;
  int control_inputs = 0;
  const auto read = [&](std::string_view input) {
    return IsControlInput(input)
               ? ++control_inputs <= kMaxControlInputs
               : visit(Resolve(List(GraphOrigin::kExecuted), input));
  };
  if (!listed_inputs.empty()) {
    for (const std::string_view input : absl::StrSplit(listed_inputs, ',')) {
      if (!read(absl::StripAsciiWhitespace(input))) return;
    }
  } else if (const v1::NodeDef* node = Find(name, type)) {
    for (const std::string& input : node->input()) {
      if (!read(input)) return;
    }
  }
}

std::optional<Shape> Graph::StaticShape(const TensorRef& tensor) const {
  const v1::NodeDef* node = tensor.port == 0 ? Find(tensor.node) : nullptr;
  if (node == nullptr) return std::nullopt;
  const std::string& op = node->op();
  if (op == "Const" || op == "HostConst") {
    const v1::AttrValue& value = AttrOf(*node, "value");
    if (!value.has_tensor()) return std::nullopt;
    return FixedShape(value.tensor().dtype(), value.tensor().tensor_shape());
  }
  if (op.starts_with("Placeholder") || op == "VariableV2") {
    const v1::AttrValue& shape = AttrOf(*node, "shape");
    if (!shape.has_shape()) return std::nullopt;
    return FixedShape(AttrOf(*node, "dtype").type(), shape.shape());
  }
  return std::nullopt;
}

}  // namespace stepscope
