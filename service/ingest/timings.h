// Reads a `timings` payload.
#ifndef STEPSCOPE_SERVICE_INGEST_TIMINGS_H_
#define STEPSCOPE_SERVICE_INGEST_TIMINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/import/limits.h"
#include "core/record/stint.h"
#include "core/record/timing.h"
#include "service/base/options.h"
#include "service/base/present.h"
#include "service/ingest/envelope.h"
#include "service/ingest/heartbeat.h"

namespace stepscope {

// See the message in ingest.proto.
struct CaptureAnswer {
  uint64_t id = 0;
  uint32_t steps = 0;
  std::string reason;
  std::optional<uint64_t> first_index;
};

struct Timings {
  // Steps and phases. At one time, steps come first, by number.
  std::vector<Timing> by_time;
  std::optional<LoopFacts> loop;
  std::optional<std::string> plan;  // A serialized TracePlan.
  std::optional<CaptureAnswer> capture;
  std::optional<Heartbeat> heartbeat;
};

absl::StatusOr<Timings> ReadTimings(const Envelope& envelope,
                                    const Options& options,
                                    const ImportLimits& limits, Present now);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_TIMINGS_H_
