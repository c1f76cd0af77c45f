#ifndef STEPSCOPE_CORE_IMPORT_LIMITS_H_
#define STEPSCOPE_CORE_IMPORT_LIMITS_H_

#include <cstdint>

namespace stepscope {

// What an importer refuses, with RESOURCE_EXHAUSTED.
struct ImportLimits {
  // --max-step-events: records in one step, whether or not they count.
  uint64_t max_step_events = 5'000'000;
  // --max-trace-events and --max-trace-steps: of one trace or `steps` payload.
  uint64_t max_trace_events = 10'000'000;
  uint64_t max_trace_steps = 100'000;
  // --max-nesting: levels of nesting that no schema bounds.
  int max_nesting = 64;
  // --memory-limit: outputs, dimensions and allocations that one StepStats may
  // hold decoded. Two bytes of it can be one.
  uint64_t max_step_items = UINT32_MAX;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_LIMITS_H_
