// The op table as a pprof profile, whose stacks are name scopes.
#ifndef STEPSCOPE_CORE_VIEWS_PPROF_H_
#define STEPSCOPE_CORE_VIEWS_PPROF_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "stepscope/v1/op_table.pb.h"

namespace stepscope {

using OpTablePages = absl::FunctionRef<absl::StatusOr<v1::GetOpTableResponse>(
    const v1::GetOpTableRequest&)>;

// A gzipped profile.proto of every row that `request` selects. It sets the
// request's order and paging, and asks `get_page` for each page.
absl::StatusOr<std::string> Pprof(v1::GetOpTableRequest request,
                                  OpTablePages get_page);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_PPROF_H_
