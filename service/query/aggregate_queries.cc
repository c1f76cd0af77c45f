#include "service/query/aggregate_queries.h"

#include <cstdint>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/views/kernel_table.h"
#include "core/views/notes.h"
#include "core/views/op_in_depth.h"
#include "core/views/op_table.h"
#include "core/views/outputs.h"
#include "core/views/report.h"
#include "core/views/tensor_sizes.h"
#include "core/views/tf_stats.h"
#include "service/query/aggregate_reader.h"
#include "service/query/range_notes.h"
#include "service/query/selection.h"
#include "service/query/table_pages.h"

namespace stepscope {
namespace {

void ExplainNoSteps(const v1::Selector& selector, Notes& notes) {
  for (v1::Note& note : notes) {
    if (note.code() != v1::NOTE_CODE_NO_STEPS) continue;
    if (!selector.labels().empty()) {
      note.mutable_message()->append(
          " Only workers that have every given label are selected.");
    }
    // A trace without step markers is one step, and so is all warm-up.
    if (selector.skip_warmup()) {
      note.mutable_message()->append(
          " --skip-warmup leaves out each worker's first, which may be its "
          "only one.");
    }
  }
}

// Reads the whole windows around the range asked for. Gives `range_and_notes`
// what the reply must say of them.
template <typename Response>
absl::StatusOr<Aggregate> ReadWindows(Context& context,
                                      Transaction& transaction,
                                      const Selection& selection, Owner owner,
                                      Response& range_and_notes) {
  const Range range = selection.Widen(owner);
  ASSIGN_OR_RETURN(Aggregate aggregate,
                   ReadAggregate(context, transaction, selection, range));
  Notes& notes = *range_and_notes.mutable_notes();
  selection.DescribeRange(range, range_and_notes, notes);
  const StepSummary& steps = aggregate.stats.summary();
  const Range asked = selection.Asked();
  if (steps.traced_steps() > 0 && (!asked.Contains(steps.first_time_us) ||
                                   !asked.Contains(steps.last_time_us)))
    NoteOpRange(selection, range, owner, "These figures", notes);
  return aggregate;
}

template <typename Response>
absl::StatusOr<Response> Complete(const v1::Selector& selector,
                                  const Response& range_and_notes,
                                  absl::StatusOr<Response> response) {
  if (!response.ok()) return response;
  response->MergeFrom(range_and_notes);
  PutRangeNotesFirst(*response->mutable_notes());
  ExplainNoSteps(selector, *response->mutable_notes());
  return response;
}

// `view` takes an Aggregate.
template <typename Response, typename View>
absl::StatusOr<Response> Answer(Context& context, const v1::Selector& selector,
                                View view) {
  Aggregate aggregate;
  Response range_and_notes;
  RETURN_IF_ERROR(WithSelection(
      context, selector, ReadWorkers::kIfFiltered,
      [&](Transaction& transaction, const Selection& selection) {
        ASSIGN_OR_RETURN(aggregate,
                         ReadWindows(context, transaction, selection,
                                     OwnerOf(selection), range_and_notes));
        return absl::OkStatus();
      }));
  return Complete<Response>(selector, range_and_notes, view(aggregate));
}

// `view` takes an Aggregate and WorkerAggregates.
template <typename Response, typename View>
absl::StatusOr<Response> AnswerByWorker(Context& context,
                                        const v1::Selector& selector,
                                        View view) {
  // Not the transaction's error, which would cost it its connection.
  absl::StatusOr<Response> response;
  Response range_and_notes;
  RETURN_IF_ERROR(WithSelection(
      context, selector, ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        ASSIGN_OR_RETURN(const Aggregate aggregate,
                         ReadWindows(context, transaction, selection,
                                     Owner::kWorker, range_and_notes));
        response = view(aggregate, [&](WorkerVisitor visit) {
          return ForEachWorkerAggregate(context, transaction, selection,
                                        selection.Widen(Owner::kWorker), visit);
        });
        return absl::OkStatus();
      }));
  return Complete(selector, range_and_notes, std::move(response));
}

absl::StatusOr<v1::GetOpTableResponse> ReadOpTablePage(
    Context& context, const v1::GetOpTableRequest& request,
    TableObserver* observer) {
  const auto view = [&](const Aggregate& aggregate, WorkerAggregates workers) {
    return OpTable(request, aggregate, workers, observer);
  };
  if (request.group_by() == v1::GROUP_BY_WORKER) {
    return AnswerByWorker<v1::GetOpTableResponse>(context, request.selector(),
                                                  view);
  }
  return Answer<v1::GetOpTableResponse>(
      context, request.selector(), [&](const Aggregate& aggregate) {
        return view(aggregate, [](WorkerVisitor) {
          return absl::InternalError("no workers were read");
        });
      });
}

uint64_t KeyOfKernel(const v1::KernelRow& row) {
  return RowKey(row.kernel(), row.op_name(), row.op_type(),
                absl::StrJoin(row.grid(), ","), absl::StrJoin(row.block(), ","),
                row.registers_per_thread(), row.static_shared_bytes(),
                row.dynamic_shared_bytes());
}

}  // namespace

