#ifndef STEPSCOPE_CORE_VIEWS_KERNEL_TABLE_H_
#define STEPSCOPE_CORE_VIEWS_KERNEL_TABLE_H_

#include "absl/status/statusor.h"
#include "core/views/aggregate.h"
#include "core/views/paging.h"
#include "stepscope/v1/op_detail.pb.h"

namespace stepscope {

// A row for each kernel, launch and op, by total time.
absl::StatusOr<v1::GetKernelTableResponse> KernelTable(
    const v1::GetKernelTableRequest& request, const Aggregate& aggregate,
    TableObserver* observer = nullptr);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_KERNEL_TABLE_H_
