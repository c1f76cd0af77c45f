#ifndef STEPSCOPE_CORE_RECORD_TIMING_H_
#define STEPSCOPE_CORE_RECORD_TIMING_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace stepscope {

// A stretch of a worker's time as it measured it: a step, traced or not, or a
// phase. StepTiming in ingest.proto describes the fields.
struct Timing {
  enum Part : uint8_t { kBetween, kCollection, kCompilation, kShared, kParts };

  // What a step has of the wall clock.
  int64_t own_ps() const { return duration_ps - parts_ps[kShared]; }
  // What is held against other steps. A wait for input is a matter of its own.
  int64_t work_ps() const { return duration_ps - input_ps.value_or(0); }
  bool IsPossible() const {
    const auto fits = [&](int64_t ps) { return 0 <= ps && ps <= duration_ps; };
    return fits(input_ps.value_or(0)) && std::ranges::all_of(parts_ps, fits);
  }

  int64_t time_us = 0;
  std::optional<int64_t> number;
  int64_t duration_ps = 0;
  std::optional<int64_t> examples;
  std::optional<int64_t> tokens;
  std::optional<int64_t> input_ps;
  std::array<int64_t, kParts> parts_ps{};
  bool ran_optimizer = false;
  bool is_phase = false;
  std::string label;  // A phase's name, or a step's location.
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_RECORD_TIMING_H_
