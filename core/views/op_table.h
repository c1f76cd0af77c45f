#ifndef STEPSCOPE_CORE_VIEWS_OP_TABLE_H_
#define STEPSCOPE_CORE_VIEWS_OP_TABLE_H_

#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "core/views/paging.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

// The page of the main table that `request` asks for; docs/columns.md explains
// its figures. `workers` is called only to group by worker. A request that
// makes no sense is INVALID_ARGUMENT.
absl::StatusOr<v1::GetOpTableResponse> OpTable(
    const v1::GetOpTableRequest& request, const Aggregate& aggregate,
    WorkerAggregates workers, TableObserver* observer = nullptr);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_OP_TABLE_H_
