// ListKeptSteps and GetStep.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/change.h"
#include "core/analysis/evidence.h"
#include "core/analysis/layer_change.h"
#include "core/analysis/op_changes.h"
#include "core/base/status_macros.h"
#include "core/record/kept_steps.h"
#include "core/views/notes.h"
#include "core/views/paging.h"
#include "service/query/aggregate_reader.h"
#include "service/query/selection.h"
#include "service/query/step_queries.h"
#include "service/query/step_shelf.h"
#include "service/query/step_timings.h"
#include "service/query/table_pages.h"
#include "service/tables/calendar.h"
#include "service/tables/dictionary.h"

namespace stepscope {
namespace {

// Their names must fit beside the rows.
constexpr size_t kMostTimings = 32;

// The typical step, or else the kept one that is most like it.
const TracedStep& DefaultBase(const StepShelf& shelf, const TracedStep& step,
                              v1::GroupBy group_by) {
  // Only its own capture is sure to have frames too.
  for (const TracedStep& other : shelf.steps()) {
    if (group_by == v1::GROUP_BY_SOURCE && step.capture_id != 0 &&
        other.capture_id == step.capture_id && &other != &step)
      return other;
  }
  const TracedStep* typical = shelf.FindBy(TracedStep::kTypical);
  if (typical != nullptr && typical != &step) return *typical;
  const auto unlikeness = [&](const TracedStep& other) {
    return std::tuple(&other == &step, other.Has(TracedStep::kWarmup),
                      other.capture_id != 0, other.reasons == 0,
                      std::abs(other.duration_ps() - step.duration_ps()));
  };
  return *std::ranges::min_element(shelf.steps(), {}, unlikeness);
}

Range TimesOf(const TracedStep& step) {
  return {
      step.time_us(),
      std::ranges::max(step.workers, {}, &WorkerTrace::time_us).time_us + 1};
}

// The two steps, with the same workers if they have any in common. The step's
// suspects stay in any case, since a large job's base seldom has them.
std::pair<TracedStep, TracedStep> WithSameWorkers(TracedStep base,
                                                  TracedStep step,
                                                  size_t most) {
  const auto lacks = [](const TracedStep& other) {
    return [&other](const WorkerTrace& trace) {
      return std::ranges::count(other.workers, trace.worker_id,
                                &WorkerTrace::worker_id) == 0;
    };
  };
  step.workers.resize(std::min(step.workers.size(), most));
  if (!std::ranges::all_of(base.workers, lacks(step))) {
    std::erase_if(base.workers, lacks(step));
    const size_t suspects = step.workers.size() < KeptStepLimits::kWorkers
                                ? 0
                                : KeptStepLimits::kSuspects;
    const auto unmatched = std::ranges::remove_if(
        step.workers | std::views::drop(suspects), lacks(base));
    step.workers.erase(unmatched.begin(), unmatched.end());
  }
  base.workers.resize(std::min(base.workers.size(), most));
  return {std::move(base), std::move(step)};
}

class StepReader {
 public:
  StepReader(Context& context, Transaction& transaction,
             const Selection& selection, const v1::GetStepRequest& request,
             const Page& page)
      : context_(context),
        transaction_(transaction),
        selection_(selection),
        request_(request),
        page_(page) {}

  absl::StatusOr<v1::GetStepResponse> Read() && {
    std::string advice;
    for (const SelectedRun* run : NewestRuns(selection_)) {
      ASSIGN_OR_RETURN(
          const StepShelf shelf,
          StepShelf::Read(context_, transaction_, selection_, *run));
      ASSIGN_OR_RETURN(const bool found, ReadFrom(shelf));
      if (found) return std::move(reply_);
      if (advice.empty()) advice = " " + shelf.Advice();
    }
    return absl::NotFoundError(absl::StrCat(
        request_.has_step()
            ? absl::StrCat("the selection has no step ", request_.step())
            : "the selection has no kept step",
        ".", advice));
  }

