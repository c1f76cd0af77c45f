// The wire format of StepStats. Agrees with protobuf on every valid message.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "core/import/limits.h"
#include "core/import/piece_reader.h"
#include "core/import/stepstats/allocator_tracker.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/record.h"
#include "core/model/step.h"

namespace stepscope::stepstats {

// A DeviceStepStats whose records are not yet decoded.
struct EncodedLane {
  LaneName name;
  std::string_view bytes;
  std::string_view part;  // The StepStats that holds `bytes`.
  PieceReader scattered;  // In place of those two: its fields after the name.
  // How many it has; if it is scattered, how many it may have.
  size_t records = 0;
};

// Replaces `lanes` with those of `parts` that have records, in order. Applies
// the event limit.
absl::Status ListLanes(std::span<const std::string_view> parts,
                       const ImportLimits& limits,
                       std::vector<EncodedLane>& lanes);

// The same for a StepStats in pieces, with names that `step` keeps. False
// unless it is as protobuf's writers make it.
bool ListScatteredLanes(Pieces pieces, const ImportLimits& limits, Step& step,
                        std::vector<EncodedLane>& lanes);

// Calls `visit` for each record of `lane`, in order. Appends their outputs and
// dimensions to `step`, and tells `allocators` of their memory. Given
// `skim_into_lane`, ordinary records become deferred events of it instead.
absl::Status DecodeRecords(const EncodedLane& lane, const ImportLimits& limits,
                           Step& step, AllocatorTracker& allocators,
                           absl::FunctionRef<void(const Record&)> visit,
                           uint32_t skim_into_lane = kNoIndex);

// Decodes a record that was skimmed, and appends its outputs to `step`.
absl::Status DecodeSkimmed(std::string_view bytes, int max_nesting, Step& step,
                           Record& record);

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_DECODER_H_
