// What the `device` of a DeviceStepStats says about its nodes.
#ifndef STEPSCOPE_CORE_IMPORT_STEPSTATS_LANE_NAME_H_
#define STEPSCOPE_CORE_IMPORT_STEPSTATS_LANE_NAME_H_

#include <cstdint>
#include <string_view>

namespace stepscope::stepstats {

enum class LaneRole : uint8_t {
  kExecutor,     // A node for each op that ran.
  kHostThreads,  // /host:CPU
  kAllStreams,   // /stream:all
  kCopies,       // /memcpy
  kBareStream,   // /stream:, which is repeated nowhere.
  kOneStream,    // /stream:7
  kContext,      // /context#0/..., which repeats /stream:all.
  kSync,         // /sync: a host thread that waits.
};

// Whether lanes of this role time an accelerator's own work.
constexpr bool TimesDeviceWork(LaneRole role) {
  return role == LaneRole::kAllStreams || role == LaneRole::kCopies ||
         role == LaneRole::kBareStream || role == LaneRole::kOneStream;
}

// The parts are views of `text`, or constants; empty when it lacks them.
struct LaneName {
  explicit LaneName(std::string_view name);

  bool IsAccelerator() const;

  std::string_view text;
  LaneRole role;
  std::string_view task;         // "/job:ps/replica:0/task:0"
  std::string_view device_type;  // "GPU", for "/gpu:0" too.
  std::string_view index;        // "0"
  std::string_view activity;     // "MemcpyH2D" of "/stream:7<MemcpyH2D>".
};

}  // namespace stepscope::stepstats

#endif  // STEPSCOPE_CORE_IMPORT_STEPSTATS_LANE_NAME_H_
