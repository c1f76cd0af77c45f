#include "core/import/stepstats/decoder.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/base/limit_error.h"
#include "core/base/prefetch.h"
#include "core/base/status_macros.h"
#include "core/import/in_order_reader.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/item_limit.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/record.h"
#include "core/import/stepstats/skim.h"
#include "core/import/wire_fields.h"
#include "core/import/wire_reader.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/model/step.h"

namespace stepscope::stepstats {
namespace {

using wire::Integer;
using wire::kAnySize;
using wire::Message;
using wire::ReadFields;
using wire::Repeated;
using wire::String;
using wire::UnwantedBytes;
using wire::UnwantedInteger;

constexpr std::string_view kSubject = "the StepStats";

// Usual lengths of varints.
constexpr int kEpochMicrosSize = 8;
constexpr int kPointerSize = 7;

// A sum of sizes, as a size.
int64_t ClampBytes(absl::int128 bytes) {
  return static_cast<int64_t>(
      std::clamp<absl::int128>(bytes, 0, std::numeric_limits<int64_t>::max()));
}

// Hopping from one record's length to the next would otherwise wait for the
// cache at each, in strides too uneven for the processor to foresee.
void PrefetchAhead(std::string_view part, std::string_view record) {
  constexpr size_t kDistanceBytes = 2048;
  constexpr size_t kBytes = 384;  // Most records are shorter.
  const size_t first = record.data() - part.data() + kDistanceBytes;
  if (first + kBytes <= part.size()) PrefetchBytes(&part[first], kBytes);
}

// Calls `visit(part, bytes, name, record_count)` for each DeviceStepStats.
template <typename Visit>
absl::Status ForEachLane(std::span<const std::string_view> parts,
                         int max_nesting, Visit visit) {
  for (const std::string_view part : parts) {
    WireReader reader(part, max_nesting);
    ReadFields(reader, Repeated<1>([&] {
                 const std::string_view bytes = reader.rest();
                 std::string_view name;
                 size_t records = 0;
                 ReadFields(reader, String<1>(name), Repeated<2>([&] {
                              ++records;
                              PrefetchAhead(part, reader.rest());
                            }));
                 visit(part, bytes, name, records);
               }));
    RETURN_IF_ERROR(reader.status(kSubject));
  }
  return absl::OkStatus();
}

bool HasOnlyThreadNames(PieceReader lane) {
  while (lane.Field(BytesTag(3))) {
  }
  return lane.empty();
}

// Each function below reads the message that `reader` is narrowed to. Each has
// one caller, so they all inline into one function for each kind of reader.

void ReadShape(auto& reader, Output& output, std::vector<int64_t>& dims) {
  ReadFields(reader, Repeated<2>([&] {
               int64_t size = 0;
               ReadFields(reader, Integer<1>(size), UnwantedBytes<2>());
               dims.push_back(size);
             }),
             Integer<3>(output.unknown_rank));
}

void ReadAllocationDescription(auto& reader, Output& output,
                               int64_t& requested_bytes) {
  ReadFields(reader, Integer<1, kAnySize>(requested_bytes),
             Integer<2, kAnySize>(output.allocated_bytes),
             UnwantedBytes<3>(),                   // allocator_name
             UnwantedInteger<4>(),                 // allocation_id
             UnwantedInteger<5, 1>(),              // has_single_reference
             UnwantedInteger<6, kPointerSize>());  // ptr
}

void ReadNodeOutput(auto& reader, Record& record, Step& step) {
  Output& output = step.outputs.emplace_back();
  output.first_dim = static_cast<uint32_t>(step.dims.size());
  int64_t requested_bytes = 0;
  const auto tensor_description = [&] {
    ReadFields(reader, Integer<1>(output.dtype),
               Message<2>([&] { ReadShape(reader, output, step.dims); }),
               Message<4>([&] {
                 ReadAllocationDescription(reader, output, requested_bytes);
               }));
  };
  ReadFields(reader, Integer<1>(output.slot), Message<3>(tensor_description));

  output.rank = static_cast<uint32_t>(step.dims.size()) - output.first_dim;
  if (output.allocated_bytes < 0) {
    output.allocated_bytes = 0;
    ++step.anomalies[Anomaly::kBadOutput];
  }
  if (record.output_count++ == 0) record.requested_bytes = requested_bytes;
}

// Sums over a record's AllocatorMemoryUsed.
struct AllocatorSums {
  absl::int128 total_bytes = 0;
  absl::int128 peak_bytes = 0;
};

void ReadAllocatorMemoryUsed(auto& reader, AllocatorSums& sums,
                             AllocatorTracker& allocators) {
  std::string_view name;
  int64_t total_bytes = 0;
  int64_t peak_bytes = 0;
  int64_t bytes_in_use = 0;
  const auto allocation_record = [&] {
    int64_t micros = 0;
    int64_t bytes = 0;
    ReadFields(reader, Integer<1, kEpochMicrosSize>(micros),
               Integer<2, kAnySize>(bytes));
    allocators.AddChange(micros, bytes);
  };
  ReadFields(reader, String<1>(name), Integer<2, kAnySize>(total_bytes),
             Integer<3, kAnySize>(peak_bytes),
             UnwantedInteger<4>(),  // live_bytes
             Integer<5>(bytes_in_use), Repeated<6>(allocation_record));
  sums.total_bytes += total_bytes;
  sums.peak_bytes += peak_bytes;
  if (reader.ok()) {
    allocators.Attribute(name, std::max(peak_bytes, bytes_in_use));
  }
}

struct MemoryStats {
  int64_t temporary = 0;
  int64_t device_temporary = 0;
  int64_t persistent = 0;
  int64_t device_persistent = 0;
};

void ReadMemoryStats(auto& reader, MemoryStats& stats) {
  ReadFields(reader, Integer<1>(stats.temporary),
             Integer<2>(stats.device_temporary), Integer<3>(stats.persistent),
             Integer<4>(stats.device_persistent),
             UnwantedBytes<5>(),  // persistent_tensor_alloc_ids
             UnwantedBytes<6>());
}

// A second look at the rare record that has no start in micros, which spares
// all the others from decoding their nanos.
[[gnu::noinline]] void PreferNanos(std::string_view bytes, int max_nesting,
                                   Record& record) {
  int64_t start_nanos = 0;
  int64_t duration_nanos = 0;
  WireReader reader(bytes, max_nesting);
  ReadFields(reader, Integer<13>(start_nanos), Integer<16>(duration_nanos));
  if (start_nanos == 0) return;
  record.from_nanos = true;
  record.start_ps = absl::int128{start_nanos} * kPsPerNs;
  record.duration_ps = absl::int128{duration_nanos} * kPsPerNs;
}

void ReadNodeExecStats(auto& reader, Record& record, Step& step,
                       AllocatorTracker& allocators) {
  int64_t start_micros = 0;
  AllocatorSums sums;
  MemoryStats stats;
  record.first_output = static_cast<uint32_t>(step.outputs.size());
  ReadFields(reader, String<1>(record.name),
             Integer<2, kEpochMicrosSize>(start_micros),
             UnwantedInteger<3, 1>(),  // op_start_rel_micros
             UnwantedInteger<4, 1>(),  // op_end_rel_micros
             Integer<5>(record.all_end_rel_micros), Repeated<6>([&] {
               ReadAllocatorMemoryUsed(reader, sums, allocators);
             }),
             Repeated<7>([&] { ReadNodeOutput(reader, record, step); }),
             String<8>(record.label),
             UnwantedInteger<9, kEpochMicrosSize>(),  // scheduled_micros
             Integer<10>(record.thread_id),
             UnwantedBytes<11>(),  // referenced_tensor
             Message<12>([&] { ReadMemoryStats(reader, stats); }),
             UnwantedInteger<13>(),  // The five nanos fields.
             UnwantedInteger<14>(), UnwantedInteger<15>(),
             UnwantedInteger<16>(), UnwantedInteger<17>());

  record.memory = {
      .allocated_bytes = ClampBytes(sums.total_bytes),
      .peak_bytes = ClampBytes(sums.peak_bytes),
      .temporary_bytes =
          ClampBytes(absl::int128{stats.temporary} + stats.device_temporary),
      .persistent_bytes =
          ClampBytes(absl::int128{stats.persistent} + stats.device_persistent)};
  record.start_ps = absl::int128{start_micros} * kPsPerUs;
  record.duration_ps = absl::int128{record.all_end_rel_micros} * kPsPerUs;
}

// Tries the shortcut, and undoes what it did if it gives up.
bool ReadInOrder(std::string_view bytes, Record& record, Step& step,
                 AllocatorTracker& allocators) {
  const size_t dims = step.dims.size();
  const size_t changes = allocators.change_count();
  const uint64_t bad_outputs = step.anomalies[Anomaly::kBadOutput];
  InOrderReader reader(bytes);
  ReadNodeExecStats(reader, record, step, allocators);
  if (reader.ok()) [[likely]] {
    return true;
  }
  step.outputs.resize(record.first_output);
  step.dims.resize(dims);
  allocators.Rewind(changes);
  step.anomalies[Anomaly::kBadOutput] = bad_outputs;
  record = {};
  return false;
}

[[gnu::noinline]] absl::Status ReadInAnyOrder(WireReader reader, Record& record,
                                              Step& step,
                                              AllocatorTracker& allocators) {
  ReadNodeExecStats(reader, record, step, allocators);
  return reader.status(kSubject);
}

}  // namespace

absl::Status ListLanes(std::span<const std::string_view> parts,
                       const ImportLimits& limits,
                       std::vector<EncodedLane>& lanes) {
  lanes.clear();
  size_t total = 0;
  RETURN_IF_ERROR(
      ForEachLane(parts, limits.max_nesting,
                  [&](std::string_view part, std::string_view bytes,
                      std::string_view name, size_t records) {
                    total += records;
                    if (records == 0 || total > limits.max_step_events) return;
                    lanes.push_back({LaneName(name), bytes, part, {}, records});
                  }));
  if (total <= limits.max_step_events) return absl::OkStatus();
  return LimitError("the step", limits.max_step_events, "events",
                    "--max-step-events");
}

bool ListScatteredLanes(Pieces pieces, const ImportLimits& limits, Step& step,
                        std::vector<EncodedLane>& lanes) {
  constexpr int kRecordNesting = 3;
  lanes.clear();
  PieceReader reader(pieces);
  if (limits.max_nesting < kRecordNesting) return false;
  // Counting records would take a pass. So each lane has a share of the limit,
  // by its size.
  const size_t bytes = reader.size();
  while (std::optional<PieceReader> lane = reader.Field(BytesTag(1))) {
    const std::optional<PieceReader> name = lane->Field(BytesTag(1));
    if (!name) return false;
    if (lane->Peek() == BytesTag(2)) {
      const auto records = static_cast<size_t>(
          absl::uint128{limits.max_step_events} * lane->size() / bytes);
      if (records == 0) return false;
      lanes.push_back({.name = LaneName(step.Keep(name->Join())),
                       .scattered = *lane,
                       .records = records});
    } else if (!HasOnlyThreadNames(*lane)) {
      return false;
    }
  }
  return reader.empty();
}

absl::Status DecodeRecords(const EncodedLane& lane, const ImportLimits& limits,
                           Step& step, AllocatorTracker& allocators,
                           absl::FunctionRef<void(const Record&)> visit,
                           uint32_t skim_into_lane) {
  allocators.SetTask(lane.name.task);
  const auto skim = [&](std::string_view part, std::string_view bytes) {
    return skim_into_lane != kNoIndex &&
           SkimRecord(part, bytes, skim_into_lane, step, allocators);
  };
  const auto decode = [&](std::string_view part, std::string_view bytes) {
    Record record;
    if (!InOrderReader::CanRead(part, bytes) ||
        !ReadInOrder(bytes, record, step, allocators)) {
      RETURN_IF_ERROR(
          ReadInAnyOrder(WireReader(part, bytes, limits.max_nesting), record,
                         step, allocators));
    }
    if (record.start_ps == 0) PreferNanos(bytes, limits.max_nesting, record);
    visit(record);
    return absl::OkStatus();
  };

  ItemLimit limit(limits, step, allocators);
  PieceReader scattered = lane.scattered;
  for (size_t left = lane.records; left > 0; --left) {
    const std::optional<PieceReader> record = scattered.Field(BytesTag(2));
    if (!record) break;
    std::string_view part = record->piece();
    if (part.size() < record->size() + InOrderReader::kSlackBytes)
        [[unlikely]] {
      part = step.Keep(record->Join(InOrderReader::kSlackBytes));
    }
    const std::string_view bytes = part.substr(0, record->size());
    PrefetchAhead(part, bytes);
    if (!limit.Admits(bytes)) return limit.Error();
    if (!skim(part, bytes)) RETURN_IF_ERROR(decode(part, bytes));
  }
  if (!HasOnlyThreadNames(scattered))
    return absl::InvalidArgumentError("the lane must be read in one piece");

  WireReader reader(lane.part, lane.bytes, limits.max_nesting);
  while (reader.Next()) {
    if (reader.tag() != BytesTag(2)) {
      reader.Skip();
      continue;
    }
    const std::string_view bytes = reader.Bytes();
    if (!limit.Admits(bytes)) return limit.Error();
    if (!skim(lane.part, bytes)) RETURN_IF_ERROR(decode(lane.part, bytes));
  }
  return reader.status(kSubject);
}

absl::Status DecodeSkimmed(std::string_view bytes, int max_nesting, Step& step,
                           Record& record) {
  // Skimming has told the step's allocators already.
  thread_local AllocatorTracker unused;
  unused.Clear();
  return ReadInAnyOrder(WireReader(bytes, max_nesting), record, step, unused);
}

}  // namespace stepscope::stepstats
