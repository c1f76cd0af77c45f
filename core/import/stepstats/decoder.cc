#include "core/import/stepstats/decoder.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/base/limit_error.h"
#include "core/base/prefetch.h"
#include "core/base/status_macros.h"
#include "core/import/in_order_reader.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/wire_fields.h"
#include "core/import/wire_reader.h"
#include "core/model/op.h"

namespace stepscope::stepstats {
namespace {

using wire::Integer;
using wire::Message;
using wire::ReadFields;
using wire::Repeated;
using wire::String;

constexpr std::string_view kSubject = "the StepStats";

// A sum of sizes, as a size.
int64_t ClampBytes(absl::int128 bytes) {
  return static_cast<int64_t>(
      std::clamp<absl::int128>(bytes, 0, std::numeric_limits<int64_t>::max()));
}

// Hopping from one node's length to the next would otherwise wait for the
// cache at each, in strides too uneven for the processor to foresee.
void PrefetchAhead(std::string_view part, std::string_view node) {
  constexpr size_t kDistanceBytes = 2048;
  constexpr size_t kBytes = 384;  // Most nodes are shorter.
  const size_t first = node.data() - part.data() + kDistanceBytes;
  if (first + kBytes <= part.size()) PrefetchBytes(&part[first], kBytes);
}

bool HasOnlyThreadNames(PieceReader lane) {
  while (lane.Field(BytesTag(3))) {
  }
  return lane.empty();
}

// Up to any fault, which decoding will report.
size_t CountItems(std::string_view node, int max_nesting) {
  WireReader reader(node, max_nesting);
  size_t items = 0;
  const auto count = [&] { ++items; };
  const auto memory = [&] {
    count();
    ReadFields(reader, Repeated<6>(count));
  };
  const auto shape = [&] { ReadFields(reader, Repeated<2>(count)); };
  const auto output = [&] {
    count();
    ReadFields(reader,
               Message<3>([&] { ReadFields(reader, Message<2>(shape)); }));
  };
  ReadFields(reader, Repeated<6>(memory), Repeated<7>(output));
  return items;
}

// Each function below reads the message that `reader` is narrowed to.

void ReadShape(WireReader& reader, Shape& shape) {
  ReadFields(reader, Repeated<2>([&] {
               ReadFields(reader, Integer<1>(shape.dims.emplace_back()));
             }),
             Integer<3>(shape.unknown_rank));
}

void ReadNodeOutput(WireReader& reader, Node& node) {
  Output& output = node.outputs.emplace_back();
  int64_t requested_bytes = 0;
  int64_t allocated_bytes = 0;
  const auto allocation_description = [&] {
    ReadFields(reader, Integer<1>(requested_bytes),
               Integer<2>(allocated_bytes));
  };
  const auto tensor_description = [&] {
    ReadFields(reader, Integer<1>(output.shape.dtype),
               Message<2>([&] { ReadShape(reader, output.shape); }),
               Message<4>(allocation_description));
  };
  ReadFields(reader, Integer<1>(output.slot), Message<3>(tensor_description));
  node.allocated_bytes.push_back(std::max<int64_t>(allocated_bytes, 0));
  if (allocated_bytes < 0) ++node.negative_sizes;
  if (node.outputs.size() == 1) node.requested_bytes = requested_bytes;
}

// Sums over a node's AllocatorMemoryUsed.
struct AllocatorSums {
  absl::int128 total_bytes = 0;
  absl::int128 peak_bytes = 0;
};

void ReadAllocatorMemoryUsed(WireReader& reader, AllocatorSums& sums,
                             AllocatorTracker& allocators) {
  std::string_view name;
  int64_t total_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t bytes_in_use = 0;
  const auto allocation_record = [&] {
    int64_t micros = 0;
    int64_t bytes = 0;
    ReadFields(reader, Integer<1>(micros), Integer<2>(bytes));
    allocators.AddChange(micros, bytes);
  };
  ReadFields(reader, String<1>(name), Integer<2>(total_bytes),
             Integer<3>(peak_bytes), Integer<5>(bytes_in_use),
             Repeated<6>(allocation_record));
  sums.total_bytes += total_bytes;
  sums.peak_bytes += peak_bytes;
  if (reader.ok())
    allocators.Attribute(name, std::max(peak_bytes, bytes_in_use));
}

void ReadNodeExecStats(WireReader& reader, Node& node,
                       AllocatorTracker& allocators) {
  int64_t start_micros = 0;
  int64_t start_nanos = 0;
  int64_t duration_nanos = 0;
  AllocatorSums sums;
  // Of the host, and of the device.
  std::array<int64_t, 2> temporary{};
  std::array<int64_t, 2> persistent{};
  const auto memory_stats = [&] {
    ReadFields(reader, Integer<1>(temporary[0]), Integer<2>(temporary[1]),
               Integer<3>(persistent[0]), Integer<4>(persistent[1]));
  };
  ReadFields(
      reader, String<1>(node.name), Integer<2>(start_micros),
      Integer<5>(node.all_end_rel_micros),
      Repeated<6>([&] { ReadAllocatorMemoryUsed(reader, sums, allocators); }),
      Repeated<7>([&] { ReadNodeOutput(reader, node); }), String<8>(node.label),
      Integer<10>(node.thread_id), Message<12>(memory_stats),
      Integer<13>(start_nanos), Integer<16>(duration_nanos));

  node.memory = {
      .allocated_bytes = ClampBytes(sums.total_bytes),
      .peak_bytes = ClampBytes(sums.peak_bytes),
      .temporary_bytes = ClampBytes(absl::int128{temporary[0]} + temporary[1]),
      .persistent_bytes =
          ClampBytes(absl::int128{persistent[0]} + persistent[1])};
  node.from_nanos = start_micros == 0 && start_nanos != 0;
  const absl::int128 unit_ps = node.from_nanos ? kPsPerNs : kPsPerUs;
  node.start_ps = unit_ps * (node.from_nanos ? start_nanos : start_micros);
  node.duration_ps =
      unit_ps * (node.from_nanos ? duration_nanos : node.all_end_rel_micros);
}

}  // namespace

absl::Status Decoder::ListLanes(std::span<const std::string_view> parts) {
  size_t total = 0;
  for (const std::string_view part : parts) {
    WireReader reader(part, limits_.max_nesting);
    ReadFields(reader, Repeated<1>([&] {
                 const std::string_view bytes = reader.rest();
                 std::string_view name;
                 size_t nodes = 0;
                 ReadFields(reader, String<1>(name), Repeated<2>([&] {
                              ++nodes;
                              PrefetchAhead(part, reader.rest());
                            }));
                 total += nodes;
                 if (nodes > 0 && total <= limits_.max_step_events)
                   lanes_.push_back({LaneName(name), bytes, part, {}, nodes});
               }));
    RETURN_IF_ERROR(reader.status(kSubject));
  }
  if (total <= limits_.max_step_events) return absl::OkStatus();
  return LimitError("the step", limits_.max_step_events, "events",
                    "--max-step-events");
}

bool Decoder::ListScatteredLanes(Pieces pieces) {
  constexpr int kNodeNesting = 3;
  PieceReader reader(pieces);
  if (limits_.max_nesting < kNodeNesting) return false;
  // Counting nodes would take a pass. So each lane has a share of the limit, by
  // its size.
  const size_t bytes = reader.size();
  while (std::optional<PieceReader> lane = reader.Field(BytesTag(1))) {
    const std::optional<PieceReader> name = lane->Field(BytesTag(1));
    if (!name) return false;
    if (lane->Peek() == BytesTag(2)) {
      const auto nodes = static_cast<size_t>(
          absl::uint128{limits_.max_step_events} * lane->size() / bytes);
      if (nodes == 0) return false;
      lanes_.push_back({.name = LaneName(joined_.emplace_back(name->Join())),
                        .scattered = *lane,
                        .nodes = nodes});
    } else if (!HasOnlyThreadNames(*lane)) {
      return false;
    }
  }
  return reader.empty();
}

// An item takes two bytes at least, so only nodes near the limit need a look.
inline bool Decoder::Admits(std::string_view node) {
  if (node.size() <= safe_bytes_) [[likely]] {
    safe_bytes_ -= node.size();
    return true;
  }
  const size_t items = tensor_items_ + allocators_.item_count() +
                       CountItems(node, limits_.max_nesting);
  if (items > limits_.max_step_items) return false;
  safe_bytes_ = 2 * (limits_.max_step_items - items);
  return true;
}

absl::Status Decoder::ForEachNode(const EncodedLane& lane, Visitor visit) {
  const auto admit = [&](std::string_view part, std::string_view bytes) {
    if (Admits(bytes)) return visit(part, bytes);
    return LimitError("the step", limits_.max_step_items,
                      "outputs, dimensions and allocations", "--memory-limit");
  };
  PieceReader scattered = lane.scattered;
  for (size_t left = lane.nodes; left > 0; --left) {
    const std::optional<PieceReader> node = scattered.Field(BytesTag(2));
    if (!node) break;
    std::string_view part = node->piece();
    if (part.size() < node->size() + InOrderReader::kSlackBytes) [[unlikely]] {
      part = joined_.emplace_back(node->Join(InOrderReader::kSlackBytes));
    }
    const std::string_view bytes = part.substr(0, node->size());
    PrefetchAhead(part, bytes);
    RETURN_IF_ERROR(admit(part, bytes));
  }
  if (!HasOnlyThreadNames(scattered))
    return absl::InvalidArgumentError("the lane must be read in one piece");

  WireReader reader(lane.part, lane.bytes, limits_.max_nesting);
  while (reader.Next()) {
    if (reader.tag() == BytesTag(2)) {
      RETURN_IF_ERROR(admit(lane.part, reader.Bytes()));
    } else {
      reader.Skip();
    }
  }
  return reader.status(kSubject);
}

absl::Status Decoder::Decode(std::string_view part, std::string_view bytes,
                             AllocatorTracker& allocators, Node& node) {
  WireReader reader(part, bytes, limits_.max_nesting);
  ReadNodeExecStats(reader, node, allocators);
  for (const Output& output : node.outputs)
    tensor_items_ += 1 + output.shape.dims.size();
  return reader.status(kSubject);
}

}  // namespace stepscope::stepstats
