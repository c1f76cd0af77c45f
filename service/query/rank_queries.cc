#include "service/query/rank_queries.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/collective_table.h"
#include "core/analysis/late_start.h"
#include "core/base/status_macros.h"
#include "core/views/notes.h"
#include "core/views/units.h"
#include "service/query/collective_reader.h"
#include "service/query/range_notes.h"
#include "service/query/run_pulses.h"
#include "service/query/selection.h"
#include "service/query/summary_reader.h"

namespace stepscope {
namespace {

absl::Status MentionLateStart(Transaction& transaction,
                              const Selection& selection, v1::Selector asked,
                              v1::GetCollectivesResponse& reply) {
  ASSIGN_OR_RETURN(const Range range,
                   ExactRange(transaction, selection, Rounding::kInwards));
  ASSIGN_OR_RETURN(
      const std::vector<WorkerSteps> workers,
      ReadWorkerSteps(transaction, selection, selection.runs[0], range));
  std::vector<size_t> all(workers.size());
  std::iota(all.begin(), all.end(), 0);
  asked.set_run(reply.run());
  asked.clear_skip_warmup();
  if (const std::string words = DescribeLateStart(asked, workers, all);
      !words.empty())
    absl::StrAppend(reply.mutable_message(), " ", words);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::GetRunStatusResponse> GetRunStatus(
    Context& context, const v1::GetRunStatusRequest& request) {
  // Not the transaction's error, which would cost it its connection.
  absl::Status is_known;
  v1::GetRunStatusResponse reply;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kIfFiltered,
      [&](Transaction& transaction, const Selection& selection) {
        const SelectedRun& selected = *std::ranges::max_element(
            selection.runs, {},
            [](const SelectedRun& each) { return each.row.last_news_us(); });
        const RunRow& run = selected.row;
        ASSIGN_OR_RETURN(const RunPulses pulses,
                         RunPulses::Read(context, transaction, run));
        if (const size_t attempts = pulses.attempts_with_false_start();
            request.attempt() > attempts) {
          is_known = absl::NotFoundError(
              absl::StrCat("run ", run.name, " has ",
                           CountOf(attempts, "attempt"), " with heartbeats"));
          return absl::OkStatus();
        }
        ASSIGN_OR_RETURN(reply, pulses.Status(transaction, request.attempt()));
        reply.set_run(run.name);
        auto& workers = *reply.mutable_workers();
        workers.erase(std::remove_if(workers.begin(), workers.end(),
                                     [&](const v1::WorkerStatus& own) {
                                       return !selected.whole &&
                                              !std::ranges::binary_search(
                                                  selected.workers,
                                                  own.worker(), {},
                                                  &WorkerRow::name);
                                     }),
                      workers.end());
        return absl::OkStatus();
      }));
  RETURN_IF_ERROR(is_known);
  return reply;
}

absl::StatusOr<v1::GetCollectivesResponse> GetCollectives(
    Context& context, const v1::GetCollectivesRequest& request) {
  v1::GetCollectivesResponse reply;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, Selection selection) {
        const size_t runs = selection.KeepNewestRun();
        RunCollectives found;
        std::vector<std::string_view> names;
        size_t earlier_attempts = 0;
        if (!selection.runs.empty()) {
          const SelectedRun& run = selection.runs[0];
          if (run.attempts.ReusesNames(ToPeriod(selection.Asked())))
            earlier_attempts = selection.KeepNewestAttempt();
          ASSIGN_OR_RETURN(
              found, ReadCollectives(transaction, run, selection.Asked()));
          for (const WorkerRow& worker : run.workers)
            names.push_back(worker.name);
        }
        if (selection.skip_warmup)
          std::erase_if(found.steps,
                        [](const MatchedStep& step) { return step.is_warmup; });
        reply = TabulateCollectives(found.steps, names);
        if (!selection.runs.empty()) reply.set_run(selection.runs[0].row.name);
        if (!selection.runs.empty() && !selection.runs[0].whole)
          absl::StrAppend(reply.mutable_message(),
                          " Only the selected workers were matched.");
        if (reply.steps() > 0) {
          RETURN_IF_ERROR(MentionLateStart(transaction, selection,
                                           request.selector(), reply));
        }
        if (runs > 1) {
          absl::StrAppend(reply.mutable_message(), " Only run ", reply.run(),
                          ", the newest of ", runs,
                          ", was examined; --run names another.");
        }
        if (earlier_attempts > 0)
          NoteMovedRanks(earlier_attempts, *reply.mutable_notes());
        if (found.is_sample) {
          AddNote(v1::NOTE_CODE_STEPS_SAMPLED, reply.steps(),
                  "The run has more traced steps than were examined. These are "
                  "the newest, and a sample of the rest.",
                  *reply.mutable_notes());
        }
        selection.DescribeRange(selection.Asked(), reply,
                                *reply.mutable_notes());
        return absl::OkStatus();
      }));
  return reply;
}

}  // namespace stepscope
