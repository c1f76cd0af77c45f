// The cost of a TensorFlow op, from what a trace records of it: its inputs'
// shapes, sometimes its output's, and no attributes.
#ifndef STEPSCOPE_CORE_IMPORT_XSPACE_SHAPE_COST_H_
#define STEPSCOPE_CORE_IMPORT_XSPACE_SHAPE_COST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/op.h"

namespace stepscope::xspace {

// Reads "[64,128]" or "[]".
std::optional<std::vector<int64_t>> ParseDims(std::string_view text);

// "[[64, 128], []]" for "(float[64,128];int32[])". Empty if it has no tensors.
std::string InputShapesText(std::string_view inputs);

struct RecordedCall {
  std::string_view type;
  std::string_view inputs;    // "(float[64,128];int32[])"
  std::string_view equation;  // Of an einsum.
  std::optional<Shape> output;
};

// Nothing if the cost would depend on an attribute, such as a stride.
std::optional<Cost> CostOfCall(const RecordedCall& call);

}  // namespace stepscope::xspace

#endif  // STEPSCOPE_CORE_IMPORT_XSPACE_SHAPE_COST_H_