absl::StatusOr<v1::GetOpTableResponse> GetOpTable(
    Context& context, const v1::GetOpTableRequest& request) {
  return AnswerInPages(
      context, request, &v1::GetOpTableResponse::mutable_rows,
      [](const v1::OpRow& row) {
        return RowKey(row.side(), row.name(), row.type());
      },
      [&](const v1::GetOpTableRequest& page, TableObserver* observer) {
        return ReadOpTablePage(context, page, observer);
      });
}

absl::StatusOr<v1::GetOpResponse> GetOp(Context& context,
                                        const v1::GetOpRequest& request) {
  return AnswerByWorker<v1::GetOpResponse>(
      context, request.selector(),
      [&](const Aggregate& aggregate, WorkerAggregates workers) {
        return OpInDepth(request, aggregate, workers);
      });
}

absl::StatusOr<v1::GetKernelTableResponse> GetKernelTable(
    Context& context, const v1::GetKernelTableRequest& request) {
  using Response = v1::GetKernelTableResponse;
  return AnswerInPages(
      context, request, &Response::mutable_rows, KeyOfKernel,
      [&](const v1::GetKernelTableRequest& page, TableObserver* observer) {
        return Answer<Response>(context, page.selector(),
                                [&](const Aggregate& aggregate) {
                                  return KernelTable(page, aggregate, observer);
                                });
      });
}

absl::StatusOr<v1::GetTensorSizesResponse> GetTensorSizes(
    Context& context, const v1::GetTensorSizesRequest& request) {
  return Answer<v1::GetTensorSizesResponse>(
      context, request.selector(), [&](const Aggregate& aggregate) {
        return TensorSizes(request, aggregate);
      });
}

absl::StatusOr<v1::ListOutputsResponse> GetOutputs(
    Context& context, const v1::ListOutputsRequest& request) {
  using Response = v1::ListOutputsResponse;
  return AnswerInPages(
      context, request, &Response::mutable_ops,
      [](const v1::OpOutputs& row) { return RowKey(row.name()); },
      [&](const v1::ListOutputsRequest& page, TableObserver* observer) {
        return Answer<Response>(context, page.selector(),
                                [&](const Aggregate& aggregate) {
                                  return ListOutputs(page, aggregate, observer);
                                });
      });
}

absl::StatusOr<v1::GetTfStatsResponse> GetTfStats(
    Context& context, const v1::GetTfStatsRequest& request) {
  return Answer<v1::GetTfStatsResponse>(context, request.selector(), TfStats);
}

absl::StatusOr<v1::GetReportResponse> GetReport(
    Context& context, const v1::GetReportRequest& request) {
  return Answer<v1::GetReportResponse>(
      context, request.selector(),
      [&](const Aggregate& aggregate) { return Report(request, aggregate); });
}

}  // namespace stepscope
