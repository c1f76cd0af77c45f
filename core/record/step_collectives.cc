#include "core/record/step_collectives.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/btree_map.h"
#include "absl/status/statusor.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

// Sums of such times cannot overflow.
constexpr int64_t kMaxTimeNs = 4 * kPsPerDay / kPsPerNs;

}  // namespace

std::string StepCollectives::Pack(std::span<const Collective> collectives,
                                  Int128 origin_ps) {
  if (collectives.empty()) return "";
  collectives = collectives.first(std::min(collectives.size(), kMostCalls));
  absl::btree_map<CollectiveGroup, size_t> indexes;
  for (const Collective& collective : collectives)
    indexes.try_emplace(collective.group);
  ByteWriter writer;
  writer.Uint(indexes.size());
  for (size_t next = 0; auto& [group, index] : indexes) {
    index = next++;
    writer.Uint(group.id);
    writer.Uint(group.size);
    writer.Text(group.name);
  }
  writer.Uint(collectives.size());
  int64_t last_ns = 0;
  for (const Collective& collective : collectives) {
    const auto start_ns = static_cast<int64_t>(std::clamp<Int128>(
        (static_cast<Int128>(collective.start_ps) - origin_ps) / kPsPerNs,
        -kMaxTimeNs, kMaxTimeNs));
    writer.Uint(indexes[collective.group] * kCollectiveKinds +
                static_cast<size_t>(collective.kind));
    // What is unknown wraps round to 0.
    writer.Uint(collective.sequence.value_or(kUnknown) + 1);
    writer.Uint(collective.bytes.value_or(kUnknown) + 1);
    writer.Int(start_ns - std::exchange(last_ns, start_ns));
    writer.Uint(collective.duration_ps / kPsPerNs);
  }
  return writer.Finish();
}

absl::StatusOr<StepCollectives> StepCollectives::Unpack(
    std::string_view block) {
  StepCollectives step;
  if (block.empty()) return step;
  ByteReader reader(block);
  step.groups.resize(reader.Count());
  for (CollectiveGroup& group : step.groups) {
    group = {reader.Uint(), static_cast<uint32_t>(reader.Uint()),
             std::string(reader.Text())};
  }
  step.calls.resize(reader.Count());
  int64_t last_ns = 0;
  for (Call& call : step.calls) {
    const uint32_t head = reader.Below(step.groups.size() * kCollectiveKinds);
    call.group = head / kCollectiveKinds;
    call.kind = static_cast<CollectiveKind>(head % kCollectiveKinds);
    call.sequence = reader.Uint() - 1;
    call.bytes = reader.Uint() - 1;
    last_ns += std::clamp(reader.Int(), -2 * kMaxTimeNs, 2 * kMaxTimeNs);
    call.start_ns = last_ns = std::clamp(last_ns, -kMaxTimeNs, kMaxTimeNs);
    call.duration_ns =
        static_cast<int64_t>(std::min<uint64_t>(reader.Uint(), kMaxTimeNs));
  }
  RETURN_IF_ERROR(reader.Finish("a step's collectives"));
  return step;
}

}  // namespace stepscope
