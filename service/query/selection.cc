#include "service/query/selection.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "core/model/text.h"
#include "core/views/conversions.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

std::string NotFoundMessage(std::string_view what, std::string_view wanted,
                            std::span<const std::string> known) {
  constexpr size_t kShownBytes = 256;
  const std::string message = absl::StrCat(
      "no ", what, " is named \"", CleanUpName(wanted, kShownBytes).text, "\"");
  if (known.empty())
    return absl::StrCat(message, "; nothing has been pushed yet");
  return absl::StrCat(message, "; the nearest: ",
                      absl::StrJoin(NearestNames(wanted, known, 3), ", "));
}

absl::StatusOr<std::vector<RunRow>> SelectRuns(Context& context,
                                               Transaction& transaction,
                                               const v1::Selector& selector) {
  if (!selector.run().empty()) {
    ASSIGN_OR_RETURN(std::optional<RunRow> run,
                     FindRun(transaction, selector.model(), selector.run()));
    if (run) return std::vector<RunRow>{*std::move(run)};
  } else {
    ASSIGN_OR_RETURN(std::vector<RunRow> runs,
                     ListRuns(transaction, selector.model()));
    if (!runs.empty()) return runs;
  }

  ASSIGN_OR_RETURN(std::vector<std::string> known,
                   ListRunNames(transaction, selector.model()));
  const bool has_model = !known.empty();
  if (!has_model) {
    ASSIGN_OR_RETURN(known, ListModelNames(transaction));
    std::erase_if(known, std::not_fn(context.may_see));
  }
  std::string message = has_model
                            ? NotFoundMessage("run", selector.run(), known)
                            : NotFoundMessage("model", selector.model(), known);
  // Often the reason why something is missing.
  if (const auto rejection =
          context.rejections.Last(selector.model(), selector.run())) {
    absl::StrAppend(&message,
                    "; a push for it was rejected: ", rejection->reason);
  }
  return absl::NotFoundError(message);
}

absl::StatusOr<std::optional<Range>> ReadRange(const v1::Selector& selector) {
  if (!selector.has_start_time() && !selector.has_end_time())
    return std::nullopt;
  const auto to_time = [](const google::protobuf::Timestamp& time) {
    return absl::FromUnixSeconds(time.seconds()) +
           absl::Nanoseconds(time.nanos());
  };
  const absl::Time start = selector.has_start_time()
                               ? to_time(selector.start_time())
                               : absl::InfinitePast();
  const absl::Time end = selector.has_end_time() ? to_time(selector.end_time())
                                                 : absl::InfiniteFuture();
  if (start > end)
    return absl::InvalidArgumentError("the time range starts after it ends");
  return Range{std::clamp<int64_t>(absl::ToUnixMicros(start), 0, kEndOfTimeUs),
               std::clamp<int64_t>(absl::ToUnixMicros(end), 0, kEndOfTimeUs)};
}

bool HasLabels(const WorkerRow& worker, const v1::Selector& selector) {
  return std::ranges::all_of(selector.labels(), [&](const auto& wanted) {
    const auto label = worker.labels.find(wanted.first);
    return label != worker.labels.end() && label->second.value == wanted.second;
  });
}

Attempts AttemptsOf(std::span<const WorkerRow> workers) {
  std::vector<WorkerStints> stints;
  stints.reserve(workers.size());
  for (const WorkerRow& worker : workers) {
    const auto rank = worker.labels.find("rank");
    stints.push_back(
        {rank == worker.labels.end() ? std::string_view() : rank->second.value,
         worker.stints});
  }
  return Attempts(stints);
}

absl::Status SelectWorkers(Transaction& transaction,
                           const v1::Selector& selector,
                           std::vector<SelectedRun>& runs) {
  const absl::btree_set<std::string_view> named(selector.workers().begin(),
                                                selector.workers().end());
  absl::btree_set<std::string_view> unseen = named;
  std::vector<std::string> known;
  for (SelectedRun& run : runs) {
    ASSIGN_OR_RETURN(std::vector<WorkerRow> workers,
                     ListWorkers(transaction, run.row.id));
    run.positions.assign(workers.size() + 1, -1);
    for (WorkerRow& worker : workers) {
      if (worker.id < 1 || std::cmp_greater(worker.id, workers.size())) {
        return absl::DataLossError("the store is damaged: a worker is missing");
      }
      unseen.erase(worker.name);
      if (!unseen.empty()) known.push_back(worker.name);
      if ((!named.empty() && !named.contains(worker.name)) ||
          !HasLabels(worker, selector))
        continue;
      run.positions[worker.id] = static_cast<int32_t>(run.workers.size());
      run.workers.push_back(std::move(worker));
    }
    run.whole = run.workers.size() == workers.size();
    run.attempts = AttemptsOf(run.workers);
  }
  if (!unseen.empty()) {
    const absl::btree_set<std::string> distinct(known.begin(), known.end());
    known.assign(distinct.begin(), distinct.end());
    return absl::NotFoundError(
        NotFoundMessage("worker", *unseen.begin(), known));
  }
  std::erase_if(runs,
                [](const SelectedRun& run) { return run.workers.empty(); });
  return absl::OkStatus();
}

}  // namespace

const WorkerRow* SelectedRun::FindWorker(int64_t id) const {
  if (id < 0 || std::cmp_greater_equal(id, positions.size()) ||
      positions[id] < 0)
    return nullptr;
  return &workers[positions[id]];
}

