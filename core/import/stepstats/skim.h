// Steps repeat themselves. Skimming an executor's node reads only what differs
// from step to step, and hashes the rest, so that whoever has met that hash
// before need not decode the node.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_SKIM_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_SKIM_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "core/import/stepstats/allocator_tracker.h"

namespace stepscope::stepstats {

struct Skimmed {
  int64_t start_us = 0;
  int64_t duration_us = 0;  // From 0 to a day.
  uint64_t digest = 0;
};

// `bytes` is a NodeExecStats inside `part`. Nothing if it is in any way out of
// the ordinary. Either way it tells `allocators` of memory: rewind them before
// decoding the node too.
std::optional<Skimmed> Skim(std::string_view part, std::string_view bytes,
                            AllocatorTracker& allocators);

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_SKIM_H_
