#include "service/query/step_list.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/views/conversions.h"
#include "core/views/paging.h"
#include "service/query/page_tokens.h"
#include "service/query/selection.h"
#include "service/tables/step_blocks.h"

namespace stepscope {
namespace {

constexpr uint32_t kDefaultPageSize = 1000;
constexpr uint32_t kMaxPageSize = 10'000;
// How far apart a step's trace and its timing may be filed.
constexpr int64_t kJoinUs = kUsPerMinute;

struct StepRow {
  auto Order() const {
    return std::tie(entry.time_us, run->name, worker->name, entry.number,
                    entry.duration_ps);
  }

  const RunRow* run = nullptr;
  const WorkerRow* worker = nullptr;
  StepEntry entry;
  bool warmup = false;
  int64_t traced_ps = entry.duration_ps;  // What its breakdown is of.
};

// Makes one row of a step's trace and its timing.
void JoinTracesToTimings(std::vector<StepRow>& rows) {
  std::ranges::sort(rows, {}, [](const StepRow& row) {
    return std::tuple(row.worker->id, row.entry.number, row.entry.time_us,
                      row.entry.busy_ps, row.entry.duration_ps);
  });
  size_t kept = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto joins_next = [&](const StepRow& a, const StepRow& b) {
      return a.worker == b.worker && a.entry.number &&
             a.entry.number == b.entry.number &&
             a.entry.busy_ps.has_value() != b.entry.busy_ps.has_value() &&
             b.entry.time_us - a.entry.time_us <= kJoinUs;
    };
    StepRow row = rows[i];
    if (i + 1 < rows.size() && joins_next(row, rows[i + 1])) {
      StepRow trace = rows[++i];
      if (row.entry.busy_ps) std::swap(row, trace);
      row.entry.busy_ps = trace.entry.busy_ps;
      row.traced_ps = trace.traced_ps;
      row.warmup |= trace.warmup;
    }
    rows[kept++] = row;
  }
  rows.resize(kept);
}

// Adds a run's rows in `range` to `all`. It reads minute by minute from one
// end, and cuts the far end off `range` once it has about `wanted` rows,
// beyond those of the very first instant, which earlier pages may have given.
absl::Status ReadRun(Transaction& transaction, const SelectedRun& run,
                     Range& range, bool backwards, bool skip_warmup,
                     size_t wanted, std::vector<StepRow>& all) {
  std::vector<StepRow> rows;
  const Range counted = backwards ? Range{range.start_us, range.end_us - 1}
                                  : Range{range.start_us + 1, range.end_us};
  size_t entries_in_range = 0;
  // Whole minutes, with a margin for partners on either side.
  Range unread{range.start_us - 2 * kJoinUs, range.end_us + kJoinUs};
  bool enough = false;
  while (!unread.empty()) {
    ASSIGN_OR_RETURN(
        const std::optional<int64_t> minute_us,
        FindStepMinute(transaction, run.row.id, run.ids(), unread, backwards));
    if (!minute_us) break;
    RETURN_IF_ERROR(ForEachStep(transaction, run.row.id, run.ids(), *minute_us,
                                [&](int64_t worker_id, const StepEntry& entry) {
                                  const WorkerRow* worker =
                                      run.FindWorker(worker_id);
                                  if (worker == nullptr) return;
                                  rows.push_back({&run.row, worker, entry});
                                  entries_in_range +=
                                      counted.Contains(entry.time_us) ? 1 : 0;
                                }));
    (backwards ? unread.end_us : unread.start_us) =
        *minute_us + (backwards ? 0 : kUsPerMinute);
    // Two entries may make one row.
    if (!enough && entries_in_range >= 2 * wanted) {
      enough = true;
      if (backwards) {
        range.start_us = std::max(range.start_us, *minute_us);
        unread.start_us = range.start_us - 2 * kJoinUs;
      } else {
        range.end_us = std::min(range.end_us, *minute_us + kUsPerMinute);
        unread.end_us = range.end_us + kJoinUs;
      }
    }
  }

  std::vector<StepEntry> entries;
  RETURN_IF_ERROR(ForEachRecord(
      transaction, run.row.id, run.ids(),
      {range.start_us - 2 * kJoinUs, range.end_us + kJoinUs}, Events::kOmit,
      [&](const Record& record, std::string_view) {
        const WorkerRow* worker = run.FindWorker(record.worker_id);
        entries.clear();
        if (worker != nullptr && !(skip_warmup && record.warmup))
          AppendEntries(record, entries);
        for (const StepEntry& entry : entries)
          rows.push_back({&run.row, worker, entry, record.warmup});
        return absl::OkStatus();
      }));
  JoinTracesToTimings(rows);
  for (const StepRow& row : rows) {
    if (range.Contains(row.entry.time_us)) all.push_back(row);
  }
  return absl::OkStatus();
}

void Fill(const StepRow& row, v1::StepRow& out) {
  const StepEntry& entry = row.entry;
  out.set_run(row.run->name);
  out.set_worker(row.worker->name);
  if (entry.number) out.set_step(*entry.number);
  *out.mutable_time() = ToTimestamp(entry.time_us);
  out.set_duration_us(PsToUs(entry.duration_ps));
  if (entry.examples) out.set_examples(*entry.examples);
  if (entry.busy_ps) {
    *out.mutable_breakdown() = ToBreakdown(
        StepFigures{.duration_ps = row.traced_ps, .busy_ps = *entry.busy_ps});
  }
  out.set_warmup(row.warmup);
}

absl::Status ReadPage(Transaction& transaction, const Selection& selection,
                      const v1::ListStepsRequest& request,
                      std::optional<StepCursor> cursor,
                      v1::ListStepsResponse& response) {
  const bool backwards = request.newest_first();
  Range asked = selection.range.value_or(Range());
  if (selection.range) *response.mutable_range() = ToTimeRange(asked);
  selection.NoteExpiry(selection.calendar.StepsKeptFromUs(),
                       *response.mutable_notes());
  if (cursor && backwards)
    asked.end_us = std::min(asked.end_us, cursor->time_us + 1);
  if (cursor && !backwards)
    asked.start_us = std::max(asked.start_us, cursor->time_us);
  asked.start_us =
      std::max(asked.start_us, selection.calendar.StepsKeptFromUs());

  const size_t size = request.page_size() == 0
                          ? kDefaultPageSize
                          : std::min(request.page_size(), kMaxPageSize);
  const size_t skip = cursor ? cursor->skip : 0;
  Range read = asked;
  std::vector<StepRow> rows;
  for (const SelectedRun& run : selection.runs) {
    RETURN_IF_ERROR(ReadRun(transaction, run, read, backwards,
                            selection.skip_warmup, size + 1, rows));
  }
  std::erase_if(rows, [&](const StepRow& row) {
    return !read.Contains(row.entry.time_us);
  });
  std::ranges::stable_sort(rows, {}, &StepRow::Order);
  if (backwards) std::ranges::reverse(rows);

  size_t next = std::min(skip, rows.size());
  next += ReplyBudget().Append(
      std::min(size, rows.size() - next), *response.mutable_steps(),
      [&](size_t i, v1::StepRow& out) { Fill(rows[next + i], out); });
  if (next < rows.size()) {
    const int64_t time_us = rows[next].entry.time_us;
    const auto first = std::ranges::find(
        rows, time_us, [](const StepRow& row) { return row.entry.time_us; });
    const auto given = static_cast<uint32_t>(next - (first - rows.begin()));
    response.set_next_page_token(StepCursor{time_us, given}.Token());
  } else if (read != asked) {
    response.set_next_page_token(
        StepCursor{backwards ? read.start_us - 1 : read.end_us}.Token());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::ListStepsResponse> ListSteps(
    Context& context, const v1::ListStepsRequest& request) {
  ASSIGN_OR_RETURN(const std::optional<StepCursor> cursor,
                   StepCursor::Parse(request.page_token()));
  v1::ListStepsResponse response;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        return ReadPage(transaction, selection, request, cursor, response);
      }));
  return response;
}

}  // namespace stepscope
