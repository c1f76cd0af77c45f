// Splits a trace at its step markers. docs/traces.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_TRACE_SPLIT_H_
#define STEPSCOPE_CORE_IMPORT_TRACE_SPLIT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/model/collective.h"
#include "core/step/step.h"

namespace stepscope {

// All of a step but its spans.
struct StepHeader {
  struct Peak {
    StringId allocator = 0;
    int64_t bytes = 0;
  };

  std::optional<int64_t> number;
  std::optional<Bounds> bounds;
  std::vector<Peak> peaks;
  std::vector<Collective> collectives;
  Anomalies anomalies;
};

// One step's share of a trace.
struct TraceStep : StepHeader {
  // In Trace::spans: its own, and other steps' that run within its bounds.
  std::vector<uint32_t> spans;
  std::vector<uint32_t> borrowed;
};

struct SplitTrace {
  Trace trace;
  std::vector<TraceStep> steps;  // In order of time. At least one.
};

// The last step gets the anomalies of the trace as a whole, since the first may
// be left out as warm-up. A trace with no spans at all is INVALID_ARGUMENT.
absl::StatusOr<SplitTrace> Split(Trace trace, const ImportLimits& limits);

absl::Status CheckTraceSteps(uint64_t steps, const ImportLimits& limits);
absl::Status CheckStepEvents(uint64_t events, const ImportLimits& limits);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_TRACE_SPLIT_H_
