#ifndef STEPSCOPE_CORE_BASE_LIMIT_ERROR_H_
#define STEPSCOPE_CORE_BASE_LIMIT_ERROR_H_

#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"

namespace stepscope {

inline constexpr std::string_view kLimitPayload = "stepscope/limit";

// `status`, with the limit that `flag` sets as its cause.
inline absl::Status CausedBy(std::string_view flag, absl::Status status) {
  status.SetPayload(kLimitPayload, absl::Cord(flag));
  return status;
}

// The error for passing a limit, which names it, its value and its flag:
// "the step passes the limit of 5000000 events (--max-step-events)".
inline absl::Status LimitError(std::string_view subject, uint64_t limit,
                               std::string_view unit, std::string_view flag) {
  return CausedBy(flag, absl::ResourceExhaustedError(
                            absl::StrCat(subject, " passes the limit of ",
                                         limit, " ", unit, " (", flag, ")")));
}

// Whether `status` is CausedBy `flag`.
inline bool PassesLimit(const absl::Status& status, std::string_view flag) {
  return status.GetPayload(kLimitPayload) == flag;
}

// `status` with other words, and with its cause.
inline absl::Status Reworded(const absl::Status& status,
                             std::string_view message) {
  absl::Status reworded(status.code(), message);
  if (auto flag = status.GetPayload(kLimitPayload))
    reworded.SetPayload(kLimitPayload, *std::move(flag));
  return reworded;
}

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_BASE_LIMIT_ERROR_H_
