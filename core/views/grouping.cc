#include "core/views/grouping.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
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
namespace {

std::string_view OrUnknown(std::string_view name) {
  return name.empty() ? "(unknown)" : name;
}

// The scope is all of a name's segments but the last. `depth` is above 0.
std::string_view NameScope(std::string_view name, uint32_t depth) {
  size_t end = 0;
  for (; depth > 0; --depth) {
    const size_t slash = name.find('/', end + 1);
    if (slash == std::string_view::npos) break;
    end = slash;
  }
  return end == 0 ? "(root)" : name.substr(0, end);
}

}  // namespace

absl::Status Grouping::Build(const v1::GetOpTableRequest& request,
                             const Aggregate& aggregate,
                             WorkerAggregates workers) {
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
      mutable_rows(side) = GroupOps(request, aggregate, side);
  }
  for (const Side side : sides) {
    if (request.exclude_idle() || rows(side).empty()) continue;
    mutable_rows(side).push_back(IdleRow(aggregate, side));
  }
  return absl::OkStatus();
}

std::vector<Row> Grouping::GroupOps(const v1::GetOpTableRequest& request,
                                    const Aggregate& aggregate, Side side) {
  switch (request.group_by()) {
    case v1::GROUP_BY_TYPE:
      return GroupRows(aggregate, side, [&](const Op& op) {
        return OrUnknown(TypeOf(op, aggregate.graph));
      });
    case v1::GROUP_BY_NAME_SCOPE:
      return GroupRows(aggregate, side, [&](const Op& op) {
        return NameScope(op.name, std::max(request.scope_depth(), 1U));
      });
    case v1::GROUP_BY_DEVICE:
      return GroupRows(aggregate, side,
                       [](const Op& op) { return OrUnknown(op.device); });
    case v1::GROUP_BY_DEVICE_CLASS:
      return GroupRows(aggregate, side,
                       [this](const Op& op) { return classes_.Of(op.device); });
    default:
      return OpRows(aggregate, side);
  }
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
          std::optional<Row> row = WholeSide(own, side);
          if (!row) continue;
          row->name = kept_.emplace_back(absl::StrCat(run, "/", worker));
          row->type = kept_.emplace_back(row->type);
          row->Detach();
          mutable_rows(side).push_back(*std::move(row));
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
