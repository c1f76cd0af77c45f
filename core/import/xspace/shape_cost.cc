#include "core/import/xspace/shape_cost.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/base/words.h"
#include "core/cost/op_cost.h"
#include "core/model/dtype.h"
#include "core/model/op.h"
#include "core/model/op_call.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope::xspace {
namespace {

using Dims = std::vector<int64_t>;
using Inputs = std::vector<std::optional<Shape>>;

// Bounds the work on a text that many ops share. Real ones are far shorter.
constexpr size_t kMaxTextBytes = 2048;
constexpr size_t kMaxRank = 32;

int32_t DtypeNamed(std::string_view name) {
  constexpr int32_t kLastDtype = 30;
  absl::ConsumeSuffix(&name, "_ref");
  for (int32_t dtype = 1; dtype <= kLastDtype; ++dtype) {
    if (DtypeName(dtype) == name) return dtype;
  }
  return 0;
}

std::string_view Unwrapped(std::string_view text) {
  absl::ConsumePrefix(&text, "(");
  absl::ConsumeSuffix(&text, ")");
  return text;
}

Inputs ParseInputs(std::string_view text) {
  Inputs inputs;
  for (const std::string_view tensor : absl::StrSplit(Unwrapped(text), ';')) {
    const size_t bracket = std::min(tensor.find('['), tensor.size());
    std::optional<Shape>& input = inputs.emplace_back();
    if (std::optional<Dims> dims = ParseDims(tensor.substr(bracket))) {
      input = Shape{.dtype = DtypeNamed(tensor.substr(0, bracket)),
                    .dims = *std::move(dims)};
    }
  }
  return inputs;
}

// The cost rules refuse shapes that do not broadcast to it.
Dims Broadcast(std::span<const int64_t> a, std::span<const int64_t> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Dims dims(a.begin(), a.end());
  for (size_t i = 0, at = a.size() - b.size(); i < b.size(); ++i, ++at) {
    if (dims[at] == 1) dims[at] = b[i];
  }
  return dims;
}

// Either operand may be transposed. Nothing if two readings differ in cost.
std::optional<Dims> ProductDims(const Inputs& inputs) {
  if (inputs.size() < 2) return std::nullopt;
  const std::span<const int64_t> a = inputs[0]->dims;
  const std::span<const int64_t> b = inputs[1]->dims;
  if (a.size() < 2 || b.size() < 2) return std::nullopt;
  const bool has_bias = inputs.size() > 2 && inputs[2]->dims.size() == 1;
  std::optional<int64_t> inner;
  Dims dims = Broadcast(a.first(a.size() - 2), b.first(b.size() - 2));
  for (const size_t i : {1, 0}) {
    for (const size_t j : {0, 1}) {
      const int64_t size = a.last(2)[i];
      const int64_t columns = b.last(2)[1 - j];
      if (size != b.last(2)[j] || size == inner) continue;
      if (has_bias && inputs[2]->dims[0] != columns) continue;
      if (inner) return std::nullopt;
      inner = size;
      dims.insert(dims.end(), {a.last(2)[1 - i], columns});
    }
  }
  return inner ? std::optional(dims) : std::nullopt;
}

std::optional<Dims> EinsumDims(std::string_view equation,
                               const Inputs& inputs) {
  constexpr std::string_view kEllipsis = "...";
  const std::pair<std::string_view, std::string_view> sides =
      absl::StrSplit(equation, "->");
  const std::vector<std::string_view> terms = absl::StrSplit(sides.first, ',');
  if (terms.size() != inputs.size()) return std::nullopt;

  absl::flat_hash_map<char, int64_t> sizes;
  Dims batch;
  for (size_t i = 0; i < terms.size(); ++i) {
    const std::pair<std::string_view, std::string_view> letters =
        absl::StrSplit(terms[i], kEllipsis);
    const auto [head, tail] = letters;
    const std::span<const int64_t> dims = inputs[i]->dims;
    if (head.size() + tail.size() > dims.size()) return std::nullopt;
    for (size_t j = 0; j < head.size(); ++j) sizes[head[j]] = dims[j];
    for (size_t j = 0; j < tail.size(); ++j) {
      sizes[tail[j]] = dims.last(tail.size())[j];
    }
    batch = Broadcast(
        batch, dims.first(dims.size() - tail.size()).subspan(head.size()));
  }
  Dims dims;
  for (std::string_view rest = sides.second; !rest.empty();) {
    if (absl::ConsumePrefix(&rest, kEllipsis)) {
      dims.insert(dims.end(), batch.begin(), batch.end());
    } else if (const auto size = sizes.find(rest[0]); size != sizes.end()) {
      dims.push_back(size->second);
      rest.remove_prefix(1);
    } else {
      return std::nullopt;
    }
  }
  return dims;
}

bool IsAny(std::string_view type,
           std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, type) != types.end();
}

