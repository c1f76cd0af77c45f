#ifndef STEPSCOPE_CORE_RECORD_PULSE_H_
#define STEPSCOPE_CORE_RECORD_PULSE_H_

#include <cstdint>
#include <optional>
#include <string>

namespace stepscope {

// As v1::RunState.
enum class RunState : uint8_t {
  kNone,
  kRunning,
  kHung,
  kFinished,
  kFailed,
  kKilled,
  kSilent,
};

// As v1::PeerFault.
enum class PeerFault : uint8_t { kNone, kLost, kTimedOut };

// What a process's heartbeats have told, but for its stacks: see
// heartbeat.proto. Times are by the server's clock.
struct Pulse {
  // See v1::Stall.
  struct Stall {
    bool is_past_limit() const { return limit_us > 0 && still_us > limit_us; }

    int64_t still_us = 0;
    int64_t limit_us = 0;
    bool waits = false;  // For its peers.
  };
  // See v1::Ending.
  struct Ending {
    RunState state = RunState::kFinished;
    int64_t time_us = 0;
    uint32_t signal = 0;
    PeerFault peer_fault = PeerFault::kNone;
  };

  int64_t uptime_us = 0;
  int64_t first_heard_us = 0;
  int64_t heard_us = 0;
  int64_t period_us = 0;
  uint64_t steps = 0;
  std::optional<int64_t> step;
  int64_t stepped_us = 0;    // When its last step ended.
  int64_t recovered_us = 0;  // When its last stall did, or 0.
  std::string phase;
  std::optional<Stall> stall;  // It outlasts an ending in the same step.
  std::optional<Ending> ending;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_PULSE_H_
