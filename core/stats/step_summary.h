#ifndef STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_
#define STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/record/timing.h"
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
    kTokens,
    kTokensTimePs,  // Of the timings that count tokens.
    // Each step's squared nanoseconds over its count, which gives the noise of
    // the time per example or token.
    kExampleSquares,
    kTokenSquares,
    kFirstPartPs,  // And on, by Timing::Part.
    kSums = kFirstPartPs + int{Timing::kParts}
  };
  // The names that sort first are kept, since that merges in any order.
  static constexpr size_t kMaxPhases = 32;

  void Add(int64_t time_us, const StepFigures& figures);
  void Add(const Timing& timing);
  void Merge(const StepSummary& other);

  uint64_t traced_steps() const { return traced_ps.stat().count(); }
  uint64_t timed_steps() const { return timed_ps.stat().count(); }
  // It has neither steps nor phases.
  bool empty() const { return first_time_us > last_time_us; }
  // Timings where there are any: they cover every step, and a traced step that
  // is also timed must not count twice.
  const Distribution& step_time_ps() const {
    return timed_steps() > 0 ? timed_ps : traced_ps;
  }

  // Summed over traced steps; see StepFigures.
  Int128 unknown_ps() const;
  // Summed over timed steps.
  Int128 part_ps(Timing::Part part) const {
    return sums[kFirstPartPs + int{part}];
  }
  // Whether most timings tell their wait for input.
  bool times_input() const {
    return 2 * timed_input_ps.count() > timed_steps();
  }
  // A step's wait for input. A few traces can miss what all timings show.
  const Stat& input_ps() const {
    return times_input() ? timed_input_ps
                         : busy_ps[static_cast<size_t>(OpKind::kInput)];
  }
  // False if some timings are of format 1, and so are not in `work_ps`.
  bool has_all_work() const {
    return work_ps[0].stat().count() + work_ps[1].stat().count() ==
           timed_steps();
  }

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
  Stat timed_input_ps;
  std::array<Distribution, 2> work_ps;  // By Timing::ran_optimizer.
  std::map<std::string, Int128> phases_ps;
  Int128 other_phases_ps = 0;  // Of the names beyond kMaxPhases.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_STEP_SUMMARY_H_
