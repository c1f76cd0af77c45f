#include "service/http/message.h"

#include <cstddef>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "core/model/text.h"
#include "core/text/printable.h"
#include "rapidjson/stringbuffer.h"
#include "rapidjson/writer.h"

namespace stepscope {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kUnauthenticated:
      return 401;
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kAborted:
      return 409;
    // Always a matter of size. Overload is UNAVAILABLE.
    case absl::StatusCode::kResourceExhausted:
      return 413;
    case absl::StatusCode::kCancelled:
      return 499;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kUnavailable:
      return 503;
    case absl::StatusCode::kDeadlineExceeded:
      return 504;
    default:
      return 500;
  }
}

}  // namespace

std::string_view HttpRequest::Header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (absl::EqualsIgnoreCase(key, name)) return value;
  }
  return {};
}

bool HttpRequest::AcceptsGzip() const {
  for (const std::string_view coding :
       absl::StrSplit(Header("Accept-Encoding"), ',')) {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(coding, ';');
    if (absl::StripAsciiWhitespace(parts.first) != "gzip") continue;
    double quality = 1;
    return !absl::SimpleAtod(parts.second.substr(parts.second.find('=') + 1),
                             &quality) ||
           quality > 0;
  }
  return false;
}

HttpResponse ErrorResponse(const absl::Status& error) {
  constexpr size_t kMaxMessageBytes = 2048;
  HttpResponse response{
      HttpStatusOf(error.code()), kJsonType,
      absl::StrCat(R"({"code":")", absl::StatusCodeToString(error.code()),
                   R"(","message":)")};
  AppendJsonString(CleanUpName(error.message(), kMaxMessageBytes).text,
                   response.body);
  response.body += "}\n";
  if (absl::IsUnauthenticated(error))
    response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (absl::IsUnavailable(error))
    response.headers.emplace_back("Retry-After", "1");
  return response;
}

void AppendJsonString(std::string_view text, std::string& json) {
  using Buffer = rapidjson::StringBuffer;
  Buffer quoted;
  // JSON itself escapes only the control characters of ASCII.
  if (Printable(text) == text) {
    rapidjson::Writer<Buffer>(quoted).String(text.data(), text.size());
  } else {
    rapidjson::Writer<Buffer, rapidjson::UTF8<>, rapidjson::ASCII<>>(quoted)
        .String(text.data(), text.size());
  }
  json.append(quoted.GetString(), quoted.GetSize());
}

}  // namespace stepscope
