#ifndef STEPSCOPE_CORE_ANALYSIS_LAUNCH_REPORT_H_
#define STEPSCOPE_CORE_ANALYSIS_LAUNCH_REPORT_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/analysis/launch_state.h"
#include "stepscope/v1/heartbeat.pb.h"

namespace stepscope {

// A launch with all that its processes have said. Each list is by process.
struct LaunchReport {
  const Pulse& pulse(size_t process) const { return *launch[process].pulse; }
  // Where it is stalled or ended, the innermost first. May be empty.
  const google::protobuf::RepeatedPtrField<v1::StackFrame>& FramesOf(
      size_t process) const;
  // "read_shard (data.py:41)": the innermost line of the job's own, or else the
  // innermost. Empty without a stack.
  std::string LocationOf(size_t process) const;
  // The same to end a clause with: " in `read_shard` (data.py:41)".
  std::string PlaceOf(size_t process) const;
  // Its oldest unfinished collective, or null.
  const v1::PendingCollective* OldestOf(size_t process) const;
  // "rank-2", "rank-2 and rank-9", or the first few "and 5 others".
  std::string NamesOf(std::span<const size_t> processes) const;

  Launch launch;
  LaunchState state;
  std::vector<std::string_view> names;
  std::vector<v1::Stall> stalls;
  std::vector<v1::Ending> endings;
  int64_t now_us = 0;
};

// "all_reduce 1,204 of group dp".
std::string CollectiveInWords(const v1::PendingCollective& pending);
// "38 s", "5 min" or "2.50 h".
std::string AgeInWords(int64_t age_us);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_ANALYSIS_LAUNCH_REPORT_H_
