#include "service/query/summary_reader.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "service/tables/records.h"
#include "service/tables/step_blocks.h"
#include "service/tables/windows.h"

namespace stepscope {
namespace {

// A worker's window of which only some steps are wanted.
class CutWindow {
 public:
  CutWindow(const StepSummary& window, StepSummary& total)
      : total_(total), op_set_hash_(window.op_set_hash) {}

  void Add(const StepEntry& entry) {
    if (!entry.busy_ps) {
      total_.Add(entry);
      return;
    }
    total_.Add(entry.time_us, StepFigures{.duration_ps = entry.duration_ps,
                                          .busy_ps = *entry.busy_ps,
                                          .unknown_ps = entry.unknown_ps,
                                          .devices = {1, 0},
                                          .op_set_hash = op_set_hash_});
  }

 private:
  StepSummary& total_;
  // Single steps lack it, so the window lends it.
  uint64_t op_set_hash_;
};

// Adds up each worker's steps in a range: the windows inside it, the single
// steps of the two that its ends cut, and the records that are not yet folded.
class RangeReader {
 public:
  RangeReader(Transaction& transaction, const Selection& selection,
              const SelectedRun& run, Range range,
              std::vector<WorkerSteps>& workers)
      : transaction_(transaction),
        selection_(selection),
        run_(run),
        range_(range),
        workers_(workers) {}

  absl::Status Read() {
    for (const WindowSpan& span : Spans()) RETURN_IF_ERROR(AddWindows(span));
    return AddRecords();
  }

 private:
  std::vector<WindowSpan> Spans() const {
    const Activity& activity = run_.row.activity;
    if (range_.Contains(activity.first_time_us) &&
        range_.Contains(activity.last_time_us))
      return {WindowSpan()};
    const Range outer = selection_.calendar.Widen(range_, Owner::kRun);
    const Range inner = selection_.Narrow(range_, Owner::kRun);
    if (inner.start_us > inner.end_us) return Cover(outer);
    std::vector<WindowSpan> spans;
    for (const Range part : {Range{outer.start_us, inner.start_us}, inner,
                             Range{inner.end_us, outer.end_us}}) {
      for (const WindowSpan& span : Cover(part)) spans.push_back(span);
    }
    return spans;
  }

  // Null if the worker is not selected.
  StepSummary* TotalOf(int64_t worker_id) {
    return run_.FindWorker(worker_id) == nullptr
               ? nullptr
               : &workers_[run_.positions[worker_id]].summary;
  }

  absl::Status AddWindows(WindowSpan span) {
    absl::flat_hash_map<int64_t, CutWindow> cut;  // By worker.
    Range cut_steps{kEndOfTimeUs, 0};
    RETURN_IF_ERROR(ForEachSummary(
        transaction_, run_.row.id, run_.ids(), span,
        [&](Window window, StepSummary& summary) {
          StepSummary* total = TotalOf(window.worker_id);
          if (total == nullptr || summary.last_time_us < range_.start_us ||
              summary.first_time_us >= range_.end_us)
            return;
          if (!range_.Contains(summary.first_time_us) ||
              !range_.Contains(summary.last_time_us)) {
            cut.try_emplace(window.worker_id, summary, *total);
            workers_[run_.positions[window.worker_id]]
                .cut_peak_memory_bytes.Merge(summary.peak_memory_bytes);
            cut_steps = {std::min(cut_steps.start_us, summary.first_time_us),
                         std::max(cut_steps.end_us, summary.last_time_us + 1)};
          } else if (total->empty()) {
            *total = std::move(summary);
          } else {
            total->Merge(summary);
          }
        }));
    if (cut.empty()) return absl::OkStatus();
    if (span.range.start_us < selection_.calendar.StepsKeptFromUs())
      return absl::InternalError("the range needs steps that are not kept");
    return AddSingleSteps(Intersection(cut_steps, range_), cut);
  }

  absl::Status AddSingleSteps(Range range,
                              absl::flat_hash_map<int64_t, CutWindow>& cut) {
    WorkerIds ids{INT64_MAX, 0};
    for (const auto& [id, window] : cut)
      ids = {std::min(ids.first, id), std::max(ids.last, id)};
    for (int64_t minute_us = WindowStart(Level::kMinute, range.start_us);
         minute_us < range.end_us; minute_us += kUsPerMinute) {
      RETURN_IF_ERROR(ForEachStepIn(
          transaction_, run_.row.id, ids, {minute_us, minute_us + kUsPerMinute},
          [&](int64_t worker_id, const StepEntry& entry) {
            const auto window = cut.find(worker_id);
            if (window != cut.end() && range.Contains(entry.time_us))
              window->second.Add(entry);
            return absl::OkStatus();
          }));
    }
    return absl::OkStatus();
  }

