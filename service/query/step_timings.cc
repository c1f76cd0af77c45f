#include "service/query/step_timings.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/record/stint.h"
#include "service/query/step_bookmark.h"
#include "service/query/step_rows.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

// A run with more steps is searched by halving, and not read whole.
constexpr uint64_t kFewSteps = 100'000;
// Workers reach a step at nearly the same time.
constexpr int64_t kNearUs = 2 * kUsPerMinute;

// Of one step, within that time.
constexpr size_t kMostAttempts = 4;

// Steps are stored by time. Within an attempt, their numbers rise with it.
class StepFinder {
 public:
  StepFinder(Context& context, Transaction& transaction,
             const Selection& selection, const SelectedRun& run, int64_t number)
      : context_(context),
        transaction_(transaction),
        selection_{.runs = {run}, .skip_warmup = selection.skip_warmup},
        bookmark_(StepBookmark::Start(selection_.runs)),
        number_(number),
        asked_(
            Intersection(selection.range.value_or(Range()),
                         {.start_us = selection.calendar.StepsKeptFromUs()})) {}

  // Each worker's newest, or that nearest to `near_us`.
  absl::StatusOr<std::vector<v1::StepRow>> ReadIn(
      Range range, std::optional<int64_t> near_us = std::nullopt) {
    StepRowReader reader(context_, transaction_, selection_, bookmark_,
                         Intersection(range, asked_), /*backwards=*/true);
    reader.PickStep(number_);
    const size_t attempts = near_us ? kMostAttempts : 1;
    ASSIGN_OR_RETURN(std::vector<StepRow> rows,
                     reader.Read(attempts * selection_.runs[0].workers.size()));
    if (near_us) {
      std::ranges::stable_sort(rows, {}, [&](const StepRow& row) {
        return std::abs(row.listed.entry.time_us - *near_us);
      });
    }
    std::vector<v1::StepRow> newest;
    absl::flat_hash_set<int64_t> seen;
    for (const StepRow& row : rows) {
      if (seen.insert(row.listed.worker->id).second)
        FillStepRow(row, newest.emplace_back());
    }
    std::ranges::stable_sort(newest, std::greater(), &v1::StepRow::duration_us);
    return newest;
  }

  absl::StatusOr<std::vector<v1::StepRow>> Search(Range attempt) {
    attempt = Intersection(attempt, asked_);
    while (attempt.end_us - attempt.start_us > kNearUs) {
      const int64_t middle_us = std::midpoint(attempt.start_us, attempt.end_us);
      StepRowReader reader(context_, transaction_, selection_, bookmark_,
                           {middle_us, attempt.end_us}, /*backwards=*/false);
      ASSIGN_OR_RETURN(const std::vector<StepRow> next, reader.Read(1));
      const bool is_earlier =
          next.empty() || next[0].listed.entry.number > number_;
      (is_earlier ? attempt.end_us : attempt.start_us) = middle_us;
    }
    if (attempt.empty()) return std::vector<v1::StepRow>();
    return ReadIn({attempt.start_us - kNearUs, attempt.end_us + kNearUs});
  }

 private:
  Context& context_;
  Transaction& transaction_;
  const Selection selection_;
  const StepBookmark bookmark_;
  const int64_t number_;
  const Range asked_;
};

}  // namespace

absl::StatusOr<std::vector<v1::StepRow>> ReadRowsOfStep(
    Context& context, Transaction& transaction, const Selection& selection,
    const SelectedRun& run, int64_t number, std::optional<Range> times) {
  StepFinder finder(context, transaction, selection, run, number);
  const Activity& activity = run.row.activity;
  if (times)
    return finder.ReadIn({times->start_us - kNearUs, times->end_us + kNearUs},
                         times->start_us);
  if (activity.traced_steps + activity.timed_steps <= kFewSteps)
    return finder.ReadIn(Range());
  const WorkerRow& busiest = *std::ranges::max_element(
      run.workers, {},
      [](const WorkerRow& worker) { return worker.activity.timed_steps; });
  if (busiest.stints.empty())
    return finder.Search({activity.first_time_us, activity.last_time_us + 1});
  std::vector<v1::StepRow> rows;
  for (const Stint& stint : busiest.stints | std::views::reverse) {
    if (!rows.empty() || stint.last_number < number) continue;
    ASSIGN_OR_RETURN(
        rows, finder.Search({stint.first_step_us, stint.last_step_us + 1}));
  }
  return rows;
}

}  // namespace stepscope
