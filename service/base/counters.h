// What the process counts about itself, for /metrics. Thread-safe.
#ifndef STEPSCOPE_SERVICE_BASE_COUNTERS_H_
#define STEPSCOPE_SERVICE_BASE_COUNTERS_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace prometheus {
struct MetricFamily;
}

namespace stepscope {

// One acknowledgement. A good one costs one atomic addition.
void CountPush(const absl::Status& status, bool duplicate);

// Any other call. `transport` and `method` never come from the client.
void CountRequest(std::string_view transport, std::string_view method,
                  absl::StatusCode code, absl::Duration took);

void CountCommit(absl::Duration took);

enum class Gauge : uint8_t {
  kQueueLength,
  kMemoryBytes,
  kConnections,
  kReloadFailing,
  // These have no label.
  kStoreSizeBytes,
  kStoreFreeBytes,
  kStoreReserveBytes,
  kStoreDamaged
};

// A series appears once it is first set or watched.
void SetGauge(Gauge gauge, size_t value, std::string_view label = "");

// While it exists, each scrape calls `read`. Declare it after what that uses.
class GaugeWatch {
 public:
  GaugeWatch(Gauge gauge, std::string_view label, std::function<size_t()> read);
  GaugeWatch(const GaugeWatch&) = delete;
  GaugeWatch& operator=(const GaugeWatch&) = delete;
  ~GaugeWatch();
};

std::vector<prometheus::MetricFamily> CollectCounters();

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_BASE_COUNTERS_H_
