#include "service/http/server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <sys/socket.h>

#include <cerrno>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "service/base/counters.h"
#include "service/http/connections.h"
#include "service/http/router.h"
#include "service/http/session.h"
#include "service/store/file_descriptor.h"

namespace stepscope {
namespace {

using TlsContext = std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)>;

class Server : public HttpServer {
 public:
  Server(FileDescriptor listener, TlsContext tls, const HttpOptions& options,
         Context& context, const Guard& guard, Dispatcher& dispatcher)
      : listener_(std::move(listener)),
        tls_(std::move(tls)),
        router_(options, context, guard, dispatcher, tls_ != nullptr),
        connections_(options.max_connections,
                     context.options.Memory().http_bytes,
                     [this, timeout = options.timeout](
                         HttpConnections::Connection& connection) {
                       ServeConnection(connection, tls_.get(), timeout,
                                       [this](const HttpRequest& request) {
                                         return router_.Handle(request);
                                       });
                     }) {}
  ~Server() override { Stop(absl::InfinitePast()); }

  int port() const override {
    // Both families keep the port in the same place.
    sockaddr_in6 bound = {};
    socklen_t size = sizeof bound;
    getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&bound), &size);
    return ntohs(bound.sin6_port);
  }

  void SetDraining() override { router_.SetDraining(); }
  void Drain(absl::Time deadline) override { Stop(deadline); }

 private:
  void Stop(absl::Time deadline) {
    shutdown(listener_.get(), SHUT_RDWR);
    connections_.Drain(deadline);
  }

  void Accept() {
    pthread_setname_np(pthread_self(), "http-accept");
    while (true) {
      FileDescriptor socket(accept4(listener_.get(), nullptr, nullptr,
                                    SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (socket.valid()) {
        connections_.Add(std::move(socket));
      } else if (errno == EINVAL) {
        return;  // It was shut down.
      } else {
        // Out of files or memory, for now.
        absl::SleepFor(absl::Milliseconds(10));
      }
    }
  }

  const FileDescriptor listener_;
  const TlsContext tls_;
  Router router_;
  HttpConnections connections_;
  GaugeWatch watch_{Gauge::kConnections, "http",
                    [this] { return connections_.count(); }};
  std::jthread acceptor_{[this] { Accept(); }};
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    const ListenAddress& address, const HttpOptions& options, Context& context,
    const Guard& guard, const TlsKeys& tls, Dispatcher& dispatcher) {
  TlsContext tls_context(nullptr, &SSL_CTX_free);
  if (tls.enabled()) {
    tls_context.reset(SSL_CTX_new(TLS_server_method()));
    if (!tls_context) return absl::InternalError("OpenSSL did not start");
    tls.Install(tls_context.get());
  }
  ASSIGN_OR_RETURN(FileDescriptor listener, Bind(address));
  const int on = 1;
  if (setsockopt(listener.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) !=
          0 ||
      listen(listener.get(), SOMAXCONN) != 0)
    return absl::ErrnoToStatus(errno, "cannot listen on --http-listen");
  return std::make_unique<Server>(std::move(listener), std::move(tls_context),
                                  options, context, guard, dispatcher);
}

}  // namespace stepscope
