#include "service/http/session.h"

#include <httplib.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "core/text/gzip.h"
#include "service/http/channel.h"

namespace stepscope {
namespace {

// The same as for a query over gRPC.
constexpr size_t kMaxBodyBytes = 4 << 20;
constexpr size_t kMaxHeadBytes = 1 << 20;
// Less fits in one packet anyway.
constexpr size_t kLeastPackedBytes = 1400;

class ChannelStream : public httplib::Stream {
 public:
  explicit ChannelStream(HttpChannel& channel) : channel_(channel) {}

  bool is_readable() const override { return channel_.has_unread(); }
  bool wait_readable() const override { return !channel_.broken(); }
  bool wait_writable() const override { return !channel_.broken(); }
  ssize_t read(char* data, size_t size) override {
    return channel_.Read({data, size});
  }
  ssize_t write(const char* data, size_t size) override {
    return channel_.Write({data, size}) ? static_cast<ssize_t>(size) : -1;
  }
  void get_remote_ip_and_port(std::string&, int&) const override {}
  void get_local_ip_and_port(std::string&, int&) const override {}
  socket_t socket() const override { return INVALID_SOCKET; }
  time_t duration() const override { return 0; }

 private:
  HttpChannel& channel_;
};

std::string PeerOf(int socket) {
  std::string host;
  int port = 0;
  httplib::detail::get_remote_ip_and_port(socket, host, port);
  return host;
}

// For the statuses that the library gives by itself.
absl::Status ParsingError(int status) {
  switch (status) {
    case httplib::PayloadTooLarge_413:
      return absl::ResourceExhaustedError(absl::StrCat(
          "the request passes the limit of ", kMaxBodyBytes, " bytes"));
    case httplib::UriTooLong_414:
      return absl::ResourceExhaustedError(
          absl::StrCat("the URL passes the limit of ",
                       CPPHTTPLIB_REQUEST_URI_MAX_LENGTH, " bytes; use POST"));
    case httplib::UnsupportedMediaType_415:
      return absl::InvalidArgumentError(
          "Content-Encoding must be gzip or deflate");
    default:
      return absl::InvalidArgumentError("the request is no valid HTTP/1.1");
  }
}

class Session : private httplib::Server {
 public:
  Session(HttpConnections::Connection& connection, SSL_CTX* tls,
          absl::Duration timeout, const HttpHandler& handler)
      : connection_(connection),
        channel_(connection, tls, timeout),
        timeout_(timeout),
        handler_(handler) {
    set_payload_max_length(kMaxBodyBytes);
    set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          if (request.method == "POST") return HandlerResponse::Unhandled;
          Send(handler_(request_), response);
          return HandlerResponse::Handled;
        });
    Post("/:any", [this](const httplib::Request& request,
                         httplib::Response& response,
                         const httplib::ContentReader& reader) {
      request_.read_body = [&] { return ReadBody(request, response, reader); };
      Send(handler_(request_), response);
    });
    set_error_handler(
        [this](const httplib::Request&, httplib::Response& response) {
          if (!response.body.empty()) return;
          response.headers.clear();
          HttpResponse error = ErrorResponse(ParsingError(response.status));
          error.status = response.status;
          Send(std::move(error), response);
        });
    set_post_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          FinishHeaders(response);
          // The library would copy it, and hold both while the client reads.
          if (request.method != "HEAD")
            unsent_body_ = std::exchange(response.body, {});
        });
  }

  void Run() {
    ChannelStream stream(channel_);
    while (!closing_ && channel_.AwaitRequest(kMaxHeadBytes + kMaxBodyBytes)) {
      request_ = {};
      if (!process_request(
              stream, "", 0, "", 0, /*close_connection=*/false, closing_,
              [this](httplib::Request& request) { Take(request); }) ||
          !channel_.Write(std::exchange(unsent_body_, {})))
        return;
    }
  }

 private:
  void Take(httplib::Request& request) {
    request_ = {.peer = peer_,
                .method = request.method == "HEAD" ? "GET" : request.method,
                // It then matches the one route, whatever it was.
                .path = std::exchange(request.path, "/any"),
                .parameters = {request.params.begin(), request.params.end()},
                .headers = {request.headers.begin(), request.headers.end()},
                .deadline = absl::Now() + timeout_,
                .is_abandoned = [this] { return channel_.ClientHasLeft(); }};
    body_is_unread_ = request.has_header("Transfer-Encoding") ||
                      (request.has_header("Content-Length") &&
                       request.get_header_value("Content-Length") != "0");
    // Or the library would take all that follows for a body.
    if (!body_is_unread_) request.set_header("Content-Length", "0");
    // Ranges could make one response a thousand times as large, nothing here
    // takes an upgrade, and the library's gzip is several times slower.
    request.ranges.clear();
    request.headers.erase("Upgrade");
    request.headers.erase("Accept-Encoding");
  }

  absl::StatusOr<std::string> ReadBody(const httplib::Request& request,
                                       const httplib::Response& response,
                                       const httplib::ContentReader& reader) {
    std::string body;
    if (!body_is_unread_) return body;
    if (request.get_header_value("Transfer-Encoding", "chunked") != "chunked")
      return absl::InvalidArgumentError("Transfer-Encoding must be chunked");
    if (request.is_multipart_form_data())
      return absl::InvalidArgumentError("the body must be JSON, not a form");
    if (request.get_header_value_u64("Content-Length") > kMaxBodyBytes)
      return ParsingError(httplib::PayloadTooLarge_413);
    if (!reader([&](const char* data, size_t size) {
          body.append(data, size);
          channel_.Hold(body.size());
          return true;
        })) {
      return response.status == httplib::BadRequest_400
                 ? absl::InvalidArgumentError(
                       "the body is cut short or damaged")
                 : ParsingError(response.status);
    }
    body_is_unread_ = false;
    return body;
  }

  void Send(HttpResponse given, httplib::Response& response) const {
    response.status = given.status;
    for (const auto& [name, value] : given.headers)
      response.set_header(name, value);
    response.set_header("X-Content-Type-Options", "nosniff");
    if (!response.has_header("Cache-Control"))
      response.set_header("Cache-Control", "no-store");
    if (!given.is_packed && given.body.size() >= kLeastPackedBytes) {
      response.set_header("Vary", "Accept-Encoding");
      if (request_.AcceptsGzip()) {
        given.body = Gzip(given.body);
        response.set_header("Content-Encoding", "gzip");
      }
    }
    if (!given.body.empty())
      response.set_content(std::move(given.body), given.content_type);
  }

  void FinishHeaders(httplib::Response& response) {
    // What is left of a body must not be taken for the next request.
    channel_.EndRequest();
    closing_ |= body_is_unread_ || response.has_header("Connection") ||
                connection_.is_draining();
    if (closing_ && !response.has_header("Connection"))
      response.set_header("Connection", "close");
    for (const char* untrue : {"Keep-Alive", "Accept-Ranges"})
      response.headers.erase(untrue);
    if (response.status == httplib::NotModified_304) {
      response.headers.erase("Content-Length");
    } else if (!response.has_header("Content-Length")) {
      response.set_header("Content-Length", absl::StrCat(response.body.size()));
    }
  }

  HttpConnections::Connection& connection_;
  HttpChannel channel_;
  const absl::Duration timeout_;
  const HttpHandler& handler_;
  const std::string peer_ = PeerOf(connection_.socket());
  HttpRequest request_;
  std::string unsent_body_;
  bool body_is_unread_ = false;
  bool closing_ = false;
};

}  // namespace

void ServeConnection(HttpConnections::Connection& connection, SSL_CTX* tls,
                     absl::Duration timeout, const HttpHandler& handler) {
  Session(connection, tls, timeout, handler).Run();
}

}  // namespace stepscope