 private:
  // False if its run lacks the step.
  absl::StatusOr<bool> ReadFrom(const StepShelf& shelf) {
    std::optional<int64_t> number;
    if (request_.has_step()) number = request_.step();
    const TracedStep* step = shelf.Find(number);
    if (step != nullptr) number = step->number;
    if (number) {
      ASSIGN_OR_RETURN(
          std::vector<v1::StepRow> rows,
          ReadRowsOfStep(
              context_, transaction_, selection_, shelf.run(), *number,
              step != nullptr ? std::optional(TimesOf(*step)) : std::nullopt));
      const size_t shown = std::min(rows.size(), kMostTimings);
      for (v1::StepRow& row : std::span(rows).first(shown))
        *reply_.add_workers() = std::move(row);
      if (shown < rows.size()) {
        AddNote(v1::NOTE_CODE_REPLY_CUT, rows.size() - shown,
                absl::StrCat("Only the ", shown, " slowest of ", rows.size(),
                             " workers' timings are listed."),
                *reply_.mutable_notes());
      }
    }
    if (step != nullptr) {
      RETURN_IF_ERROR(CompareWithBase(shelf, *step));
    } else if (!reply_.workers().empty()) {
      AddNote(v1::NOTE_CODE_STEP_NOT_KEPT, reply_.workers_size(),
              absl::StrCat("The ops of step ", request_.step(),
                           " are not kept. ", shelf.Advice()),
              *reply_.mutable_notes());
    }
    return step != nullptr || !reply_.workers().empty();
  }

  absl::Status CompareWithBase(const StepShelf& shelf,
                               const TracedStep& whole) {
    const TracedStep* whole_base =
        request_.has_base_step()
            ? shelf.FindAnywhere(request_.base_step())
            : &DefaultBase(shelf, whole, request_.group_by());
    if (whole_base == nullptr) {
      return absl::NotFoundError(
          absl::StrCat("the ops of step ", request_.base_step(),
                       " are not kept. ", shelf.Advice()));
    }
    const size_t most = WorkersShown(request_.selector());
    const auto [base, step] = WithSameWorkers(*whole_base, whole, most);
    *reply_.mutable_kept() = shelf.Describe(step, most);
    *reply_.mutable_base() = shelf.Describe(base, most);
    Notes& notes = *reply_.mutable_notes();
    NoteMissingWorkers(shelf.run(), reply_.kept(), notes);

    const RunRow& run = shelf.run().row;
    ASSIGN_OR_RETURN(const DictionarySnapshot dictionary,
                     context_.registry.DictionaryOf(transaction_, run));
    RETURN_IF_ERROR(
        OpRoom(context_).Reserve(size_t{2} * dictionary.catalog.op_count()));
    ASSIGN_OR_RETURN(const Evidence before,
                     ReadEvidence(run, dictionary, base));
    ASSIGN_OR_RETURN(const Evidence after, ReadEvidence(run, dictionary, step));
    AddAggregateNotes(after.aggregate, notes);
    if (request_.group_by() != v1::GROUP_BY_SOURCE ||
        !FramesDiffer(before.aggregate, after.aggregate))
      return CompareOps(before, after);
    // Only one of them has sources.
    *reply_.mutable_base() = reply_.kept();
    return CompareOps(after, after);
  }

  absl::StatusOr<Evidence> ReadEvidence(const RunRow& run,
                                        const DictionarySnapshot& dictionary,
                                        const TracedStep& step) {
    Aggregate aggregate = {.catalog = dictionary.catalog,
                           .graph = dictionary.graph};
    RETURN_IF_ERROR(ReserveForEvents(context_, step.workers));
    for (const WorkerTrace& trace : step.workers) {
      ASSIGN_OR_RETURN(
          const StepRecord record,
          ReadStepEvents(transaction_, run.id, trace, dictionary.catalog));
      aggregate.stats.Add({.time_us = trace.time_us,
                           .number = step.number,
                           .serial = static_cast<uint64_t>(trace.serial)},
                          record, dictionary.catalog);
    }
    return Evidence::OfWorkers(std::move(aggregate), step.workers.size());
  }

