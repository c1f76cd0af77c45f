#include "core/views/devices.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/model/anomalies.h"
#include "core/model/device_name.h"
#include "core/views/conversions.h"

namespace stepscope {
namespace {

// The type in the least of the device side's names; nothing for a CPU job.
std::optional<std::string> AcceleratorType(const Aggregate& aggregate) {
  std::optional<std::string_view> least;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    const Op& op = aggregate.catalog.op(id);
    if (op.side != Side::kDevice || !InTables(op.shown_in)) continue;
    if (!least || op.device < *least) least = op.device;
  }
  if (least) return DeviceType(*least).value_or("GPU");
  const Anomalies& anomalies = aggregate.stats.anomalies();
  if (anomalies[Anomaly::kUnknownDeviceEvents] > 0) return "Accelerator";
  if (anomalies[Anomaly::kDeviceNotRecorded] > 0) return "GPU";
  return std::nullopt;
}

}  // namespace

Hardware Hardware::Of(const Aggregate& aggregate) {
  const std::optional<std::string> accelerator = AcceleratorType(aggregate);
  Hardware hardware{.device_type = accelerator.value_or("CPU")};
  if (aggregate.device == nullptr) return hardware;

  hardware.peaks = PeaksOf(*aggregate.device);
  const std::string described = DeviceTypeName(*aggregate.device);
  if (described.empty()) {
    hardware.described_side = accelerator ? Side::kDevice : Side::kHost;
  } else if (described != "CPU") {
    hardware.described_side = Side::kDevice;
    hardware.device_type = described;
  }
  return hardware;
}

double UnknownTimeShare(const StepSummary& steps) {
  return Ratio(steps.unknown_ps(), steps.traced_ps.stat().sum()).value_or(0);
}

bool LacksDeviceEvents(const Aggregate& aggregate) {
  const Anomalies& anomalies = aggregate.stats.anomalies();
  return anomalies[Anomaly::kKernelsLost] > 0 ||
         anomalies[Anomaly::kDeviceNotRecorded] > 0 ||
         anomalies[Anomaly::kUnknownDeviceEvents] > 0;
}

bool LostManyKernels(const Aggregate& aggregate) {
  constexpr uint64_t kLeastKeptPerLost = 20;
  const uint64_t lost = aggregate.stats.anomalies()[Anomaly::kKernelsLost];
  if (lost == 0) return false;
  uint64_t kernels = 0;
  for (const auto& [id, stats] : aggregate.stats.ops()) {
    if (aggregate.catalog.op(id).shown_in == ShownIn::kKernels)
      kernels += stats.occurrences();
  }
  return lost > kernels / kLeastKeptPerLost;
}

std::string_view DeviceClasses::Of(std::string_view device) {
  const auto [entry, added] = classes_.try_emplace(device);
  if (added) entry->second = DeviceClass(device);
  return entry->second;
}

}  // namespace stepscope