  absl::Status AddRecords() {
    // A record has the time of the earliest of its timings, which share a
    // minute.
    return ForEachRecord(
        transaction_, run_.row.id, run_.ids(),
        {WindowStart(Level::kMinute, range_.start_us), range_.end_us},
        Events::kOmit, [&](const Record& record, std::string_view) {
          StepSummary* total = TotalOf(record.worker_id);
          if (total == nullptr || !selection_.Counts(record))
            return absl::OkStatus();
          if (record.figures && range_.Contains(record.key.time_us))
            total->Add(record.key.time_us, *record.figures);
          for (const Timing& timing : record.timings) {
            if (range_.Contains(timing.time_us)) total->Add(timing);
          }
          return absl::OkStatus();
        });
  }

  Transaction& transaction_;
  const Selection& selection_;
  const SelectedRun& run_;
  const Range range_;
  std::vector<WorkerSteps>& workers_;
};

// Whether a worker has steps on both sides of `time_us`, in a day whose single
// steps are gone.
absl::StatusOr<bool> CutsOldDay(Transaction& transaction,
                                const Selection& selection, int64_t time_us) {
  const int64_t day_us = WindowStart(Level::kDay, time_us);
  if (time_us == day_us || time_us >= selection.calendar.StepsKeptFromUs())
    return false;
  const auto is_cut = [&](const auto& steps) {
    return steps.first_time_us < time_us && time_us <= steps.last_time_us;
  };
  bool cuts = false;
  for (const SelectedRun& run : selection.runs) {
    if (cuts || !is_cut(run.row.activity)) continue;
    RETURN_IF_ERROR(ForEachWorkerSummary(
        transaction, selection, run,
        {Level::kDay, {day_us, day_us + kUsPerDay}},
        [&](const WorkerRow&, int64_t, const StepSummary& day) {
          cuts |= is_cut(day);
        }));
  }
  return cuts;
}

}  // namespace

absl::Status ForEachWorkerSummary(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WindowSpan span,
    absl::FunctionRef<void(const WorkerRow&, int64_t, const StepSummary&)>
        visit) {
  std::map<Window, StepSummary> unfolded;
  auto last = unfolded.end();
  RETURN_IF_ERROR(ForEachRecord(
      transaction, run.row.id, run.ids(), span.range, Events::kOmit,
      [&](const Record& record, std::string_view) {
        if (!selection.Counts(record)) return absl::OkStatus();
        const Window window{record.worker_id, span.level,
                            WindowStart(span.level, record.key.time_us)};
        // Records of one window mostly come together.
        if (last == unfolded.end() || last->first != window)
          last = unfolded.try_emplace(unfolded.end(), window);
        record.AddTo(last->second);
        return absl::OkStatus();
      }));
  const auto visit_selected = [&](Window window, const StepSummary& summary) {
    const WorkerRow* worker = run.FindWorker(window.worker_id);
    if (worker != nullptr) visit(*worker, window.start_us, summary);
  };
  RETURN_IF_ERROR(ForEachSummary(transaction, run.row.id, run.ids(), span,
                                 [&](Window window, StepSummary& summary) {
                                   if (auto rest = unfolded.extract(window))
                                     summary.Merge(rest.mapped());
                                   visit_selected(window, summary);
                                 }));
  for (const auto& [window, summary] : unfolded)
    visit_selected(window, summary);
  return absl::OkStatus();
}

absl::StatusOr<Range> ExactRange(Transaction& transaction,
                                 const Selection& selection,
                                 Rounding rounding) {
  const Range asked = selection.Asked();
  if (asked.empty()) return asked;
  const Range days = rounding == Rounding::kOutwards
                         ? selection.Widen(Owner::kRun)
                         : selection.Narrow(asked, Owner::kRun);
  ASSIGN_OR_RETURN(const bool start_cuts,
                   CutsOldDay(transaction, selection, asked.start_us));
  ASSIGN_OR_RETURN(const bool end_cuts,
                   CutsOldDay(transaction, selection, asked.end_us));
  const Range range{start_cuts ? days.start_us : asked.start_us,
                    end_cuts ? days.end_us : asked.end_us};
  return range.empty() ? Range{asked.start_us, asked.start_us} : range;
}

absl::StatusOr<std::vector<WorkerSteps>> ReadWorkerSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, Range range) {
  std::vector<WorkerSteps> workers(run.workers.size());
  for (size_t i = 0; i < workers.size(); ++i) {
    workers[i].name = run.workers[i].name;
    workers[i].share = run.attempts.ShareOf(i, ToPeriod(range));
  }
  if (run.HasStepsIn(range)) {
    RETURN_IF_ERROR(
        RangeReader(transaction, selection, run, range, workers).Read());
  }
  return workers;
}

}  // namespace stepscope
