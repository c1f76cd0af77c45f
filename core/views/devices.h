// What an aggregate's devices are, and what they can do.
#ifndef STEPSCOPE_CORE_VIEWS_DEVICES_H_
#define STEPSCOPE_CORE_VIEWS_DEVICES_H_

#include <string>
#include <string_view>

#include "absl/container/node_hash_map.h"
#include "core/cost/hardware.h"
#include "core/model/op.h"
#include "core/stats/step_summary.h"
#include "core/views/aggregate.h"

namespace stepscope {

// A worker describes one device, so only one side has peaks.
struct Hardware {
  static Hardware Of(const Aggregate& aggregate);

  Peaks PeaksOn(Side side) const {
    return side == described_side ? peaks : Peaks{};
  }

  // Such as "CPU" or "Nvidia GPU (Hopper)".
  std::string device_type;
  Side described_side = Side::kHost;
  Peaks peaks;
};

// The share of the steps' time that is unknown.
double UnknownTimeShare(const StepSummary& steps);

// Whether some of the steps' own work is missing. Other unknown time lies at
// the edges of a trace.
bool LacksDeviceEvents(const Aggregate& aggregate);

// Whether so many kernels are lost that it is not known what hides what.
bool LostManyKernels(const Aggregate& aggregate);

// Remembers DeviceClass: many ops share a few devices.
class DeviceClasses {
 public:
  // The result lasts as long as this object.
  std::string_view Of(std::string_view device);

 private:
  absl::node_hash_map<std::string, std::string> classes_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_DEVICES_H_
