#include "service/query/diagnosis.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/compare.h"
#include "core/analysis/findings.h"
#include "core/analysis/timing_rules.h"
#include "core/analysis/wall_time.h"
#include "core/analysis/worker_steps.h"
#include "core/base/status_macros.h"
#include "core/views/suggestions.h"
#include "service/query/aggregate_reader.h"
#include "service/query/collective_reader.h"
#include "service/query/compared_sides.h"
#include "service/query/evidence_reader.h"
#include "service/query/range_notes.h"
#include "service/query/run_pulses.h"
#include "service/query/selection.h"
#include "service/query/shift_query.h"
#include "service/query/slowest_steps.h"
#include "service/query/step_links.h"
#include "service/query/step_shelf.h"
#include "service/query/straggler_query.h"
#include "service/query/summary_reader.h"
#include "service/query/table_pages.h"

namespace stepscope {
namespace {

v1::Selector WithoutWarmup(v1::Selector selector) {
  selector.set_skip_warmup(true);
  return selector;
}

// `body` takes a transaction and a selection, and gives the response.
template <typename Response, typename Body>
absl::StatusOr<Response> Answer(Context& context, const v1::Selector& selector,
                                Body body) {
  Response response;
  RETURN_IF_ERROR(
      WithSelection(context, WithoutWarmup(selector), ReadWorkers::kAlways,
                    [&](Transaction& transaction, const Selection& selection) {
                      ASSIGN_OR_RETURN(response, body(transaction, selection));
                      return absl::OkStatus();
                    }));
  return response;
}

template <typename Response>
void DescribeStepRange(const Selection& selection, Range range,
                       Response& reply) {
  selection.DescribeRange(range, reply, *reply.mutable_notes());
  NoteStepRange(selection, range, "The figures", *reply.mutable_notes());
}

absl::StatusOr<v1::GetFindingsResponse> Examine(
    Context& context, Transaction& transaction, Selection selection,
    const v1::GetFindingsRequest& request) {
  // An average over runs would hide the faults of each.
  const size_t runs = selection.KeepNewestRun();
  ASSIGN_OR_RETURN(const Range range,
                   ExactRange(transaction, selection, Rounding::kInwards));
  std::vector<WorkerSteps> workers;
  if (runs > 0) {
    ASSIGN_OR_RETURN(workers, ReadWorkerSteps(transaction, selection,
                                              selection.runs[0], range));
  }
  ASSIGN_OR_RETURN(
      const Evidence evidence,
      ReadRunEvidence(context, transaction, selection, range, workers));
  bool has_other_worker_ops = false;
  const auto aggregate_of = [&](std::span<const size_t> indexes) {
    WorkerOpsReader ops{context, transaction, selection, selection.runs[0],
                        workers};
    absl::StatusOr<Aggregate> aggregate = ops.Read(indexes);
    has_other_worker_ops |= ops.has_read_other_steps;
    return aggregate;
  };
  v1::FindStragglersRequest peers;
  *peers.mutable_selector() = request.selector();
  peers.set_peer_label(request.peer_label());
  ASSIGN_OR_RETURN(const StragglerSearch straggler_search,
                   StragglerSearch::For(peers));
  ASSIGN_OR_RETURN(ShiftSearch shift_search, ShiftSearch::For({}));
  ASSIGN_OR_RETURN(
      const v1::FindShiftsResponse shifts,
      SearchShifts(context, transaction, selection, std::move(shift_search)));
  RunCollectives collectives;
  if (runs > 0) {
    ASSIGN_OR_RETURN(collectives,
                     ReadCollectives(transaction, selection.runs[0], range));
  }
  ASSIGN_OR_RETURN(v1::FindStragglersResponse stragglers,
                   SearchStragglers(context, transaction, selection, range,
                                    {workers, collectives.steps, &shifts},
                                    straggler_search));
  if (runs > 0 &&
      selection.runs[0].attempts.ReusesNames(ToPeriod(selection.Asked()))) {
    // Only the newest attempt's ranks are blamed, but what the earlier ones
    // cost is no fault of the network's.
    const double lost_us = stragglers.lost_time_per_step_us();
    ASSIGN_OR_RETURN(stragglers,
                     SearchStragglers(context, transaction, selection, range,
                                      straggler_search, &collectives));
    stragglers.set_lost_time_per_step_us(lost_us);
  }
  v1::GetFindingsRequest asked = request;
  asked.mutable_selector()->clear_skip_warmup();
  if (!selection.runs.empty())
    asked.mutable_selector()->set_run(selection.runs[0].row.name);
  const auto sample = [&](RankBy by) {
    return [&, by](size_t index) {
      return SampleLeadingSteps(transaction, selection, selection.runs[0],
                                index, range, by);
    };
  };
  const auto slowest = sample(RankBy::kWork);
  const auto located = sample(RankBy::kNewestLocated);
  const TimedRun timed{runs > 0 ? WallTime::Of(selection.runs[0].attempts,
                                               workers, ToPeriod(range))
                                : WallTime(),
                       slowest, located};
  ASSIGN_OR_RETURN(v1::GetFindingsResponse reply,
                   Diagnose(asked, evidence, workers, aggregate_of, timed,
                            stragglers, shifts, collectives.steps));
  const std::optional<std::string> shared = selection.DescribeSharedWorker();
  if (shared) {
    reply.clear_findings();
    reply.set_healthy(false);
    reply.set_message(absl::StrCat("Cannot tell. ", *shared));
  }
  for (v1::Finding& finding : *reply.mutable_findings())
    finding.set_run(selection.runs[0].row.name);
  if (!reply.findings().empty()) {
    ASSIGN_OR_RETURN(
        const StepShelf shelf,
        StepShelf::Read(context, transaction, selection, selection.runs[0]));
    LinkFindings(shelf, reply);
  }
  if (reply.healthy() && shifts.steps() == 0 &&
      selection.runs[0].row.activity.first_time_us <
          selection.calendar.StepsKeptFromUs()) {
    reply.set_healthy(false);
    reply.set_message(
        "Whether the run slowed down cannot be told, since single steps are "
        "kept for 14 days. The other checks found no problem.");
  }
  if (!selection.runs.empty()) {
    const SelectedRun& own = selection.runs[0];
    ASSIGN_OR_RETURN(
        const RunPulses pulses,
        RunPulses::Read(context, transaction, own.row, own.workers));
    ASSIGN_OR_RETURN(v1::GetRunStatusResponse status,
                     pulses.Status(transaction, /*attempt=*/0));
    status.set_run(own.row.name);
    Period period = ToPeriod(selection.Asked());
    if (period.end_us > own.row.heard_us) period.end_us = Period().end_us;
    AddIncidents(asked.selector(), status, period, reply);
  }
  if (runs > 1) {
    absl::StrAppend(reply.mutable_message(), " Only run ",
                    selection.runs[0].row.name, ", the newest of ", runs,
                    ", was examined; --run names another.");
  }
  if (range.empty() && range != selection.Asked() && reply.findings().empty())
    reply.set_message("This range cannot be judged.");
  // An incident has taken the message's place.
  if (!reply.findings().empty())
    NoteSharedWorker(shared, *reply.mutable_notes());
  DescribeStepRange(selection, range, reply);
  has_other_worker_ops |= selection.range && stragglers.has_op_range();
  if (has_other_worker_ops || evidence.has_ops_of_other_steps()) {
    const Owner owner =
        has_other_worker_ops ? Owner::kWorker : OwnerOf(selection);
    *reply.mutable_op_range() = ToTimeRange(selection.Widen(owner));
    NoteOpRange(selection, selection.Widen(owner), owner,
                "The checks of ops and memory", *reply.mutable_notes());
  }
  return reply;
}

}  // namespace

absl::StatusOr<v1::CompareResponse> Compare(Context& context,
                                            const v1::CompareRequest& request) {
  return AnswerInPages(
      context, request, &v1::CompareResponse::mutable_rows,
      [](const v1::OpChange& row) {
        return RowKey(row.side(), row.name(), row.type());
      },
      [&](const v1::CompareRequest& page,
          TableObserver* observer) -> absl::StatusOr<v1::CompareResponse> {
        ASSIGN_OR_RETURN(const ComparedSides sides,
                         ComparedSides::Read(context, page));
        ASSIGN_OR_RETURN(v1::CompareResponse reply,
                         CompareSteps(page, sides.base.evidence,
                                      sides.other.evidence, observer));
        sides.Describe(reply);
        return reply;
      });
}

absl::StatusOr<v1::FindStragglersResponse> FindStragglers(
    Context& context, const v1::FindStragglersRequest& request) {
  using Response = v1::FindStragglersResponse;
  ASSIGN_OR_RETURN(const StragglerSearch search, StragglerSearch::For(request));
  return Answer<Response>(
      context, request.selector(),
      [&](Transaction& transaction,
          const Selection& selection) -> absl::StatusOr<Response> {
        ASSIGN_OR_RETURN(const Range range, ExactRange(transaction, selection,
                                                       Rounding::kInwards));
        ASSIGN_OR_RETURN(
            Response reply,
            SearchStragglers(context, transaction, selection, range, search));
        if (!reply.has_range()) DescribeStepRange(selection, range, reply);
        NoteSharedWorker(selection.DescribeSharedWorker(),
                         *reply.mutable_notes());
        return reply;
      });
}

absl::StatusOr<v1::FindShiftsResponse> FindShifts(
    Context& context, const v1::FindShiftsRequest& request) {
  using Response = v1::FindShiftsResponse;
  ASSIGN_OR_RETURN(const ShiftSearch search, ShiftSearch::For(request));
  return Answer<Response>(
      context, request.selector(),
      [&](Transaction& transaction, const Selection& selection) {
        absl::StatusOr<Response> reply =
            SearchShifts(context, transaction, selection, search);
        if (!reply.ok()) return reply;
        if (selection.range)
          *reply->mutable_range() = ToTimeRange(*selection.range);
        NoteSharedWorker(selection.DescribeSharedWorker(),
                         *reply->mutable_notes());
        return reply;
      });
}

absl::StatusOr<v1::GetFindingsResponse> GetFindings(
    Context& context, const v1::GetFindingsRequest& request) {
  return Answer<v1::GetFindingsResponse>(
      context, request.selector(),
      [&](Transaction& transaction, const Selection& selection) {
        return Examine(context, transaction, selection, request);
      });
}

}  // namespace stepscope
