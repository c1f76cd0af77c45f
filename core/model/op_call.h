#ifndef STEPSCOPE_CORE_MODEL_OP_CALL_H_
#define STEPSCOPE_CORE_MODEL_OP_CALL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace stepscope {

// As v1::Pass, which describes them. The numbers are stored.
enum class Pass : uint8_t {
  kUnknown = 0,
  kForward = 1,
  kBackward = 2,
  kOptimizer = 3,
  kOther = 4,
};
inline constexpr int kPasses = 5;

// The op for a module's time outside any other op.
inline constexpr std::string_view kModuleOp = "nn.Module";
// The type of an op that is a Python function.
inline constexpr std::string_view kPythonType = "Python";

// The source of an op that no function of the user's called.
inline constexpr std::string_view kUnknownSource = "(unknown)";

// Whether ops of `type` are the interpreter's time, which only some traces of
// the same work show.
inline bool IsInterpreted(std::string_view type) {
  return type == kModuleOp || type == kPythonType;
}

// Where and how an op was called. The texts are ids in the table of whatever
// holds the call, and 0 is the empty text.
struct OpCall {
  auto Fields() const { return std::tie(scope, source, input_shapes, pass); }
  bool empty() const { return *this == OpCall(); }
  // Otherwise its op's name tells its scope and pass.
  bool is_located() const { return scope != 0 || pass != Pass::kUnknown; }
  // The same call, with `convert(text)` in place of each text.
  OpCall WithTexts(const auto& convert) const {
    return {convert(scope), convert(source), convert(input_shapes), pass};
  }

  uint32_t scope = 0;
  uint32_t source = 0;
  uint32_t input_shapes = 0;
  Pass pass = Pass::kUnknown;

  friend bool operator==(const OpCall&, const OpCall&) = default;
};

// "[[32, 128], [128, 64]]", for tensors that each have `dims`.
std::string ShapesText(const auto& tensors) {
  const auto append = [](std::string* text, const auto& tensor) {
    absl::StrAppend(text, "[", absl::StrJoin(tensor.dims, ", "), "]");
  };
  return absl::StrCat("[", absl::StrJoin(tensors, ", ", append), "]");
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_OP_CALL_H_
