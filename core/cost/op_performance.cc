// Unlike grappler, this looks at nothing on the machine that runs it. The
// device is what the worker pushed, or else only its type. No file is opened,
// so `input_<i>_filesize` is absent. `parent_<i>_op` is only for the handles of
// queues, tables, readers, stacks, tensor arrays and tensor lists.
#include "core/cost/op_performance.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/cost/graph.h"
#include "core/cost/node_def.h"
#include "core/model/device_name.h"
#include "core/model/dtype.h"
#include "core/model/op.h"
#include "stepscope/v1/compat.pb.h"
#include "stepscope/v1/device.pb.h"
#include "stepscope/v1/graph.pb.h"
#include "stepscope/v1/tensor.pb.h"

namespace stepscope {
namespace {

using CostNode = v1::CostGraphDef::Node;

// Many inputs can repeat one large constant. Those of an entry that come after
// this many bytes are left unknown, so that an entry fits in a reply.
constexpr size_t kMaxInputBytes = 1 << 20;

// How many leading arguments of `op` have `handle` in their declared names.
// Variable ops have none: they call theirs `resource` or `var`.
int HandleArguments(std::string_view op) {
  static constexpr std::string_view kOneHandle[] = {"Accumulator",
                                                    "BarrierClose",
                                                    "BarrierIn",
                                                    "BarrierReadySize",
                                                    "BarrierTakeMany",
                                                    "DeleteSessionTensor",
                                                    "GetSessionTensor",
                                                    "InitializeTable",
                                                    "IteratorFromStringHandle",
                                                    "IteratorToStringHandle",
                                                    "LookupTable",
                                                    "Queue",
                                                    "Reader",
                                                    "StackClose",
                                                    "StackPop",
                                                    "StackPush",
                                                    "TensorArrayClose",
                                                    "TensorArrayConcat",
                                                    "TensorArrayGather",
                                                    "TensorArrayGrad",
                                                    "TensorArrayRead",
                                                    "TensorArrayScatter",
                                                    "TensorArraySize",
                                                    "TensorArraySplit",
                                                    "TensorArrayWrite",
                                                    "TensorListElementShape",
                                                    "TensorListGather",
                                                    "TensorListGetItem",
                                                    "TensorListLength",
                                                    "TensorListPopBack",
                                                    "TensorListPushBack",
                                                    "TensorListResize",
                                                    "TensorListSetItem",
                                                    "TensorListStack"};
  const auto begins_op = [op](std::string_view prefix) {
    return op.starts_with(prefix);
  };
  if (begins_op("ReaderRead")) return 2;
  return std::ranges::any_of(kOneHandle, begins_op) ? 1 : 0;
}

const v1::TensorProto* ConstantValue(const v1::NodeDef& node) {
  if (node.op() != "Const") return nullptr;
  const v1::AttrValue& value = AttrOf(node, "value");
  if (value.has_tensor()) return &value.tensor();
  return value.list().tensor().empty() ? nullptr : &value.list().tensor(0);
}

v1::DeviceProperties DeviceOf(const CostNode& cost,
                              const v1::DeviceProperties* worker_device) {
  const std::string type = DeviceType(cost.device()).value_or("UNKNOWN");
  if (worker_device != nullptr &&
      absl::EqualsIgnoreCase(worker_device->type(), type)) {
    return *worker_device;
  }
  v1::DeviceProperties device;
  device.set_type(type);
  return device;
}

// 0, which is unset, on overflow.
int64_t UsToNs(int64_t us) {
  int64_t ns = 0;
  return __builtin_mul_overflow(us, 1000, &ns) ? 0 : ns;
}

void SetMeasurements(const CostNode& cost, v1::OpPerformance& entry) {
  entry.set_compute_cost(UsToNs(cost.compute_cost()));
  entry.set_compute_time(UsToNs(cost.compute_time()));
  entry.set_memory_time(UsToNs(cost.memory_time()));
  entry.set_temporary_memory_size(cost.temporary_memory_size());
  v1::OpPerformance::OpMemory& memory = *entry.mutable_op_memory();
  memory.set_temp_memory(cost.temporary_memory_size());
  memory.set_persistent_memory(cost.persistent_memory_size());
  for (const CostNode::OutputInfo& output : cost.output_info()) {
    memory.add_output_memory(output.size());
  }
}

}  // namespace

// What is known of the tensor that feeds an input.
struct OpPerformanceList::Source {
  const v1::NodeDef* node = nullptr;
  const CostNode::OutputInfo* output = nullptr;
  bool broken = false;
};

OpPerformanceList::OpPerformanceList(Graph graph,
                                     std::span<const WorkerCosts> workers)
    : graph_(std::move(graph)) {
  for (const WorkerCosts& worker : workers) {
    // Backwards, as the last of a name within one cost graph wins.
    for (int i = worker.costs->node_size() - 1; i >= 0; --i) {
      const CostNode& cost = worker.costs->node(i);
      measured_.try_emplace(cost.name(),
                            Measured{.cost = &cost, .device = worker.device});
    }
  }
  graph_.ForEachDefined([this](const v1::NodeDef& node) {
    const bool first = defined_.try_emplace(node.name(), &node).second;
    if (first && measured_.contains(node.name())) nodes_.push_back(&node);
  });
  for (const v1::NodeDef* node : nodes_) {
    for (const std::string& input : node->input()) {
      if (!IsControlInput(input) && SourceOf(input).broken) ++broken_inputs_;
    }
  }
}

OpPerformanceList::Source OpPerformanceList::SourceOf(
    std::string_view input) const {
  const std::optional<InputName> name = ParseInput(input);
  if (!name) return {.broken = true};
  Source source;
  if (const auto found = defined_.find(name->node); found != defined_.end()) {
    source.node = found->second;
  }
  const auto measured = measured_.find(name->node);
  if (measured == measured_.end()) {
    // A node that was optimised away has no costs, which is no fault.
    source.broken = source.node == nullptr;
    return source;
  }
  const auto& outputs = measured->second.cost->output_info();
  if (name->port < outputs.size()) {
    source.output = &outputs[name->port];
  } else if (!outputs.empty()) {
    return {.broken = true};
  }
  return source;
}

void OpPerformanceList::AddInputs(const v1::NodeDef& node,
                                  v1::OpInfo& op) const {
  const int handles = HandleArguments(node.op());
  size_t bytes = 0;
  for (const std::string& name : node.input()) {
    if (IsControlInput(name)) continue;
    const Source source = bytes < kMaxInputBytes ? SourceOf(name) : Source{};
    const int index = op.inputs_size();
    v1::OpInfo::TensorProperties& input = *op.add_inputs();
    if (source.output != nullptr) {
      input.set_dtype(source.output->dtype());
      *input.mutable_shape() = source.output->shape();
    } else {
      input.mutable_shape()->set_unknown_rank(true);
    }
    if (source.node != nullptr) {
      if (const v1::TensorProto* value = ConstantValue(*source.node)) {
        *input.mutable_value() = *value;
      }
      if (index < handles) {
        (*op.mutable_attr())[absl::StrCat("parent_", index, "_op")].set_s(
            source.node->op());
      }
    }
    bytes += input.ByteSizeLong();
  }
}

v1::OpPerformance OpPerformanceList::Entry(size_t index) const {
  const v1::NodeDef& node = *nodes_[index];
  const Measured& measured = measured_.at(node.name());
  v1::OpPerformance entry;
  entry.set_node(node.name());
  v1::OpInfo& op = *entry.mutable_op();
  op.set_op(node.op());
  *op.mutable_attr() = node.attr();
  *op.mutable_device() = DeviceOf(*measured.cost, measured.device);
  AddInputs(node, op);
  SetMeasurements(*measured.cost, entry);
  return entry;
}

std::string OpDescription(std::string_view type,
                          std::span<const std::optional<Shape>> inputs) {
  std::string text = absl::StrCat("[Op=", type, ", input_shapes=[");
  for (const std::optional<Shape>& input : inputs) {
    text += ShapeText(input.value_or(Shape{.unknown_rank = true}));
  }
  return text + "]";
}

}  // namespace stepscope
