#ifndef STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_
#define STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_

#include <array>
#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/stats/distribution.h"
#include "core/stats/stat.h"

namespace stepscope {

// Steps as wholes: a few hundred bytes, however many ops they run.
struct StepSummary {
  // Sums that are stored as a list, so that it can gain one at its end. The
  // first four are of the steps that have StepFigures::summed_waiting_ps.
  enum Sum : uint8_t {
    kStepsWithWaiting,
    kWaitingPs,
    kHosts,
    kAccelerators,
    kSums
  };

  void Add(int64_t time_us, const StepFigures& figures);
  void Add(const Timing& timing);
  void Merge(const StepSummary& other);

  uint64_t traced_steps() const { return traced_ps.stat().count(); }
  uint64_t timed_steps() const { return timed_ps.stat().count(); }
  bool empty() const { return traced_steps() == 0 && timed_steps() == 0; }
  // Timings where there are any: they cover every step, and a traced step that
  // is also timed must not count twice.
  const Distribution& step_time_ps() const {
    return timed_steps() > 0 ? timed_ps : traced_ps;
  }

  // Summed over traced steps; see StepFigures.
  Int128 unknown_ps() const;

  void Write(ByteWriter& writer) const;
  static StepSummary Read(ByteReader& reader);

  std::array<Int128, kSums> sums{};

  // Since the epoch. Meaningless while empty().
  int64_t first_time_us = INT64_MAX;
  int64_t last_time_us = INT64_MIN;

  // Of traced steps; see StepFigures.
  Distribution traced_ps;
  std::array<Stat, kOpKinds> busy_ps;
  Stat idle_ps;
  Stat overlap_ps;
  // Step time less exposed communication: what a worker would take if it never
  // waited for its peers.
  Stat outside_communication_ps;
  Stat peak_memory_bytes;
  // By Side: idle time, summed over steps and devices. The IDLE rows.
  std::array<Int128, 2> summed_idle_ps{};
  // Each step's time, once for each accelerator, or else for each host.
  Int128 device_time_ps = 0;
  // The least of the steps' hashes, since that merges in any order.
  uint64_t op_set_hash = UINT64_MAX;

  // Of timings.
  Distribution timed_ps;
  Int128 examples = 0;
  Int128 examples_time_ps = 0;  // Of the timings that count examples.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_
