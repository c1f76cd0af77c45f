#include "client/cli/commands/export.h"

#include <cstdio>
#include <utility>

#include "core/views/pprof.h"

namespace stepscope::cli {

absl::StatusOr<Output> Export(const Query& query,
                              const v1::GetOpTableRequest& request,
                              const std::string& path) {
  if (path.empty() && SizeOfTerminal(stdout)) {
    return absl::InvalidArgumentError(
        "a pprof profile is binary; give --output PATH, or redirect it");
  }
  v1::GetOpTableRequest selected = request;
  *selected.mutable_selector() = query.selector;
  Notes notes;
  ASSIGN_OR_RETURN(std::string profile,
                   Pprof(selected, [&](const v1::GetOpTableRequest& page) {
                     auto reply =
                         Ask<v1::GetOpTableResponse>(query, "GetOpTable", page);
                     if (reply.ok()) notes = reply->notes();
                     return reply;
                   }));
  return PresentFile(std::move(profile), notes, path);
}

}  // namespace stepscope::cli
