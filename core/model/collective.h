#ifndef STEPSCOPE_CORE_MODEL_COLLECTIVE_H_
#define STEPSCOPE_CORE_MODEL_COLLECTIVE_H_

#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/numeric/int128.h"

namespace stepscope {

// As v1::CollectiveKind.
enum class CollectiveKind : uint8_t {
  kOther,
  kAllReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kBarrier,
  kBroadcast,
  kReduce,
  kGather,
  kScatter,
  kSendReceive,
};
inline constexpr size_t kCollectiveKinds = 11;

// Whether no member can leave it before the last has joined, so that all leave
// at about the same time.
constexpr bool EndsTogether(CollectiveKind kind) {
  return kind <= CollectiveKind::kBarrier;
}

// The ranks that take part in a collective.
struct CollectiveGroup {
  static constexpr size_t kMaxNameBytes = 96;

  auto operator<=>(const CollectiveGroup&) const = default;

  uint64_t id = 0;    // 0 if the profile names no group.
  uint32_t size = 0;  // 0 when unknown.
  std::string name;   // Clean text.
};

// See v1::CollectiveCall.
struct Collective {
  CollectiveKind kind = CollectiveKind::kOther;
  CollectiveGroup group;
  std::optional<uint64_t> sequence;
  std::optional<uint64_t> bytes;
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_COLLECTIVE_H_
