#ifndef STEPSCOPE_SERVICE_HTTP_OPTIONS_H_
#define STEPSCOPE_SERVICE_HTTP_OPTIONS_H_

#include <cstddef>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "service/metrics/options.h"

namespace stepscope {

// Each has a flag.
struct HttpOptions {
  size_t max_connections = 256;
  absl::Duration timeout = absl::Minutes(1);
  // What a server without tokens answers to, besides localhost and addresses.
  std::vector<std::string> hosts;
  MetricsOptions metrics;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_OPTIONS_H_
