// Reads a dump of PyTorch's Flight Recorder, as JSON.
#ifndef STEPSCOPE_CORE_IMPORT_FLIGHT_RECORDER_H_
#define STEPSCOPE_CORE_IMPORT_FLIGHT_RECORDER_H_

#include <string_view>

#include "absl/status/status.h"
#include "stepscope/v1/heartbeat.pb.h"

namespace stepscope {

// Adds its unfinished entries to `recorder`, in their order.
absl::Status ReadFlightRecorder(std::string_view json, v1::Recorder& recorder);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_IMPORT_FLIGHT_RECORDER_H_
