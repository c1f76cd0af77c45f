#include "service/query/summary_reader.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "service/tables/records.h"
#include "service/tables/windows.h"

namespace stepscope {

absl::Status ForEachWorkerSummary(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WindowSpan span,
    absl::FunctionRef<void(const WorkerRow&, int64_t, const StepSummary&)>
        visit) {
  std::map<Window, StepSummary> unfolded;
  RETURN_IF_ERROR(ForEachRecord(
      transaction, run.row.id, run.ids(), span.range, Events::kOmit,
      [&](const Record& record, std::string_view) {
        if (selection.Counts(record)) {
          record.AddTo(unfolded[{record.worker_id, span.level,
                                 WindowStart(span.level, record.key.time_us)}]);
        }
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

absl::StatusOr<std::vector<StepSummary>> ReadWorkerTotals(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, Range range) {
  std::vector<StepSummary> totals(run.workers.size());
  const auto total_of = [&](int64_t worker_id) -> StepSummary* {
    const WorkerRow* worker = run.FindWorker(worker_id);
    return worker != nullptr ? &totals[run.positions[worker_id]] : nullptr;
  };
  for (const WindowSpan& span : selection.Spans(range)) {
    RETURN_IF_ERROR(ForEachSummary(transaction, run.row.id, run.ids(), span,
                                   [&](Window window, StepSummary& summary) {
                                     if (auto* total =
                                             total_of(window.worker_id))
                                       total->Merge(summary);
                                   }));
  }
  // Once for all spans, since it passes over every record whatever its time.
  RETURN_IF_ERROR(
      ForEachRecord(transaction, run.row.id, run.ids(), range, Events::kOmit,
                    [&](const Record& record, std::string_view) {
                      StepSummary* total = total_of(record.worker_id);
                      if (total != nullptr && selection.Counts(record))
                        record.AddTo(*total);
                      return absl::OkStatus();
                    }));
  return totals;
}

std::optional<double> ExamplesPerSecond(const StepSummary& summary) {
  if (summary.examples_time_ps <= 0) return std::nullopt;
  return static_cast<double>(summary.examples) * kPsPerUs * kUsPerSecond /
         static_cast<double>(summary.examples_time_ps);
}

}  // namespace stepscope
