#include "service/query/profile_queries.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/views/kernel_table.h"
#include "core/views/notes.h"
#include "core/views/op_in_depth.h"
#include "core/views/op_table.h"
#include "core/views/outputs.h"
#include "core/views/report.h"
#include "core/views/summary.h"
#include "core/views/tensor_sizes.h"
#include "core/views/tf_stats.h"
#include "google/protobuf/text_format.h"
#include "service/query/page_tokens.h"
#include "service/query/profile_reader.h"
#include "service/query/selection.h"
#include "service/query/summary_reader.h"

namespace stepscope {

struct OpenTable {
  Profile profile;
  SortedOpTable table{profile};
  v1::GetOpTableResponse range_and_notes;
};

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

// Gives `range_and_notes` what the reply must say of the selection.
template <typename Response>
absl::Status ReadSelected(Context& context, const v1::Selector& selector,
                          Profile& profile, Response& range_and_notes) {
  return WithSelection(
      context, selector, ReadWorkers::kIfFiltered,
      [&](Transaction& transaction, const Selection& selection) {
        const Range range = selection.Widen(OwnerOf(selection));
        selection.DescribeRange(range, range_and_notes,
                                *range_and_notes.mutable_notes());
        ASSIGN_OR_RETURN(profile,
                         ReadProfile(context, transaction, selection, range));
        return absl::OkStatus();
      });
}

// `view` takes a Profile.
template <typename Response, typename View>
absl::StatusOr<Response> Answer(Context& context, const v1::Selector& selector,
                                View view) {
  Profile profile;
  Response range_and_notes;
  RETURN_IF_ERROR(ReadSelected(context, selector, profile, range_and_notes));
  absl::StatusOr<Response> response = view(profile);
  if (!response.ok()) return response;
  response->MergeFrom(range_and_notes);
  ExplainNoSteps(selector, *response->mutable_notes());
  return response;
}

absl::StatusOr<std::shared_ptr<const OpenTable>> Open(
    Context& context, const v1::GetOpTableRequest& request) {
  auto open = std::make_shared<OpenTable>();
  RETURN_IF_ERROR(ReadSelected(context, request.selector(), open->profile,
                               open->range_and_notes));
  RETURN_IF_ERROR(open->table.Build(request, [](WorkerVisitor) {
    return absl::InternalError("no workers were read");
  }));
  return open;
}

// Text, because maps in the wire format have no fixed order.
std::string QuestionOf(v1::GetOpTableRequest request) {
  request.clear_page_size();
  request.clear_page_token();
  std::string question;
  std::ignore = google::protobuf::TextFormat::PrintToString(request, &question);
  return question;
}

// `view` takes a request, a Profile and WorkerProfiles.
template <typename Response, typename Request, typename View>
absl::StatusOr<Response> AnswerByWorker(Context& context,
                                        const Request& request, View view) {
  // Not the transaction's error, which would cost it its connection.
  absl::StatusOr<Response> response;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        const Range range = selection.Widen(Owner::kWorker);
        ASSIGN_OR_RETURN(const Profile profile,
                         ReadProfile(context, transaction, selection, range));
        response = view(request, profile, [&](WorkerVisitor visit) {
          return ForEachWorkerProfile(context, transaction, selection, range,
                                      visit);
        });
        if (!response.ok()) return absl::OkStatus();
        selection.DescribeRange(range, *response, *response->mutable_notes());
        ExplainNoSteps(request.selector(), *response->mutable_notes());
        return absl::OkStatus();
      }));
  return response;
}

