// The queries over HTTP. Each runs on the dispatcher's pool, parsing and
// rendering included, so that only a few hold a large reply at once.
#ifndef STEPSCOPE_SERVICE_HTTP_API_H_
#define STEPSCOPE_SERVICE_HTTP_API_H_

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/descriptor.h"
#include "service/api/dispatcher.h"
#include "service/http/message.h"

namespace stepscope {

// Null unless QueryService has it. Nothing that HTTP offers changes the store.
const google::protobuf::MethodDescriptor* FindQuery(std::string_view name);

// The error for a name that FindQuery does not know.
absl::Status UnknownQuery(std::string_view name);

// `max_table_bytes` limits a table whose pages are joined.
absl::StatusOr<HttpResponse> AnswerQuery(
    Dispatcher& dispatcher, Call& call,
    const google::protobuf::MethodDescriptor& query, const HttpRequest& request,
    std::string_view body, size_t max_table_bytes);

absl::StatusOr<HttpResponse> AnswerPprof(Dispatcher& dispatcher, Call& call,
                                         const HttpRequest& request,
                                         std::string_view body);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_API_H_
