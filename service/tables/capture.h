// A request for all of a run's workers to trace a few steps. It lives in their
// rows, so that any replica can take it, pass it on and report on it.
#ifndef STEPSCOPE_SERVICE_TABLES_CAPTURE_H_
#define STEPSCOPE_SERVICE_TABLES_CAPTURE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace stepscope {

// A run's newest.
struct Capture {
  static constexpr uint32_t kMostSteps = 32;

  uint64_t id = 0;  // From 1; 0 if there never was one.
  uint32_t steps = 0;
  bool stack = false;
  int64_t requested_us = 0;
  std::optional<uint64_t> first_index;
  std::vector<int64_t> numbers;  // Of the steps that are stored, ascending.

  friend bool operator==(const Capture&, const Capture&) = default;
};

// One worker's part in a capture.
struct CaptureShare {
  uint64_t id = 0;
  std::optional<uint32_t> granted_steps;  // Unset until it answers.
  uint32_t stored_steps = 0;
  std::string reason;

  friend bool operator==(const CaptureShare&, const CaptureShare&) = default;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_TABLES_CAPTURE_H_
