// A hash of any values, strong enough to stand in for them in a table. It
// differs from process to process, so that no input can be made to collide.
#ifndef STEPSCOPE_CORE_BASE_FINGERPRINT_H_
#define STEPSCOPE_CORE_BASE_FINGERPRINT_H_

#include <cstdint>
#include <ranges>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "absl/hash/hash.h"
#include "core/base/hash.h"

namespace stepscope {
namespace fingerprint_internal {

template <typename T>
uint64_t Extend(uint64_t hash, const T& value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return HashMix(hash, static_cast<uint64_t>(value));
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    return HashMix(hash, HashBytes(value));
  } else if constexpr (requires { value.has_value(); }) {
    return value ? Extend(HashMix(hash, 1), *value) : HashMix(hash, 0);
  } else if constexpr (std::ranges::range<T>) {
    hash = HashMix(hash, value.size());
    for (const auto& item : value) hash = Extend(hash, item);
    return hash;
  } else if constexpr (requires { value.Fields(); }) {
    return Extend(hash, value.Fields());
  } else {
    std::apply([&](const auto&... item) { ((hash = Extend(hash, item)), ...); },
               value);
    return hash;
  }
}

}  // namespace fingerprint_internal

// Takes integers, enums, strings, optionals, ranges, tuples, and structs whose
// Fields() gives a tuple.
template <typename... T>
uint64_t Fingerprint(const T&... values) {
  return fingerprint_internal::Extend(absl::HashOf(0), std::tie(values...));
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_FINGERPRINT_H_
