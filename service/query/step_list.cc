#include "service/query/step_list.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/views/paging.h"
#include "service/query/selection.h"
#include "service/query/slowest_steps.h"
#include "service/query/step_bookmark.h"
#include "service/query/step_rows.h"

namespace stepscope {
namespace {

constexpr uint32_t kDefaultPageSize = 1000;
constexpr uint32_t kMaxPageSize = 10'000;
// A row of the reply, and the same in the largest format.
constexpr size_t kReplyBytesPerRow = 1 << 10;

absl::StatusOr<std::vector<StepRow>> ReadSlowest(Transaction& transaction,
                                                 const Selection& selection,
                                                 Range range, size_t count,
                                                 StepRowReader& reader) {
  std::vector<ListedEntry> slowest;
  for (const SelectedRun& run : selection.runs) {
    ASSIGN_OR_RETURN(const std::vector<ListedEntry> own,
                     ReadLeadingSteps(transaction, selection, run, run.ids(),
                                      range, RankBy::kDuration, count));
    const auto middle = slowest.insert(slowest.end(), own.begin(), own.end());
    std::ranges::inplace_merge(
        slowest, middle, std::greater(),
        [](const ListedEntry& listed) { return listed.entry.duration_ps; });
    slowest.resize(std::min(slowest.size(), count));
  }
  std::vector<StepRow> rows;
  for (const ListedEntry& listed : slowest) {
    ASSIGN_OR_RETURN(rows.emplace_back(), reader.RowOf(listed));
  }
  return rows;
}

absl::Status ReadPage(Context& context, Transaction& transaction,
                      const Selection& selection,
                      const v1::ListStepsRequest& request,
                      StepBookmark bookmark, v1::ListStepsResponse& response) {
  Range range = selection.range.value_or(Range());
  if (selection.range) *response.mutable_range() = ToTimeRange(range);
  const int64_t kept_from_us = selection.calendar.StepsKeptFromUs();
  selection.NoteExpiry(kept_from_us, *response.mutable_notes());
  range.start_us = std::max(range.start_us, kept_from_us);

  Activity all;
  for (const SelectedRun& run : selection.runs) all.Merge(run.row.activity);
  // A small run is a small query, whatever the request allows.
  const size_t size = std::min<uint64_t>(
      all.traced_steps + all.timed_steps,
      request.page_size() == 0
          ? kDefaultPageSize
          : std::min(request.page_size(),
                     request.slowest() ? kDefaultPageSize : kMaxPageSize));
  RETURN_IF_ERROR(context.reserve_memory(size * kReplyBytesPerRow));
  StepRowReader reader(context, transaction, selection, bookmark, range,
                       request.newest_first());
  // One more tells whether there is another page.
  ASSIGN_OR_RETURN(const std::vector<StepRow> rows,
                   request.slowest() ? ReadSlowest(transaction, selection,
                                                   range, size, reader)
                                     : reader.Read(size + 1));
  const size_t given = ReplyBudget().Append(
      std::min(size, rows.size()), *response.mutable_steps(),
      [&](size_t i, v1::StepRow& out) { FillStepRow(rows[i], out); });
  if (!request.slowest() && given > 0 && given < rows.size()) {
    bookmark.last = rows[given - 1].listed.place().As<std::string>();
    response.set_next_page_token(bookmark.Token());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ListStepsResponse> ListSteps(
    Context& context, const v1::ListStepsRequest& request) {
  if (request.slowest() &&
      (request.newest_first() || !request.page_token().empty())) {
    return absl::InvalidArgumentError(
        "slowest goes with neither newest_first nor a page_token");
  }
  std::optional<StepBookmark> bookmark;
  if (!request.page_token().empty()) {
    ASSIGN_OR_RETURN(bookmark, StepBookmark::Parse(request.page_token()));
  }
  v1::ListStepsResponse response;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(),
      request.slowest() ? ReadWorkers::kAlways : ReadWorkers::kIfFiltered,
      [&](Transaction& transaction, const Selection& selection) {
        return ReadPage(
            context, transaction, selection, request,
            bookmark ? *bookmark : StepBookmark::Start(selection.runs),
            response);
      }));
  return response;
}

}  // namespace stepscope
