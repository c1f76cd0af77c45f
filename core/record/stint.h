#ifndef STEPSCOPE_CORE_RECORD_STINT_H_
#define STEPSCOPE_CORE_RECORD_STINT_H_

#include <cstdint>
#include <optional>

#include "core/record/pulse.h"
#include "core/record/step_record.h"

namespace stepscope {

// A process's first trace and first timing. Their records are never folded, so
// that an earlier step can still take their place.
struct Warmups {
  std::optional<StepKey> traced;
  std::optional<StepKey> timed;
};

// See the message in ingest.proto.
struct LoopFacts {
  int64_t end_us = 0;
  int64_t early_phases_us = 0;
  bool has_own_numbers = false;
  double flops_per_token = 0;
  double peak_tflops = 0;
  uint32_t devices = 0;
};

// One worker's part in an attempt: a process, from its start to its last step.
struct Stint {
  bool has_steps() const { return first_step_us <= last_step_us; }

  int64_t start_us = 0;  // Tells it from the worker's others.
  int64_t first_step_us = INT64_MAX;
  int64_t last_step_us = INT64_MIN;
  // These three are of its timings.
  uint64_t timed_steps = 0;
  int64_t first_duration_ps = 0;
  std::optional<int64_t> last_number;  // The highest.
  Warmups warmups;
  LoopFacts loop;
  std::optional<Pulse> pulse;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_STINT_H_