// Sets what only the workers' own summaries can tell.
absl::Status CountWorkers(Transaction& transaction, const Selection& selection,
                          Range range, v1::GetSummaryResponse& response) {
  double summed_rates = 0;
  int runs_with_rates = 0;
  for (const SelectedRun& run : selection.runs) {
    ASSIGN_OR_RETURN(const std::vector<WorkerSteps> workers,
                     ReadWorkerSteps(transaction, selection, run, range));
    bool has_rate = false;
    for (const WorkerSteps& worker : workers) {
      const StepSummary& summary = worker.summary;
      if (!summary.empty()) response.set_workers(response.workers() + 1);
      const std::optional<double> rate = ExamplesPerSecond(summary);
      summed_rates += rate.value_or(0);
      has_rate |= rate.has_value();
    }
    runs_with_rates += has_rate ? 1 : 0;
  }
  if (runs_with_rates > 0)
    response.set_examples_per_second(summed_rates / runs_with_rates);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::GetSummaryResponse> GetSummary(
    Context& context, const v1::GetSummaryRequest& request) {
  Profile profile;
  v1::GetSummaryResponse from_store;
  RETURN_IF_ERROR(WithSelection(
      context, request.selector(), ReadWorkers::kAlways,
      [&](Transaction& transaction, const Selection& selection) {
        const Range range = selection.Widen(OwnerOf(selection));
        selection.DescribeRange(range, from_store, *from_store.mutable_notes());
        ASSIGN_OR_RETURN(profile,
                         ReadProfile(context, transaction, selection, range));
        return CountWorkers(transaction, selection, range, from_store);
      }));
  v1::GetSummaryResponse response = Summary(profile);
  response.MergeFrom(from_store);
  return response;
}

absl::StatusOr<v1::GetOpTableResponse> GetOpTable(
    Context& context, const v1::GetOpTableRequest& request) {
  if (request.group_by() == v1::GROUP_BY_WORKER) {
    return AnswerByWorker<v1::GetOpTableResponse>(context, request, OpTable);
  }
  TableCursor cursor = TableCursor::Parse(request.page_token());
  ASSIGN_OR_RETURN(const Page page,
                   Page::Parse(request.page_size(), cursor.offset));
  std::shared_ptr<const OpenTable> open;
  if (cursor.kept_id)
    open = context.open_tables.Find(*cursor.kept_id, QuestionOf(request));
  const bool was_open = open != nullptr;
  if (!was_open) {
    ASSIGN_OR_RETURN(open, Open(context, request));
  }

  v1::GetOpTableResponse reply = open->table.Render(page);
  reply.MergeFrom(open->range_and_notes);
  ExplainNoSteps(request.selector(), *reply.mutable_notes());
  if (reply.next_page_token().empty()) {
    if (was_open) context.open_tables.Close(*cursor.kept_id);
    return reply;
  }
  // Most who ask for the first few rows want no more.
  if (cursor.offset.empty() &&
      std::cmp_equal(reply.rows_size(), request.page_size())) {
    return reply;
  }
  if (!was_open) {
    const StatsCalculator& stats = open->profile.stats;
    cursor.kept_id = context.open_tables.Keep(
        QuestionOf(request), open,
        stats.memory_bytes() + stats.ops().size() * sizeof(Row),
        context.options.NowUs());
  }
  cursor.offset = reply.next_page_token();
  reply.set_next_page_token(cursor.Token());
  return reply;
}

absl::StatusOr<v1::GetOpResponse> GetOp(Context& context,
                                        const v1::GetOpRequest& request) {
  return AnswerByWorker<v1::GetOpResponse>(context, request, OpInDepth);
}

absl::StatusOr<v1::GetKernelTableResponse> GetKernelTable(
    Context& context, const v1::GetKernelTableRequest& request) {
  return Answer<v1::GetKernelTableResponse>(
      context, request.selector(),
      [&](const Profile& profile) { return KernelTable(request, profile); });
}

absl::StatusOr<v1::GetTensorSizesResponse> GetTensorSizes(
    Context& context, const v1::GetTensorSizesRequest& request) {
  return Answer<v1::GetTensorSizesResponse>(
      context, request.selector(),
      [&](const Profile& profile) { return TensorSizes(request, profile); });
}

absl::StatusOr<v1::ListOutputsResponse> GetOutputs(
    Context& context, const v1::ListOutputsRequest& request) {
  return Answer<v1::ListOutputsResponse>(
      context, request.selector(),
      [&](const Profile& profile) { return ListOutputs(request, profile); });
}

absl::StatusOr<v1::GetTfStatsResponse> GetTfStats(
    Context& context, const v1::GetTfStatsRequest& request) {
  return Answer<v1::GetTfStatsResponse>(context, request.selector(), TfStats);
}

absl::StatusOr<v1::GetReportResponse> GetReport(
    Context& context, const v1::GetReportRequest& request) {
  return Answer<v1::GetReportResponse>(
      context, request.selector(),
      [&](const Profile& profile) { return Report(request, profile); });
}

}  // namespace stepscope
