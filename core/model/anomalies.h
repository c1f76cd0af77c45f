#ifndef STEPSCOPE_CORE_MODEL_ANOMALIES_H_
#define STEPSCOPE_CORE_MODEL_ANOMALIES_H_

#include <array>
#include <cstddef>
#include <cstdint>

namespace stepscope {

// Something in a step that was dropped, estimated or looks suspicious. Each
// becomes a note in replies. The numbers are stored: only append.
enum class Anomaly : uint8_t {
  kNegativeDuration,      // Records dropped.
  kExcessiveDuration,     // Records dropped for lasting over a day.
  kStrayStart,            // Records over an hour from their lane's median.
  kLaneClock,             // Lanes over an hour from the host's clock.
  kLaunchTimesAsDevice,   // Steps with accelerator ops and no stream lanes.
  kNameCut,               // Records.
  kNameRepaired,          // Records.
  kExecutionsEstimated,   // Ops whose kernels do not divide among executions.
  kRuntimeEventsSkipped,  // Records that are not ops: waits, runtime internals.
  kEmptyStep,             // Steps.
  kCostUnknown,           // Executions with a cost rule, but unusable shapes.
  kBadOutput,             // Outputs with a bad slot or a negative size.
  kGraphCut,              // Graph nodes or constants too large to keep.
  kNoStepMarkers,         // Traces.
  kJoinedByTime,          // Events outside every marker, or without a launch.
  kTrailingStepDropped,   // Steps.
  kUnreadableEvent,       // Events without a usable name, time or duration.
  kTraceIncomplete,       // Traces whose profiler lost events.
  kKernelsLost,           // Launches.
  kDeviceNotRecorded,     // Steps.
  kDurationCut,           // Events that overran their stream.
  kLaunchedBeforeTrace,   // Device events.
  kStepsFromOptimizer,    // Traces.
  kStepsFromIterations,   // Traces.
  kUnknownDeviceEvents,   // Events.
  kJsonRepaired,          // Values.
  kJsonUnclosed,          // Traces.
  kProfilerOverhead,      // Events.
  kQueuedUnseen,          // Device events that waited for unrecorded work.
  kPythonFrames,          // Steps that have them.
  kFramesDropped,         // Python frames.
  kOutsideSteps,          // Events.
};
inline constexpr size_t kAnomalies =
    static_cast<size_t>(Anomaly::kOutsideSteps) + 1;

// How often each anomaly was seen.
struct Anomalies {
  uint64_t& operator[](Anomaly anomaly) {
    return counts[static_cast<size_t>(anomaly)];
  }
  uint64_t operator[](Anomaly anomaly) const {
    return counts[static_cast<size_t>(anomaly)];
  }
  void Merge(const Anomalies& other) {
    for (size_t i = 0; i < kAnomalies; ++i) counts[i] += other.counts[i];
  }

  std::array<uint64_t, kAnomalies> counts{};
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_MODEL_ANOMALIES_H_
