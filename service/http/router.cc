#include "service/http/router.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "service/access/refusals.h"
#include "service/api/methods.h"
#include "service/base/counters.h"
#include "service/http/api.h"
#include "service/http/origin.h"

namespace stepscope {
namespace {

constexpr std::string_view kApiPrefix = "/api/v1/";

const google::protobuf::MethodDescriptor* QueryAt(std::string_view path) {
  return absl::ConsumePrefix(&path, kApiPrefix) ? FindQuery(path) : nullptr;
}

bool IsHealthCheck(std::string_view path) {
  return path == "/healthz" || path == "/readyz";
}

bool TakesPost(std::string_view path) {
  return path.starts_with(kApiPrefix) || path == "/pprof";
}

}  // namespace

HttpResponse Router::Handle(const HttpRequest& request) {
  const absl::Time start = absl::Now();
  absl::StatusOr<HttpResponse> response = Route(request);
  CountRequest("http", RouteName(request.path), response.status().code(),
               absl::Now() - start);
  if (response.ok()) return *std::move(response);
  LogIfRefused(response.status(), RouteName(request.path), request.peer);
  HttpResponse error = ErrorResponse(response.status());
  if (absl::IsUnimplemented(response.status())) {
    error.status = 405;
    error.headers.emplace_back(
        "Allow", TakesPost(request.path) ? "GET, HEAD, POST" : "GET, HEAD");
  }
  return error;
}

std::string_view Router::RouteName(const std::string& path) const {
  if (const auto* query = QueryAt(path)) return query->name();
  for (const std::string_view fixed :
       {"/healthz", "/readyz", "/metrics", "/pprof"}) {
    if (path == fixed) return fixed;
  }
  return files_.Has(path) ? "/" : "other";
}

absl::StatusOr<HttpResponse> Router::Route(const HttpRequest& request) {
  if (request.method != "GET" &&
      (request.method != "POST" || !TakesPost(request.path)))
    return absl::UnimplementedError(
        absl::StrCat(request.path, " does not take ", request.method));
  if (IsHealthCheck(request.path)) {
    if (request.path == "/readyz") RETURN_IF_ERROR(CheckReady());
    return HttpResponse{.content_type = kTextType, .body = "ok\n"};
  }
  if (!guard_.has_tokens()) {
    if (!is_tls_) RETURN_IF_ERROR(CheckHost(request, options_.hosts));
    RETURN_IF_ERROR(CheckOrigin(request));
  }
  if (files_.Has(request.path)) return files_.Serve(request);
  ASSIGN_OR_RETURN(const Caller caller,
                   guard_.Authenticate(request.Header("Authorization")));
  return RouteGuarded(caller, request);
}

absl::StatusOr<HttpResponse> Router::RouteGuarded(const Caller& caller,
                                                  const HttpRequest& request) {
  const auto* query = QueryAt(request.path);
  const AccessScope scope = query != nullptr
                                ? FindMethod(*query->input_type())->scope
                                : AccessScope::kRead;
  RETURN_IF_ERROR(caller.Permit(scope));
  // A link that is followed or previewed must not make a job trace.
  if (scope != AccessScope::kRead && request.method != "POST")
    return absl::InvalidArgumentError(
        absl::StrCat(request.path, " needs a POST"));
  if (request.path == "/metrics") {
    return HttpResponse{.content_type = Exporter::kContentType,
                        .body = exporter_.Scrape([&](std::string_view model) {
                          return caller.MaySee(model);
                        })};
  }
  if (query == nullptr && request.path != "/pprof") {
    return request.path.starts_with(kApiPrefix)
               ? UnknownQuery(request.path.substr(kApiPrefix.size()))
               : absl::NotFoundError(
                     absl::StrCat("there is nothing at ", request.path));
  }
  return Query(caller, query, request);
}

absl::StatusOr<HttpResponse> Router::Query(
    const Caller& caller, const google::protobuf::MethodDescriptor* query,
    const HttpRequest& request) {
  // Its body may be slow to come, and it takes no turn until then.
  ASSIGN_OR_RETURN(const std::string body, request.read_body());
  // The other connections stay free for health checks and scrapes.
  const size_t most = std::max<size_t>(options_.max_connections / 4, 1);
  const absl::Cleanup leave = [this] { --queries_; };
  if (++queries_ > most) {
    return absl::UnavailableError(absl::StrCat(
        "already ", most,
        " queries are under way, a quarter of --max-http-connections"));
  }
  const size_t max_table_bytes = context_.options.Memory().http_bytes;
  const auto answer = [&](Call& call) -> absl::StatusOr<HttpResponse> {
    RETURN_IF_ERROR(dispatcher_.AwaitRoomToParse(call, body.size()));
    if (query == nullptr) return AnswerPprof(dispatcher_, call, request, body);
    return AnswerQuery(dispatcher_, call, *query, request, body,
                       max_table_bytes);
  };
  absl::StatusOr<HttpResponse> response;
  absl::Notification answered;
  RETURN_IF_ERROR(dispatcher_.Post(
      {std::make_unique<Call>(caller, request.deadline, request.is_abandoned),
       body.size(),
       [&](Call& call) {
         response = answer(call);
         return response.status();
       },
       [&](const absl::Status&) { answered.Notify(); }}));
  answered.WaitForNotification();
  if (absl::IsDeadlineExceeded(response.status()) &&
      absl::Now() >= request.deadline) {
    return absl::DeadlineExceededError(absl::StrCat(
        "the request passes the limit of ",
        absl::FormatDuration(options_.timeout), " (--http-timeout)"));
  }
  return response;
}

absl::Status Router::CheckReady() const {
  if (draining_) return absl::UnavailableError("the server is shutting down");
  const absl::Status store = context_.health.status();
  return store.ok() ? store
                    : absl::UnavailableError(absl::StrCat(
                          "the store takes no writes: ", store.message()));
}

}  // namespace stepscope
