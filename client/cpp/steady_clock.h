#ifndef STEPSCOPE_CLIENT_CPP_STEADY_CLOCK_H_
#define STEPSCOPE_CLIENT_CPP_STEADY_CLOCK_H_

#include <chrono>

#include "absl/time/time.h"

namespace stepscope::push_internal {

// For pauses and timeouts, which a leap of the wall clock must neither end nor
// stretch. It tells no date.
inline absl::Time SteadyNow() {
  return absl::UnixEpoch() +
         absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

}  // namespace stepscope::push_internal

#endif  // STEPSCOPE_CLIENT_CPP_STEADY_CLOCK_H_
