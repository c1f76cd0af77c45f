#include "core/import/ort/tensors.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "core/base/words.h"
#include "core/cost/count.h"
#include "core/cost/precision.h"
#include "core/import/json/value.h"
#include "core/import/trace/trace.h"
#include "core/model/dtype.h"
#include "core/model/op.h"

namespace stepscope::ort {
namespace {

// TensorFlow's DataType number.
int32_t DtypeOf(std::string_view name) {
  static constexpr std::pair<std::string_view, int32_t> kDtypes[] = {
      {"float", 1},   {"double", 2},    {"int32", 3},   {"uint8", 4},
      {"int16", 5},   {"int8", 6},      {"string", 7},  {"int64", 9},
      {"bool", 10},   {"bfloat16", 14}, {"uint16", 17}, {"float16", 19},
      {"uint32", 22}, {"uint64", 23}};
  for (const auto& [spelling, dtype] : kDtypes) {
    if (spelling == name) return dtype;
  }
  return 0;
}

Count Bytes(const TraceOutput& tensor) {
  const int element_bytes = DtypeBytes(tensor.dtype);
  return element_bytes == 0 ? Count()
                            : Count::Product(tensor.dims) * element_bytes;
}

// How many products are added up for each element of the result.
Count Depth(std::string_view type, std::span<const TraceOutput> inputs,
            const TraceOutput& result) {
  const std::span<const int64_t> left = inputs[0].dims;
  if (left.empty()) return {};
  if (type == "MatMul") return left.back();
  if (type == "Gemm" || type == "FusedGemm" || type == "FusedMatMul") {
    // [batch...,] M x K, or K x M with `transA`, which is not recorded.
    const std::span<const int64_t> out = result.dims;
    const size_t rank = left.size();
    if (rank < 2 || out.size() != rank ||
        !std::ranges::equal(left.first(rank - 2), out.first(rank - 2))) {
      return {};
    }
    return left[rank - 2] == out[rank - 2] ? left[rank - 1] : left[rank - 2];
  }
  if (type != "Conv" && type != "FusedConv") return {};
  // A convolution's weight is [out, in / groups, window...].
  if (inputs.size() < 2 || inputs[1].dims.size() < 3) return {};
  return Count::Product(std::span(inputs[1].dims).subspan(1));
}

}  // namespace

std::vector<TraceOutput> ReadTensors(json::Value list) {
  std::vector<TraceOutput> tensors;
  for (const json::Value entry : list) {
    for (const json::Value shape : entry) {
      TraceOutput& tensor = tensors.emplace_back();
      tensor.dtype = DtypeOf(shape.key());
      for (const json::Value size : shape) {
        const int64_t dim = size.Integer().value_or(-1);
        tensor.dims.push_back(dim < 0 ? -1 : dim);
      }
      const uint64_t bytes = Bytes(tensor).value().value_or(0);
      if (std::in_range<int64_t>(bytes)) tensor.allocated_bytes = bytes;
    }
  }
  return tensors;
}

bool IsHeavy(std::string_view type) {
  return ContainsAny(type, {"MatMul", "Gemm", "Conv", "Einsum", "LSTM", "GRU",
                            "Attention", "RNN", "MoE", "DFT", "STFT"});
}

std::optional<Cost> CostOf(std::string_view type,
                           std::span<const TraceOutput> inputs,
                           std::span<const TraceOutput> outputs) {
  if (inputs.empty() || outputs.empty()) return std::nullopt;
  const TraceOutput& result = outputs[0];
  const Count depth = Depth(type, inputs, result);
  const Count flops = 2 * Count::Product(result.dims) * depth;
  Count bytes = Bytes(result);
  for (const TraceOutput& input : inputs) bytes = bytes + Bytes(input);
  // A constant matrix is packed in advance, and is then no input.
  const bool is_packed = inputs.size() == 1 ||
                         (type.ends_with("Gemm") && inputs[1].dims.size() < 2);
  if (is_packed && !result.dims.empty())
    bytes = bytes + depth * result.dims.back() * DtypeBytes(result.dtype);
  if (!flops.value() || !bytes.value()) return std::nullopt;
  return Cost{.flops = *flops.value(),
              .bytes_accessed = *bytes.value(),
              .precision = PrecisionOfDtype(inputs[0].dtype)};
}

}  // namespace stepscope::ort
