#include "core/views/grouping.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"

namespace stepscope {

absl::Status Grouping::Build(const v1::GetOpTableRequest& request,
                             const Aggregate& aggregate,
                             WorkerAggregates workers,
                             const NameFilter* filter) {
  ASSIGN_OR_RETURN(labeller_, RowLabeller::For(request));
  if (filter != nullptr) labeller_.PickMatches(*filter);
  std::vector<Side> sides;
  for (const Side side : kSidesInTableOrder) {
    if (request.side() == v1::SIDE_UNSPECIFIED ||
        request.side() == ToProto(side))
      sides.push_back(side);
  }
  if (request.group_by() == v1::GROUP_BY_WORKER) {
    RETURN_IF_ERROR(GroupWorkers(sides, workers));
  } else {
    for (const Side side : sides)
      mutable_rows(side) = LabelledRows(aggregate, side, labeller_);
  }
  if (filter != nullptr) return absl::OkStatus();
  // Idle time is in no scope, and is not kept apart for steps with frames.
  if (!labeller_.CoversAll(aggregate))
    return labeller_.CheckScope({&aggregate});
  for (const Side side : sides) {
    if (request.exclude_idle() || rows(side).empty()) continue;
    mutable_rows(side).push_back(IdleRow(aggregate, side));
  }
  return absl::OkStatus();
}

absl::Status Grouping::GroupWorkers(const std::vector<Side>& sides,
                                    WorkerAggregates workers) {
  // Rows start out named "run/worker", and lose the run if all share it.
  std::optional<std::string> first_run;
  bool several_runs = false;
  RETURN_IF_ERROR(workers(
      [&](std::string_view run, std::string_view worker, const Aggregate& own) {
        if (!first_run) first_run = run;
        several_runs |= run != *first_run;
        for (const Side side : sides) {
          for (Row& row : LabelledRows(own, side, labeller_)) {
            row.name = kept_.emplace_back(absl::StrCat(run, "/", worker));
            row.type = kept_.emplace_back(row.type);
            row.Detach();
            mutable_rows(side).push_back(std::move(row));
          }
        }
      }));
  if (!first_run || several_runs) return absl::OkStatus();
  for (const Side side : sides) {
    for (Row& row : mutable_rows(side))
      row.name.remove_prefix(first_run->size() + 1);
  }
  return absl::OkStatus();
}

}  // namespace stepscope
