#include "core/views/kernel_table.h"

#include <cstddef>
#include <vector>

#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/views/kernels.h"
#include "core/views/name_filter.h"
#include "core/views/notes.h"
#include "core/views/paging.h"

namespace stepscope {

absl::StatusOr<v1::GetKernelTableResponse> KernelTable(
    const v1::GetKernelTableRequest& request, const Aggregate& aggregate,
    TableObserver* observer) {
  ASSIGN_OR_RETURN(const NameFilter filter,
                   NameFilter::Compile(request.name_filter()));
  ASSIGN_OR_RETURN(
      const Page page,
      Page::Parse(request.page_size(), request.page_token(), observer));
  std::vector<Kernel> kernels = RankedKernels(aggregate);
  std::erase_if(kernels, [&](const Kernel& kernel) {
    return !filter.Matches(kernel.op->kernel) &&
           !filter.Matches(kernel.op->name);
  });

  v1::GetKernelTableResponse reply;
  reply.set_steps(aggregate.stats.summary().traced_steps());
  reply.set_total_rows(kernels.size());
  AddAggregateNotes(aggregate, *reply.mutable_notes());
  reply.set_next_page_token(page.Append(kernels.size(), *reply.mutable_rows(),
                                        *reply.mutable_notes(),
                                        [&](size_t index, v1::KernelRow& out) {
                                          FillKernelRow(kernels[index], out);
                                        }));
  return reply;
}

}  // namespace stepscope
