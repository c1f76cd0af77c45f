#include "service/query/diagnosis.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/compare.h"
#include "core/analysis/findings.h"
#include "core/analysis/worker_steps.h"
#include "core/base/status_macros.h"
#include "service/query/evidence_reader.h"
#include "service/query/profile_reader.h"
#include "service/query/selection.h"
#include "service/query/shift_query.h"
#include "service/query/straggler_query.h"
#include "service/query/summary_reader.h"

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

// One side of a comparison.
struct Compared {
  Selection selection;
  Range range;
  Evidence evidence;
};

absl::Status ReadSide(Context& context, Transaction& transaction,
                      const v1::Selector& selector, Compared& side) {
  ASSIGN_OR_RETURN(side.selection,
                   Select(context, transaction, WithoutWarmup(selector),
                          ReadWorkers::kAlways));
  side.range = side.selection.Widen(OwnerOf(side.selection));
  ASSIGN_OR_RETURN(
      side.evidence,
      ReadComparedEvidence(context, transaction, side.selection, side.range));
  return absl::OkStatus();
}

// Whether a worker that both select had steps while both ranges lasted.
bool Overlap(const Compared& a, const Compared& b) {
  const Range both{std::max(a.range.start_us, b.range.start_us),
                   std::min(a.range.end_us, b.range.end_us)};
  for (const SelectedRun& run : a.selection.runs) {
    const auto same = std::ranges::lower_bound(
        b.selection.runs, run.row.name, {},
        [](const SelectedRun& other) -> auto& { return other.row.name; });
    if (same == b.selection.runs.end() || same->row.id != run.row.id ||
        !run.HasStepsIn(both))
      continue;
    if (std::ranges::any_of(run.workers, [&](const WorkerRow& worker) {
          return same->FindWorker(worker.id) != nullptr;
        }))
      return true;
  }
  return false;
}

// Leaves only the run whose steps reach furthest into the range. Gives how many
// have steps there.
size_t KeepNewestRun(Selection& selection) {
  const Range range = selection.Widen(OwnerOf(selection));
  const auto has_steps = [&](const SelectedRun& run) {
    return run.row.activity.has_steps() && run.HasStepsIn(range);
  };
  const size_t count = std::ranges::count_if(selection.runs, has_steps);
  if (selection.runs.size() < 2) return count;
  SelectedRun newest = std::move(*std::ranges::max_element(
      selection.runs, {}, [&](const SelectedRun& run) {
        return std::tuple(has_steps(run),
                          std::min(run.row.activity.last_time_us, range.end_us),
                          run.row.id);
      }));
  selection.runs.clear();
  selection.runs.push_back(std::move(newest));
  return count;
}

absl::StatusOr<v1::GetFindingsResponse> Examine(
    Context& context, Transaction& transaction, Selection selection,
    const v1::GetFindingsRequest& request) {
  // An average over runs would hide the faults of each.
  const size_t runs = KeepNewestRun(selection);
  const Range range = selection.Widen(OwnerOf(selection));
  std::vector<WorkerSteps> workers;
  if (runs > 0) {
    ASSIGN_OR_RETURN(workers, ReadWorkerSteps(transaction, selection,
                                              selection.runs[0], range));
  }
  ASSIGN_OR_RETURN(
      const Evidence evidence,
      ReadRunEvidence(context, transaction, selection, range, workers));
  const auto profile_of = [&](std::span<const size_t> indexes) {
    return ReadWorkersProfile(context, transaction, selection,
                              selection.runs[0], indexes);
  };
  v1::FindStragglersRequest peers;
  peers.set_peer_label(request.peer_label());
  ASSIGN_OR_RETURN(StragglerSearch straggler_search,
                   StragglerSearch::For(peers));
  // Chosen workers' ops are kept by the hour, which would blur a straggler.
  const bool same_range = range == selection.Widen(Owner::kRun);
  ASSIGN_OR_RETURN(const v1::FindStragglersResponse stragglers,
                   same_range
                       ? SearchStragglers(context, transaction, selection,
                                          workers, std::move(straggler_search))
                       : SearchStragglers(context, transaction, selection,
                                          std::move(straggler_search)));
  ASSIGN_OR_RETURN(ShiftSearch shift_search, ShiftSearch::For({}));
  ASSIGN_OR_RETURN(
      const v1::FindShiftsResponse shifts,
      SearchShifts(context, transaction, selection, std::move(shift_search)));
  ASSIGN_OR_RETURN(v1::GetFindingsResponse reply,
                   Diagnose(evidence, workers, profile_of, stragglers, shifts));
  for (v1::Finding& finding : *reply.mutable_findings())
    finding.set_run(selection.runs[0].row.name);
  if (runs > 1) {
    absl::StrAppend(reply.mutable_message(), " Only run ",
                    selection.runs[0].row.name, ", the newest of ", runs,
                    ", was examined; --run names another.");
  }
  selection.DescribeRange(range, reply, *reply.mutable_notes());
  return reply;
}

}  // namespace

absl::StatusOr<v1::CompareResponse> Compare(Context& context,
                                            const v1::CompareRequest& request) {
  if (!request.has_base())
    return absl::InvalidArgumentError("base is required");
  v1::Selector base_selector = request.base();
  if (base_selector.model().empty())
    base_selector.set_model(request.selector().model());
  Compared base;
  Compared other;
  RETURN_IF_ERROR(context.store.Read([&](Transaction& transaction) {
    RETURN_IF_ERROR(ReadSide(context, transaction, request.selector(), other));
    return ReadSide(context, transaction, base_selector, base);
  }));

  ASSIGN_OR_RETURN(v1::CompareResponse reply,
                   CompareSteps(request, base.evidence, other.evidence));
  Notes& notes = *reply.mutable_notes();
  base.selection.DescribeRange(base.range, *reply.mutable_base_steps(), notes);
  other.selection.DescribeRange(other.range, *reply.mutable_new_steps(), notes);
  if (Overlap(base, other)) MarkOverlap(reply);
  return reply;
}

absl::StatusOr<v1::FindStragglersResponse> FindStragglers(
    Context& context, const v1::FindStragglersRequest& request) {
  using Response = v1::FindStragglersResponse;
  ASSIGN_OR_RETURN(const StragglerSearch search, StragglerSearch::For(request));
  return Answer<Response>(
      context, request.selector(),
      [&](Transaction& transaction, const Selection& selection) {
        absl::StatusOr<Response> reply =
            SearchStragglers(context, transaction, selection, search);
        if (reply.ok()) {
          selection.DescribeRange(selection.Widen(Owner::kRun), *reply,
                                  *reply->mutable_notes());
        }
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
        if (reply.ok() && selection.range)
          *reply->mutable_range() = ToTimeRange(*selection.range);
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