// Of an op whose inputs are all known.
std::optional<Shape> InferOutput(const RecordedCall& call,
                                 const Inputs& inputs) {
  constexpr int32_t kBool = 10;
  const std::string_view type = call.type;
  const auto like_input = [&](std::optional<Dims> dims) {
    return dims ? std::optional(Shape{.dtype = inputs[0]->dtype,
                                      .dims = *std::move(dims)})
                : std::nullopt;
  };
  if (ContainsAny(type, {"MatMul"})) return like_input(ProductDims(inputs));
  if (ContainsAny(type, {"Einsum"})) {
    return like_input(EinsumDims(Unwrapped(call.equation), inputs));
  }
  if (ContainsAny(type, {"Conv", "Pool"}) ||
      IsAny(type, {"Mean", "EuclideanNorm"})) {
    return std::nullopt;
  }
  // These cost by their input. Their small result is left out of the bytes.
  if (IsAny(type, {"Sum", "Prod", "Max", "Min", "All", "Any", "ArgMax",
                   "ArgMin", "BiasAddGrad", "L2Loss"}) ||
      ContainsAny(type, {"SegmentSum"})) {
    return Shape();
  }
  if (ContainsAny(type, {"BiasAdd", "Softmax", "Norm", "Cum"}))
    return inputs[0];

  Shape output = {.dtype = inputs.back()->dtype};
  if (type == "Cast") output.dtype = 0;
  if (ContainsAny(type, {"Equal", "Less", "Greater"}) ||
      type.starts_with("Is")) {
    output.dtype = kBool;
  }
  for (const std::optional<Shape>& input : inputs) {
    output.dims = Broadcast(output.dims, input->dims);
  }
  return output;
}

}  // namespace

std::optional<Dims> ParseDims(std::string_view text) {
  if (text.size() > kMaxTextBytes || !absl::ConsumePrefix(&text, "[") ||
      !absl::ConsumeSuffix(&text, "]")) {
    return std::nullopt;
  }
  Dims dims;
  for (const std::string_view dim :
       absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(dim, &dims.emplace_back()) || dims.back() < 0 ||
        dims.size() > kMaxRank) {
      return std::nullopt;
    }
  }
  return dims;
}

std::string InputShapesText(std::string_view inputs) {
  if (inputs.size() > kMaxTextBytes || Unwrapped(inputs).empty()) return "";
  std::vector<Shape> shapes;
  for (const std::optional<Shape>& input : ParseInputs(inputs))
    shapes.push_back(input.value_or(Shape()));
  return ShapesText(shapes);
}

std::optional<Cost> CostOfCall(const RecordedCall& call) {
  // A batch norm's cost depends on whether it trains.
  if (call.inputs.size() + call.equation.size() > kMaxTextBytes ||
      ContainsAny(call.type, {"BatchNorm"})) {
    return std::nullopt;
  }
  const Inputs inputs = ParseInputs(call.inputs);
  const Shape unknown = {.unknown_rank = true};
  std::vector<Shape> outputs;
  if (ContainsAny(call.type, {"CrossEntropy"})) {
    outputs = {unknown, inputs[0].value_or(unknown)};  // A loss, a gradient.
  } else if (call.output && !ContainsAny(call.type, {"LayerNorm"})) {
    outputs = {*call.output};
  } else if (std::ranges::all_of(inputs, &std::optional<Shape>::has_value)) {
    outputs = {InferOutput(call, inputs).value_or(unknown)};
  }
  v1::NodeDef node;
  (*node.mutable_attr())["equation"].set_s(Unwrapped(call.equation));
  return EstimateCost(
      {.type = call.type, .node = &node, .inputs = inputs, .outputs = outputs});
}

}  // namespace stepscope::xspace
