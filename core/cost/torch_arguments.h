// What the rules for PyTorch's ops read from a call's arguments.
#ifndef STEPSCOPE_CORE_COST_TORCH_ARGUMENTS_H_
#define STEPSCOPE_CORE_COST_TORCH_ARGUMENTS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "core/cost/count.h"
#include "core/cost/torch_cost.h"
#include "core/model/op.h"

namespace stepscope {

// An argument past the last one counts as None.
class TorchArguments {
 public:
  explicit TorchArguments(std::span<const TorchArgument> arguments)
      : arguments_(arguments) {}

  // 0 for what is no tensor, or has a type that we do not know.
  int ElementBytes(size_t i) const { return TorchElementBytes(At(i).type); }
  std::span<const int64_t> Dims(size_t i) const { return At(i).dims; }
  // Unknown for what is no tensor.
  Count Elements(size_t i) const {
    return ElementBytes(i) == 0 ? Count() : Count::Product(Dims(i));
  }
  Count Bytes(size_t i) const { return Elements(i) * ElementBytes(i); }
  // 0 for a number, a tensor of rank 0, or None.
  Count OptionalBytes(size_t i) const { return Dims(i).empty() ? 0 : Bytes(i); }

  // Whether an optional tensor or number was passed.
  bool IsGiven(size_t i) const { return !At(i).type.empty(); }
  bool Is(size_t i, std::string_view value) const {
    return At(i).value == value;
  }
  // Of the first tensor that has one.
  Precision FirstPrecision() const;

  std::optional<bool> Flag(size_t i) const;
  // Unset if it is negative or needs more than 32 bits.
  std::optional<int64_t> Integer(size_t i) const {
    const std::optional<TorchDims> values = List(i, 1);
    return values ? std::optional(values->front()) : std::nullopt;
  }
  // "[1, 2]" or "[True, False]", of `size` values, which one value stands for.
  std::optional<TorchDims> List(size_t i, size_t size) const;

 private:
  const TorchArgument& At(size_t i) const {
    return i < arguments_.size() ? arguments_[i] : none_;
  }

  std::span<const TorchArgument> arguments_;
  TorchArgument none_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_TORCH_ARGUMENTS_H_
