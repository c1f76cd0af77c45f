#include "service/query/summary_reader.h"

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/model/op.h"
#include "service/tables/records.h"
#include "service/tables/windows.h"

namespace stepscope {

absl::Status ForEachWorkerSummary(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, WindowSpan span,
    absl::FunctionRef<void(const WorkerRow&, int64_t, StepSummary&)> visit) {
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
  const auto visit_selected = [&](Window window, StepSummary& summary) {
    const WorkerRow* worker = run.FindWorker(window.worker_id);
    if (worker != nullptr) visit(*worker, window.start_us, summary);
  };
  for (const WindowSpan& stored : span.level == Level::kLifetime
                                      ? selection.Spans(span.range)
                                      : std::vector{span}) {
    RETURN_IF_ERROR(ForEachSummary(transaction, run.row.id, run.ids(), stored,
                                   [&](Window window, StepSummary& summary) {
                                     if (window.level == span.level) {
                                       if (auto rest = unfolded.extract(window))
                                         summary.Merge(rest.mapped());
                                     }
                                     visit_selected(window, summary);
                                   }));
  }
  for (auto& [window, summary] : unfolded) visit_selected(window, summary);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<WorkerSteps>> ReadWorkerSteps(
    Transaction& transaction, const Selection& selection,
    const SelectedRun& run, Range range) {
  std::vector<WorkerSteps> workers(run.workers.size());
  for (size_t i = 0; i < workers.size(); ++i)
    workers[i].name = run.workers[i].name;
  RETURN_IF_ERROR(ForEachWorkerSummary(
      transaction, selection, run, {Level::kLifetime, range},
      [&](const WorkerRow& worker, int64_t, StepSummary& part) {
        StepSummary& total = workers[run.positions[worker.id]].summary;
        if (total.empty()) {
          total = std::move(part);
        } else {
          total.Merge(part);
        }
      }));
  return workers;
}

std::optional<double> ExamplesPerSecond(const StepSummary& summary) {
  if (summary.examples_time_ps <= 0) return std::nullopt;
  return static_cast<double>(summary.examples) * kPsPerUs * kUsPerSecond /
         static_cast<double>(summary.examples_time_ps);
}

}  // namespace stepscope
