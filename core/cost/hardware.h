// What a device can do at best.
#ifndef STEPSCOPE_CORE_COST_HARDWARE_H_
#define STEPSCOPE_CORE_COST_HARDWARE_H_

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "core/model/op.h"

namespace stepscope {

namespace v1 {
class DeviceProperties;
}  // namespace v1

// Of one device. Each is finite and positive, or unknown.
struct Peaks {
  std::optional<double> In(Precision precision) const;

  std::optional<double> gflops_per_second;  // In 16 bits, or as it was pushed.
  std::optional<double> memory_gb_per_second;
  // Each Precision's rate over `gflops_per_second`; 0 when unknown.
  std::array<double, kPrecisions> ratios = {1, 1, 1, 1, 1, 1};
};

// Each peak comes from the first that gives it of: its explicit field, a table
// of accelerator models, and the device's architecture, clock and bandwidth.
// An explicit FLOP rate holds for every precision.
Peaks PeaksOf(const v1::DeviceProperties& device);

// As in TensorFlow's profiler: "CPU", "GPU", "Nvidia GPU (Volta)", or a TPU's
// model. Empty if `device` says nothing of its kind.
std::string DeviceTypeName(const v1::DeviceProperties& device);

// "Compute" or "Memory", by which side of the ridge point the work is on.
// "Unknown" if there is no work, or a peak is unknown.
std::string_view BoundBy(double flops, double bytes, const Peaks& peaks);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_COST_HARDWARE_H_
