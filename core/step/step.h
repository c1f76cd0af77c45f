// Step: the one form of a profiled step. Nothing after an importer knows the
// source format.
#ifndef STEPSCOPE_CORE_STEP_STEP_H_
#define STEPSCOPE_CORE_STEP_STEP_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "absl/numeric/int128.h"
#include "core/model/anomalies.h"
#include "core/model/collective.h"
#include "core/model/op.h"

namespace stepscope {

inline constexpr uint32_t kNoIndex = std::numeric_limits<uint32_t>::max();

// In the step's SiteTable. Text 0 is empty.
using TextId = uint32_t;
using SiteId = uint32_t;

// A host thread, an executor or a device stream. Its events share a clock.
struct Lane {
  Side side = Side::kHost;
  // The device of its rows. Device lanes with one name are one accelerator.
  TextId device = 0;
  // The process, such as "/job:ps/replica:0/task:0". Host lanes with one task
  // are one host. Empty when unknown.
  TextId task = 0;
  // An event inside another is its child. Otherwise overlap means parallelism.
  bool nests = false;
  TextId name = 0;  // For timelines, such as "stream 7".
};

// One execution of an op, or one kernel.
//
// A device op's execution lasts as long as its kernels together, and does not
// occupy its lane. The kernels are events of their own.
struct Event {
  // On the lane's clock, from any origin. Epoch picoseconds need 128 bits.
  absl::int128 start_ps = 0;
  // Has passed AdmitDuration, unless only the report shows it.
  int64_t duration_ps = 0;
  uint32_t lane = 0;
  SiteId site = 0;
  // For device work, the host event that launched it.
  uint32_t launched_by = kNoIndex;
  // Whether its device is busy from its start to its end, and with what: what
  // step time, idle and the breakdown are made of.
  bool occupies = true;
  OpKind kind = OpKind::kCompute;
  // An execution whose kernels are events too. Timelines show those instead.
  bool is_sum = false;
};

// Time for which a lane is busy, besides that of the events that occupy it.
struct BusyTime {
  absl::int128 start_ps = 0;
  int64_t duration_ps = 0;
  uint32_t lane = 0;
  OpKind kind = OpKind::kCompute;
};

// Where a step begins and ends, on the host's clock.
struct Bounds {
  absl::int128 begin_ps = 0;
  absl::int128 end_ps = 0;
};

// The most that one allocator held during the step.
struct AllocatorPeak {
  SiteId allocator = 0;
  int64_t bytes = 0;  // Never negative.
};

// Whether an event may last `duration_ps`. Counts the anomaly if not.
inline bool AdmitDuration(absl::int128 duration_ps, Anomalies& anomalies) {
  if (duration_ps >= 0 && duration_ps <= kPsPerDay) return true;
  ++anomalies[duration_ps < 0 ? Anomaly::kNegativeDuration
                              : Anomaly::kExcessiveDuration];
  return false;
}

// It holds only times and ids, so it needs none of the imported bytes.
struct Step {
  std::vector<Lane> lanes;
  std::vector<Event> events;  // In the order of the profile's records.
  std::vector<BusyTime> busy;
  // On device lanes: when the accelerator may have run work that has no record.
  std::vector<BusyTime> unrecorded;
  // On host lanes: Python code. It has rows, so it is no part of the row IDLE.
  // The breakdown calls it idle, just as it would without the frames.
  std::vector<BusyTime> interpreted;
  std::vector<AllocatorPeak> allocator_peaks;  // One for each allocator.
  std::vector<Collective> collectives;
  // Without them, the step runs from its first event to its last. What lies
  // outside them counts in its op's row, but not in idle or the breakdown.
  std::optional<Bounds> bounds;
  Anomalies anomalies;
  uint64_t op_set_hash = 0;  // From SiteTable::Finish.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STEP_STEP_H_
