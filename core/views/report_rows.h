// An aggregate as TensorFlow's StatSummarizer counts it, in whole microseconds.
#ifndef STEPSCOPE_CORE_VIEWS_REPORT_ROWS_H_
#define STEPSCOPE_CORE_VIEWS_REPORT_ROWS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/base/wide_int.h"
#include "core/stats/stats_calculator.h"
#include "core/views/aggregate.h"

namespace stepscope {

// All records of one name, on any device. Points into its aggregate.
struct ReportNode {
  double avg_us() const {
    return static_cast<double>(time_us) / static_cast<double>(calls);
  }
  double avg_bytes() const {
    return static_cast<double>(allocated_bytes) / static_cast<double>(calls);
  }

  std::string_view name;
  std::string_view type;  // Of its first record; `<>` if that has none.
  OpStats::First first;
  SeenValue newest_bytes;
  uint64_t calls = 0;
  Int128 time_us = 0;  // May be negative.
  Int128 allocated_bytes = 0;
};

// The nodes of one type in an average step. Each node's share is cut to an
// integer before it is added.
struct ReportType {
  std::string_view type;
  uint64_t nodes = 0;
  uint64_t calls = 0;
  Int128 time_us = 0;
  Int128 newest_bytes = 0;
};

// By name.
std::vector<ReportNode> ReportNodes(const Aggregate& aggregate);

// By time, with ties by type descending, as in TensorFlow. `steps` is above 0
// if there are nodes.
std::vector<ReportType> ReportTypes(const std::vector<ReportNode>& nodes,
                                    uint64_t steps);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_REPORT_ROWS_H_
