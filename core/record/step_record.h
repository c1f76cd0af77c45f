// StepRecord: all that is kept of a traced step, a few bytes an event.
#ifndef STEPSCOPE_CORE_RECORD_STEP_RECORD_H_
#define STEPSCOPE_CORE_RECORD_STEP_RECORD_H_

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/record/catalog.h"
#include "core/record/layout.h"
#include "core/record/timing.h"

namespace stepscope {

// Orders a run's steps. "First" and "newest" go by it and not by arrival, so
// that merging stays order-free.
struct StepKey {
  int64_t time_us = 0;  // Since the epoch.
  std::optional<int64_t> number;
  std::string worker;
  uint64_t sequence = 0;
  uint64_t serial = 0;  // Of its record, unique in the run: the last resort.

  friend auto operator<=>(const StepKey&, const StepKey&) = default;
};

// A traced step as a whole.
struct StepFigures {
  // What is left of the step after `busy_ps` and `unknown_ps`.
  int64_t idle_ps() const;

  int64_t duration_ps = 0;
  // The breakdown, by OpKind, of an average accelerator, or else host.
  std::array<int64_t, kOpKinds> busy_ps{};
  // Time of which the trace does not tell what such an accelerator did.
  int64_t unknown_ps = 0;
  // Communication that compute hides.
  int64_t overlap_ps = 0;
  // By Side: how many hosts and accelerators ran events, and their summed idle.
  std::array<uint32_t, 2> devices{};
  std::array<Int128, 2> summed_idle_ps{};
  // The part of the accelerators' sum in which they wait for data. Format 1
  // lacks it.
  std::optional<int64_t> summed_waiting_ps;
  // The most that one allocator held.
  std::optional<int64_t> peak_memory_bytes;
  // Equal for steps that run the same ops, whatever their devices are called.
  uint64_t op_set_hash = 0;
};

// The start of an event that has no place in its step's time.
inline constexpr int64_t kUnplaced = -1;

// One event.
struct Sample {
  uint32_t variant = 0;  // See StepRecord::VariantOf.
  int64_t start_ps = 0;  // From the start of the step, or kUnplaced.
  int64_t duration_ps = 0;
  int64_t nested_ps = 0;  // The part that its children take.
};

struct StepRecord {
  // Marks a sample's variant as an index into `unlisted`.
  static constexpr uint32_t kUnlistedBit = 1U << 31;

  struct AllocatorPeak {
    OpId allocator = 0;
    int64_t bytes = 0;
  };

  const Variant& VariantOf(const Sample& sample, const Catalog& catalog) const {
    return (sample.variant & kUnlistedBit) != 0
               ? unlisted[sample.variant & ~kUnlistedBit]
               : catalog.variant(sample.variant);
  }

  // All but `figures`, which are stored apart: some queries need only those.
  std::string EncodeEvents() const;
  // Reuses this record's memory.
  absl::Status DecodeEvents(std::string_view block, const Catalog& catalog);
  // The part of that which is neither anomalies nor samples.
  void WriteDetails(ByteWriter& writer) const;
  void ReadDetails(ByteReader& reader, const Catalog& catalog);

  StepFigures figures;
  Anomalies anomalies;
  // Divides every time in `samples`: a microsecond, a nanosecond or 1.
  int64_t unit_ps = 1;
  std::vector<Sample> samples;  // In the order of the profile's records.
  // Variants for which the catalog had no room.
  std::vector<Variant> unlisted;
  std::vector<AllocatorPeak> allocator_peaks;
  Layout layout;
};

void WriteAnomalies(const Anomalies& anomalies, ByteWriter& writer);
Anomalies ReadAnomalies(ByteReader& reader);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STEP_RECORD_H_
