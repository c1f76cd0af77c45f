#include "core/cost/op_cost.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "core/cost/precision.h"
#include "core/cost/rule.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

// Drops what marks a library, a number format or a fused epilogue:
// `_MklNativeFusedConv2D` and `QuantizedConv2DWithBias` are both `Conv2D`.
std::string_view Undecorated(std::string_view type) {
  for (const std::string_view prefix :
       {"_", "Mkl", "Native", "Quantized", "PadWith", "Fused", "Resource"}) {
    absl::ConsumePrefix(&type, prefix);
  }
  for (const std::string_view epilogue :
       {"WithBias", "AndRelu", "AndRequantize", "PerChannel"}) {
    type = type.substr(0, type.find(epilogue));
  }
  return type;
}

// `BatchMatMulV3` is `BatchMatMul`.
std::string_view Unversioned(std::string_view type) {
  const bool versioned = type.size() > 2 && type[type.size() - 2] == 'V' &&
                         absl::ascii_isdigit(type.back());
  return versioned ? type.substr(0, type.size() - 2) : type;
}

const Rule* FindRule(std::string_view type) {
  static const absl::NoDestructor<Rules> kRules([] {
    Rules rules;
    AddContractionRules(rules);
    AddElementRules(rules);
    return rules;
  }());
  // Many ops may share one huge type, which no rule has.
  constexpr size_t kMaxTypeBytes = 256;
  if (type.size() > kMaxTypeBytes) return nullptr;
  type = Undecorated(type);
  auto found = kRules->find(type);
  if (found == kRules->end()) found = kRules->find(Unversioned(type));
  return found == kRules->end() ? nullptr : &found->second;
}

// Of the first tensor that has one: others hold sizes, indices or handles.
Precision PrecisionOf(const CostInputs& call) {
  for (const std::optional<Shape>& input : call.inputs) {
    const Precision precision = PrecisionOfDtype(input ? input->dtype : 0);
    if (precision != Precision::kUnknown) return precision;
  }
  return PrecisionOfDtype(call.outputs.empty() ? 0 : call.outputs[0].dtype);
}

}  // namespace

bool HasCostRule(std::string_view type) { return FindRule(type) != nullptr; }

std::optional<Cost> EstimateCost(const CostInputs& call) {
  const Rule* rule = FindRule(call.type);
  if (rule == nullptr) return std::nullopt;
  const Work work = (*rule)(Operands(call));
  const std::optional<uint64_t> flops = work.flops.value();
  const std::optional<uint64_t> bytes = work.bytes.value();
  if (!flops || !bytes) return std::nullopt;
  return Cost{.flops = *flops,
              .bytes_accessed = *bytes,
              .precision = PrecisionOf(call)};
}

}  // namespace stepscope
