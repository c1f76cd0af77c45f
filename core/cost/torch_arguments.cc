#include "core/cost/torch_arguments.h"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "core/cost/torch_cost.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

// By C++ name, which GCC, Clang and MSVC each spell in their own way.
constexpr std::pair<std::string_view, int> kElementBytes[] = {
    {"float", 4},     {"c10::BFloat16", 2}, {"c10::Half", 2},
    {"double", 8},    {"long int", 8},      {"long", 8},
    {"long long", 8}, {"__int64", 8},       {"int", 4},
    {"short int", 2}, {"short", 2},         {"unsigned char", 1},
    {"bool", 1},      {"signed char", 1},
};

std::optional<bool> ParseFlag(std::string_view text) {
  if (text == "True") return true;
  if (text == "False") return false;
  return std::nullopt;
}

}  // namespace

int TorchElementBytes(std::string_view type) {
  type = absl::StripPrefix(type, "struct ");
  for (const auto& [name, bytes] : kElementBytes) {
    if (name == type) return bytes;
  }
  return type.starts_with("c10::Float8_") ? 1 : 0;
}

Precision TorchArguments::FirstPrecision() const {
  for (const TorchArgument& argument : arguments_) {
    // A Python number comes as a double of rank 0.
    if (argument.dims.empty()) continue;
    const std::string_view type = absl::StripPrefix(argument.type, "struct ");
    if (type == "float") return Precision::kFp32;
    if (type == "double") return Precision::kFp64;
    if (type == "c10::BFloat16" || type == "c10::Half")
      return Precision::k16Bit;
    if (type == "signed char" || type.starts_with("c10::Float8_"))
      return Precision::k8Bit;
  }
  return Precision::kUnknown;
}

std::optional<bool> TorchArguments::Flag(size_t i) const {
  return ParseFlag(At(i).value);
}

std::optional<TorchDims> TorchArguments::List(size_t i, size_t size) const {
  TorchDims values;
  for (std::string_view item : absl::StrSplit(
           absl::StripSuffix(absl::StripPrefix(At(i).value, "["), "]"), ',')) {
    item = absl::StripAsciiWhitespace(item);
    // Of 32 bits, so that arithmetic on windows cannot overflow.
    int32_t value = 0;
    if (const std::optional<bool> flag = ParseFlag(item)) {
      value = *flag;
    } else if (!absl::SimpleAtoi(item, &value)) {
      return std::nullopt;
    }
    if (value < 0 || values.size() == size) return std::nullopt;
    values.push_back(value);
  }
  if (values.size() == 1) return TorchDims(size, values.front());
  if (values.size() != size) return std::nullopt;
  return values;
}

}  // namespace stepscope
