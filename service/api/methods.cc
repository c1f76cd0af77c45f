#include "service/api/methods.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <memory>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "google/protobuf/message.h"
#include "service/api/admin.h"
#include "service/ingest/false_start.h"
#include "service/query/aggregate_queries.h"
#include "service/query/capture_request.h"
#include "service/query/cost_query.h"
#include "service/query/diagnosis.h"
#include "service/query/listings.h"
#include "service/query/rank_queries.h"
#include "service/query/step_list.h"
#include "service/query/step_queries.h"
#include "service/query/summary_query.h"
#include "service/query/time_series.h"

namespace stepscope {
namespace {

template <auto kHandler>
struct Adapter;

template <typename Request, typename Response,
          absl::StatusOr<Response> (*kHandler)(Context&, const Request&)>
struct Adapter<kHandler> {
  static Method Get(AccessScope scope) {
    return {&Request::default_instance(), scope, &Call};
  }

  static Method::Reply Call(Context& context,
                            const google::protobuf::Message& request) {
    ASSIGN_OR_RETURN(
        Response response,
        kHandler(context, google::protobuf::DownCastMessage<Request>(request)));
    return std::make_unique<Response>(std::move(response));
  }
};

template <auto... kHandlers>
auto MethodsOf(AccessScope scope) {
  return std::array{Adapter<kHandlers>::Get(scope)...};
}

}  // namespace

const Method* FindMethod(const google::protobuf::Descriptor& request_type) {
  static const auto kQueries =
      MethodsOf<GetServer, GetModels, GetRuns, GetWorkers, GetSummary,
                GetOpTable, GetOp, GetKernelTable, GetTensorSizes, GetOutputs,
                GetTimeSeries, ListSteps, ListKeptSteps, GetStep, GetTimeline,
                Compare, FindStragglers, FindShifts, GetFindings, GetRunStatus,
                GetCollectives, GetTfStats, GetReport, GetOpPerformance>(
          AccessScope::kRead);
  static const auto kAdministration =
      MethodsOf<HandleDeleteRun, HandleDeleteModel>(AccessScope::kAdmin);
  static const auto kCaptures =
      MethodsOf<RequestCapture>(AccessScope::kCapture);
  static const auto kReports = MethodsOf<ReportFalseStart>(AccessScope::kPush);
  for (const std::span<const Method> methods :
       std::initializer_list<std::span<const Method>>{kQueries, kAdministration,
                                                      kCaptures, kReports}) {
    const auto method =
        std::ranges::find(methods, &request_type, [](const Method& candidate) {
          return candidate.request_prototype->GetDescriptor();
        });
    if (method != methods.end()) return &*method;
  }
  return nullptr;
}

}  // namespace stepscope
