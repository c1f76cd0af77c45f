// The FLOPs and bytes of PyTorch's ops, from the arguments that its profiler
// records. docs/roofline.md gives the conventions.
#ifndef STEPSCOPE_CORE_COST_TORCH_COST_H_
#define STEPSCOPE_CORE_COST_TORCH_COST_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "core/model/op.h"

namespace stepscope {

using TorchDims = absl::InlinedVector<int64_t, 6>;

// One argument of a call, in the order of the op's schema.
struct TorchArgument {
  std::string_view type;   // "float", "c10::Half", "Scalar"; empty for None.
  TorchDims dims;          // Of a tensor. -1 when unknown.
  std::string_view value;  // "True", "[1, 1]"; empty when not recorded.
};

// Of a TorchArgument::type. 0 for what is no tensor, or is not known.
int TorchElementBytes(std::string_view type);

struct TorchRule;

// `op` is a name such as "aten::addmm". Null for one that does little
// arithmetic or passes it on. A heavy op with no formula has a rule that gives
// no cost.
const TorchRule* FindTorchRule(std::string_view op);

// Unset if the arguments are unknown, contradict each other or overflow.
std::optional<Cost> TorchCost(const TorchRule& rule,
                              std::span<const TorchArgument> arguments);

// Whether `inner`, called by `outer`, does the arithmetic of `outer`, as
// aten::cudnn_convolution does that of aten::_convolution.
bool TorchDelegates(std::string_view outer, std::string_view inner);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_TORCH_COST_H_
