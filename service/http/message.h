// Requests and responses, free of the library that parses them.
#ifndef STEPSCOPE_SERVICE_HTTP_MESSAGE_H_
#define STEPSCOPE_SERVICE_HTTP_MESSAGE_H_

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace stepscope {

using HttpFields = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  // Empty if there is none. Case is ignored.
  std::string_view Header(std::string_view name) const;
  bool AcceptsGzip() const;

  std::string peer;    // The client's address.
  std::string method;  // HEAD comes as GET.
  std::string path;
  HttpFields parameters;  // Decoded.
  HttpFields headers;
  absl::Time deadline;
  // Of a POST, inflated. Nothing is read until this is called, so a request
  // that is refused first costs no memory.
  std::function<absl::StatusOr<std::string>()> read_body = [] { return ""; };
  // Whether the client has left. Any thread may call it.
  std::function<bool()> is_abandoned;
};

struct HttpResponse {
  int status = 200;
  std::string content_type;
  std::string body;
  HttpFields headers = {};
  bool is_packed = false;  // Then gzip would gain nothing.
};

using HttpHandler = std::function<HttpResponse(const HttpRequest&)>;

inline constexpr char kJsonType[] = "application/json";
inline constexpr char kTextType[] = "text/plain; charset=utf-8";

// `{"code": "NOT_FOUND", "message": "..."}`, with the HTTP status that fits.
HttpResponse ErrorResponse(const absl::Status& error);

// Appends `text`, which is UTF-8, in quotes.
void AppendJsonString(std::string_view text, std::string& json);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_MESSAGE_H_
