// What each path is, and who may ask for it. Thread-safe.
#ifndef STEPSCOPE_SERVICE_HTTP_ROUTER_H_
#define STEPSCOPE_SERVICE_HTTP_ROUTER_H_

#include <atomic>
#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/descriptor.h"
#include "service/access/guard.h"
#include "service/api/dispatcher.h"
#include "service/http/message.h"
#include "service/http/options.h"
#include "service/http/static_files.h"
#include "service/metrics/exporter.h"
#include "service/registry/context.h"

namespace stepscope {

class Router {
 public:
  // With `is_tls`, certificates vouch for the server's name.
  Router(const HttpOptions& options, Context& context, const Guard& guard,
         Dispatcher& dispatcher, bool is_tls)
      : options_(options),
        context_(context),
        guard_(guard),
        dispatcher_(dispatcher),
        is_tls_(is_tls),
        exporter_(context, options.metrics) {}

  HttpResponse Handle(const HttpRequest& request);

  // /readyz fails from now on.
  void SetDraining() { draining_ = true; }

 private:
  // What the metrics call the route of `path`.
  std::string_view RouteName(const std::string& path) const;
  absl::StatusOr<HttpResponse> Route(const HttpRequest& request);
  absl::StatusOr<HttpResponse> RouteGuarded(const Caller& caller,
                                            const HttpRequest& request);
  // `query` is null for /pprof.
  absl::StatusOr<HttpResponse> Query(
      const Caller& caller, const google::protobuf::MethodDescriptor* query,
      const HttpRequest& request);
  absl::Status CheckReady() const;

  const HttpOptions options_;
  Context& context_;
  const Guard& guard_;
  Dispatcher& dispatcher_;
  const bool is_tls_;
  const StaticFiles files_;
  Exporter exporter_;
  std::atomic<bool> draining_ = false;
  std::atomic<size_t> queries_ = 0;  // Under way.
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_ROUTER_H_
