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
#include "core/views/name_filter.h"
#include "core/views/row_labels.h"
#include "core/views/rows.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// The rows that an op table's request asks for, in no particular order. Owns
// the names that the aggregate does not hold.
class Grouping {
 public:
  // Call once. A scope that no op is in is NOT_FOUND. With `filter`, the rows
  // hold only the ops that it matches.
  absl::Status Build(const v1::GetOpTableRequest& request,
                     const Aggregate& aggregate, WorkerAggregates workers,
                     const NameFilter* filter = nullptr);

  const std::vector<Row>& rows(Side side) const {
    return rows_[static_cast<size_t>(side)];
  }
  const RowLabeller& labeller() const { return labeller_; }

 private:
  std::vector<Row>& mutable_rows(Side side) {
    return rows_[static_cast<size_t>(side)];
  }
  absl::Status GroupWorkers(const std::vector<Side>& sides,
                            WorkerAggregates workers);

  std::array<std::vector<Row>, 2> rows_;
  RowLabeller labeller_;
  std::deque<std::string> kept_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_GROUPING_H_