WorkerIds SelectedRun::ids() const {
  if (whole) return {};
  const auto [first, last] =
      std::ranges::minmax_element(workers, {}, &WorkerRow::id);
  return {first->id, last->id};
}

size_t Selection::KeepNewestAttempt() {
  if (runs.size() != 1) return 0;
  const Range asked = Asked();
  const std::span<const Attempt> attempts =
      runs[0].attempts.In(ToPeriod(asked));
  if (attempts.size() < 2) return 0;
  range = {attempts.back().steps.start_us, asked.end_us};
  return attempts.size() - 1;
}

std::optional<std::string> Selection::DescribeSharedWorker() const {
  for (const SelectedRun& run : runs) {
    for (const WorkerRow& worker : run.workers) {
      if (worker.stints.size() < 2 ||
          !RunSideBySide(worker.stints, ToPeriod(Asked())))
        continue;
      return absl::StrCat(
          "Several processes ran at the same time as worker ", worker.name,
          " of run ", run.row.name,
          ", so their steps are mixed. Give each job its own STEPSCOPE_RUN, or "
          "each process its own `worker`.");
    }
  }
  return std::nullopt;
}

void NoteSharedWorker(const std::optional<std::string>& message, Notes& notes) {
  if (message) AddNote(v1::NOTE_CODE_SHARED_WORKER, 1, *message, notes);
}

size_t Selection::KeepNewestRun() {
  const Range asked = Asked();
  const auto has_steps = [&](const SelectedRun& run) {
    return run.row.activity.has_steps() && run.HasStepsIn(asked);
  };
  const size_t count = std::ranges::count_if(runs, has_steps);
  if (runs.size() < 2) return count;
  SelectedRun newest = std::move(
      *std::ranges::max_element(runs, {}, [&](const SelectedRun& run) {
        const RunRow& row = run.row;
        // One that gets no further than its first step is the newest all the
        // same.
        if ((!row.activity.has_steps() || row.has_false_start()) &&
            row.heard_us > 0 && asked.Contains(row.heard_us))
          return std::tuple(true, row.heard_us, row.id);
        return std::tuple(has_steps(run),
                          std::min(row.activity.last_time_us, asked.end_us),
                          row.id);
      }));
  runs.clear();
  runs.push_back(std::move(newest));
  return count + (runs[0].row.activity.has_steps() || count == 0 ? 0 : 1);
}

Range Selection::Asked() const {
  if (!range) return {};
  const int64_t start_us = std::max(range->start_us, calendar.expired_us);
  return {start_us, std::max(start_us, range->end_us)};
}

Range Selection::Narrow(Range part, Owner owner) const {
  const Range first = WindowAt(part.start_us, owner);
  return {first.start_us == part.start_us ? first.start_us : first.end_us,
          WindowAt(part.end_us, owner).start_us};
}

void Selection::NoteExpiry(int64_t kept_from_us, Notes& notes) const {
  if (range.value_or(Range()).start_us >= kept_from_us) return;
  const uint64_t count =
      std::ranges::count_if(runs, [&](const SelectedRun& run) {
        return run.row.activity.first_time_us < kept_from_us;
      });
  if (count == 0) return;
  AddNote(v1::NOTE_CODE_HISTORY_EXPIRED, count,
          absl::StrCat("What came before ",
                       absl::FormatTime("%Y-%m-%dT%H:%M:%SZ",
                                        absl::FromUnixMicros(kept_from_us),
                                        absl::UTCTimeZone()),
                       " is no longer kept in this detail, and is left out."),
          notes);
}

absl::StatusOr<Selection> Select(Context& context, Transaction& transaction,
                                 const v1::Selector& selector,
                                 ReadWorkers read_workers) {
  if (selector.model().empty())
    return absl::InvalidArgumentError("selector.model is required");
  Selection selection{.skip_warmup = selector.skip_warmup()};
  ASSIGN_OR_RETURN(selection.range, ReadRange(selector));
  ASSIGN_OR_RETURN(selection.calendar, GetCalendar(transaction));
  ASSIGN_OR_RETURN(std::vector<RunRow> runs,
                   SelectRuns(context, transaction, selector));
  bool devices_may_differ = false;
  for (RunRow& run : runs) {
    devices_may_differ |= run.device_changed;
    selection.runs.push_back({.row = std::move(run)});
  }
  if (read_workers == ReadWorkers::kAlways || devices_may_differ ||
      !selector.workers().empty() || !selector.labels().empty()) {
    // Its row, its labels and its summary.
    constexpr size_t kQueryBytesPerWorker = 2 << 10;
    size_t workers = 0;
    for (const SelectedRun& run : selection.runs) workers += run.row.workers;
    RETURN_IF_ERROR(context.reserve_memory(workers * kQueryBytesPerWorker));
    RETURN_IF_ERROR(SelectWorkers(transaction, selector, selection.runs));
  }
  return selection;
}

Range Intersection(Range a, Range b) {
  return {std::max(a.start_us, b.start_us), std::min(a.end_us, b.end_us)};
}

v1::TimeRange ToTimeRange(Range range) {
  v1::TimeRange result;
  if (range.start_us > 0)
    *result.mutable_start_time() = ToTimestamp(range.start_us);
  if (range.end_us < kEndOfTimeUs)
    *result.mutable_end_time() = ToTimestamp(range.end_us);
  return result;
}

}  // namespace stepscope
