// Imports TensorFlow's StepStats. docs/stepstats.md gives the rules.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/decoder.h"
#include "core/import/stepstats/host_threads.h"
#include "core/import/stepstats/record.h"
#include "core/import/stepstats/report_events.h"
#include "core/import/stepstats/tracer_lanes.h"
#include "core/model/step.h"

namespace stepscope {

// Holds scratch memory that imports reuse: keep one for each thread.
class StepStatsImporter {
 public:
  // Whether ordinary executor records become deferred events.
  enum class Mode : bool { kComplete, kDeferred };

  explicit StepStatsImporter(ImportLimits limits = {},
                             Mode mode = Mode::kComplete)
      : limits_(limits), mode_(mode) {}

  void set_limits(ImportLimits limits) { limits_ = limits; }

  // Replaces `step` with the merge of `parts`, the serialized occurrences of
  // one StepStats field, which must outlive it. Executor and report events come
  // in the order of their records; those of tracers and threads follow.
  //
  // Malformed bytes give INVALID_ARGUMENT, with the cause and its offset in
  // their part, and a limit gives RESOURCE_EXHAUSTED. `step` is then empty.
  absl::Status Import(std::span<const std::string_view> parts, Step& step);

  absl::Status Import(std::string_view bytes, Step& step) {
    return Import(std::span(&bytes, 1), step);
  }

  // The same for one occurrence that is cut into pieces anywhere.
  absl::Status ImportScattered(Pieces pieces, Step& step);

 private:
  void Start(Step& step);
  absl::Status Finish(Step& step);
  absl::Status ImportLanes(Step& step);
  absl::Status ImportExecutor(const stepstats::EncodedLane& lane,
                              bool has_streams, Step& step);
  absl::Status ImportHostThreads(const stepstats::EncodedLane& lane,
                                 bool has_executors, Step& step);
  absl::Status ImportTracer(const stepstats::EncodedLane& lane, Step& step);
  void AddExecutorRecord(const stepstats::Record& record, uint32_t lane,
                         Step& step);

  ImportLimits limits_;
  Mode mode_;
  std::string joined_;
  std::vector<stepstats::EncodedLane> lanes_;
  stepstats::AllocatorTracker allocators_;
  stepstats::HostThreads host_threads_;
  stepstats::ReportEvents report_;
  stepstats::TracerLanes tracers_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_STEP_STATS_H_