  absl::Status CompareOps(const Evidence& base, const Evidence& step) {
    // Two steps that do the same differ by this much.
    constexpr double kNoise = 0.1;
    ASSIGN_OR_RETURN(RowLabeller labeller, LabellerOfChanges(request_));
    RETURN_IF_ERROR(labeller.CheckScope({&base.aggregate, &step.aggregate}));
    *reply_.mutable_breakdown() = BreakdownChangeOf(base, step);
    const double base_us = Mean::OfTracedSteps(base).value;
    const double change_us = Mean::OfTracedSteps(step).value - base_us;
    if (std::abs(change_us) > kNoise * base_us &&
        !FramesDiffer(base.aggregate, step.aggregate)) {
      if (const auto layer = LocateChange(base, step, change_us))
        *reply_.mutable_layer() = *layer;
    }
    const OpChanges changes(base, step, std::move(labeller));
    reply_.set_total_rows(changes.entries().size());
    reply_.set_next_page_token(
        page_.Append(changes.entries().size(), *reply_.mutable_rows(),
                     *reply_.mutable_notes(), [&](size_t i, v1::OpChange& row) {
                       changes.Fill(changes.entries()[i], i + 1, row);
                     }));
    return absl::OkStatus();
  }

  Context& context_;
  Transaction& transaction_;
  const Selection& selection_;
  const v1::GetStepRequest& request_;
  const Page& page_;
  v1::GetStepResponse reply_;
};

}  // namespace

absl::StatusOr<v1::ListKeptStepsResponse> ListKeptSteps(
    Context& context, const v1::ListKeptStepsRequest& request) {
  std::vector<v1::KeptStep> steps;
  v1::ListKeptStepsResponse reply;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        const std::vector<const SelectedRun*> runs = NewestRuns(selection);
        for (const SelectedRun* run : runs) {
          ASSIGN_OR_RETURN(
              const StepShelf shelf,
              StepShelf::Read(context, transaction, selection, *run));
          for (const TracedStep& step : shelf.steps()) {
            if (step.reasons == 0 || !shelf.IsInRange(step)) continue;
            steps.push_back(shelf.Describe(
                step,
                std::ranges::count(step.workers, true, &WorkerTrace::is_kept)));
          }
        }
        const size_t all =
            std::ranges::count_if(selection.runs, [&](const SelectedRun& run) {
              return run.HasStepsIn(selection.Asked());
            });
        if (runs.size() < all) {
          AddNote(v1::NOTE_CODE_REPLY_CUT, all - runs.size(),
                  absl::StrCat("Only the newest ", runs.size(),
                               " runs are listed; --run names another."),
                  *reply.mutable_notes());
        }
        return absl::OkStatus();
      }));
  std::ranges::stable_sort(steps, {}, &v1::KeptStep::run);
  const size_t added = ReplyBudget().Append(
      steps.size(), *reply.mutable_steps(),
      [&](size_t i, v1::KeptStep& out) { out = std::move(steps[i]); });
  AddReplyCutNote(steps.size() - added, "step", "steps",
                  *reply.mutable_notes());
  return reply;
}

absl::StatusOr<v1::GetStepResponse> GetStep(Context& context,
                                            const v1::GetStepRequest& request) {
  using Reply = absl::StatusOr<v1::GetStepResponse>;
  RETURN_IF_ERROR(LabellerOfChanges(request).status());
  return AnswerInPages(
      context, request, &v1::GetStepResponse::mutable_rows,
      [](const v1::OpChange& row) {
        return RowKey(row.side(), row.name(), row.type());
      },
      [&](const v1::GetStepRequest& own, TableObserver* observer) -> Reply {
        ASSIGN_OR_RETURN(
            const Page page,
            Page::Parse(own.page_size(), own.page_token(), observer));
        // Not the transaction's error, which would cost it its connection.
        Reply reply;
        RETURN_IF_ERROR(WithSelection(
            context, own.selector(), ReadWorkers::kAlways,
            [&](Transaction& transaction, const Selection& selection) {
              reply =
                  StepReader(context, transaction, selection, own, page).Read();
              return absl::IsNotFound(reply.status()) ? absl::OkStatus()
                                                      : reply.status();
            }));
        return reply;
      });
}

}  // namespace stepscope
