// Tells from heartbeats alone whether a launch runs, hangs or has died, and of
// what. docs/ranks.md gives the rules.
#ifndef STEPSCOPE_CORE_ANALYSIS_LAUNCH_STATE_H_
#define STEPSCOPE_CORE_ANALYSIS_LAUNCH_STATE_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/analysis/attempts.h"
#include "core/record/pulse.h"

namespace stepscope {

// One process of a launch.
struct Process {
  size_t worker = 0;
  int64_t start_us = 0;
  const Pulse* pulse = nullptr;
};

// By worker, and then oldest first.
using Launch = std::vector<Process>;

// The attempts, as their heartbeats show them: also those that ended no step.
// Oldest first. They point into `workers`' stints.
std::vector<Launch> LaunchesOf(std::span<const WorkerStints> workers);

// Processes go by their index in the launch.
struct LaunchState {
  // A process that ended badly or fell silent, and not because of another.
  struct Death {
    size_t process = 0;
    int64_t time_us = 0;
    bool others_went_on = false;
    size_t companions = 0;  // Lost with it, if the rest went on.
  };

  static LaunchState Of(const Launch& launch, int64_t now_us);

  // Nothing but a new heartbeat can change it.
  bool is_final() const {
    return std::ranges::none_of(states, [](RunState own) {
      return own == RunState::kRunning || own == RunState::kHung;
    });
  }

  RunState state = RunState::kNone;
  std::vector<RunState> states;
  // Those that hang, or did before they ended. Empty if there is no hang.
  std::vector<size_t> stuck;
  // One that is overdue and within its limit, for which others may wait.
  std::optional<size_t> awaited;
  // The oldest first. Only the last may have stopped the launch.
  std::vector<Death> deaths;
  // All were told to stop, as by Ctrl-C or a scheduler.
  bool was_cancelled = false;
};

PeerFault FaultOf(const Pulse& pulse);
// For its peers, or did when it ended.
bool Waits(const Pulse& pulse);
bool WasToldToStop(const Pulse& pulse);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LAUNCH_STATE_H_
