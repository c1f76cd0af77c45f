// What `stepscope run` says of a run that has ended.
#ifndef STEPSCOPE_CLIENT_CLI_RUN_VERDICT_H_
#define STEPSCOPE_CLIENT_CLI_RUN_VERDICT_H_

#include "absl/status/status.h"
#include "client/cli/commands/query.h"
#include "client/cli/render/page.h"

namespace stepscope::cli {

// `query` selects one run. After an error, `page` has what came before it.
absl::Status DrawVerdict(const Query& query, Page& page);

}  // namespace stepscope::cli

#endif  // STEPSCOPE_CLIENT_CLI_RUN_VERDICT_H_
