// Chooses the few steps of a run whose events outlast their fold. It sees each
// step once, and remembers only those that it keeps. docs/steps.md has the
// rules.
#ifndef STEPSCOPE_CORE_RECORD_KEPT_STEPS_H_
#define STEPSCOPE_CORE_RECORD_KEPT_STEPS_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"

namespace stepscope {

// One worker's trace of a step.
struct WorkerTrace {
  int64_t worker_id = 0;
  int64_t serial = 0;  // Of its record.
  int64_t time_us = 0;
  int64_t duration_ps = 0;
  int64_t own_ps = 0;  // Outside communication: the most is the suspect's.
  uint64_t bytes = 0;
  bool is_kept = false;
};

// One step of a run, as its workers traced it.
struct TracedStep {
  // As v1::KeptReason, from 1.
  enum Reason : uint8_t {
    kNewest,
    kTypical,
    kSlowest,
    kLevel,
    kCaptured,
    kWarmup,
    kReasons
  };

  bool Has(Reason reason) const { return (reasons >> reason & 1) != 0; }
  int64_t time_us() const;      // The earliest.
  int64_t duration_ps() const;  // The longest.

  std::optional<int64_t> number;
  uint64_t capture_id = 0;
  // It arrived after later steps of other workers, so it is not the newest.
  bool is_late = false;
  // If it stands for a stretch of similar steps: how many, and their usual
  // time.
  uint64_t level_steps = 0;
  int64_t level_ps = 0;
  uint8_t reasons = 0;               // A bit for each; none if it is not kept.
  std::vector<WorkerTrace> workers;  // Suspects first. At least one.
};

// How many of a run's traces took each time, in buckets of 1%.
struct DurationCounts {
  void Add(int64_t duration_ps);
  // The lower of two. There must be a count.
  double MedianPs() const;

  absl::btree_map<int32_t, uint64_t> by_bucket;
};

struct KeptStepLimits {
  // Of a step that was not captured on request.
  static constexpr size_t kWorkers = 16;
  static constexpr size_t kSuspects = 4;  // Among those.

  int64_t from_us = 0;
  uint64_t bytes = 0;
};

// Joins `arrivals`, which have one worker each, to `steps` or to each other.
// New steps go to the end, oldest first.
void GroupSteps(std::vector<TracedStep> arrivals,
                std::vector<TracedStep>& steps);

// Takes the steps that were kept and the traces that came since. Gives all that
// are young enough, oldest first, and marks what is kept now. It adds the new
// steps to `durations`.
std::vector<TracedStep> ChooseKeptSteps(std::vector<TracedStep> kept,
                                        std::vector<TracedStep> arrivals,
                                        const KeptStepLimits& limits,
                                        DurationCounts& durations);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_KEPT_STEPS_H_
