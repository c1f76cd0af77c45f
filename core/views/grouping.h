#ifndef STEPSCOPE_CORE_VIEWS_GROUPING_H_
#define STEPSCOPE_CORE_VIEWS_GROUPING_H_

#include <array>
#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "core/model/op.h"
#include "core/views/aggregate.h"
#include "core/views/devices.h"
#include "core/views/rows.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// The rows that an op table's request asks for, in no particular order. Owns
// the names that the aggregate does not hold.
class Grouping {
 public:
  // Call once. Fails only if `workers` does.
  absl::Status Build(const v1::GetOpTableRequest& request,
                     const Aggregate& aggregate, WorkerAggregates workers);

  const std::vector<Row>& rows(Side side) const {
    return rows_[static_cast<size_t>(side)];
  }

 private:
  std::vector<Row>& mutable_rows(Side side) {
    return rows_[static_cast<size_t>(side)];
  }
  std::vector<Row> GroupOps(const v1::GetOpTableRequest& request,
                            const Aggregate& aggregate, Side side);
  absl::Status GroupWorkers(const std::vector<Side>& sides,
                            WorkerAggregates workers);

  std::array<std::vector<Row>, 2> rows_;
  DeviceClasses classes_;
  std::deque<std::string> kept_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_GROUPING_H_
