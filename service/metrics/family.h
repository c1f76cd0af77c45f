#ifndef STEPSCOPE_SERVICE_METRICS_FAMILY_H_
#define STEPSCOPE_SERVICE_METRICS_FAMILY_H_

#include <string>
#include <utility>
#include <vector>

#include "prometheus/metric_family.h"

namespace stepscope {

using MetricLabels = std::vector<prometheus::ClientMetric::Label>;

// Adds a value to a family of gauges or of counters.
inline void AddSeries(prometheus::MetricFamily& family, double value,
                      MetricLabels labels = {}) {
  family.metric.push_back(
      {.label = std::move(labels), .counter = {value}, .gauge = {value}});
}

inline prometheus::MetricFamily OneSeries(std::string name, std::string help,
                                          double value,
                                          MetricLabels labels = {}) {
  const auto type = name.ends_with("_total") ? prometheus::MetricType::Counter
                                             : prometheus::MetricType::Gauge;
  prometheus::MetricFamily family{std::move(name), std::move(help), type, {}};
  AddSeries(family, value, std::move(labels));
  return family;
}

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_METRICS_FAMILY_H_
