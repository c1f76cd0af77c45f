#include "service/rpc/server.h"

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "google/protobuf/descriptor.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "service/api/methods.h"
#include "service/base/counters.h"
#include "service/base/ticker.h"
#include "service/base/worker_pool.h"
#include "service/rpc/call.h"
#include "service/rpc/connections.h"
#include "service/rpc/credentials.h"
#include "service/rpc/health.h"
#include "service/rpc/ingest_door.h"
#include "service/rpc/listener.h"
#include "service/rpc/query_door.h"
#include "service/rpc/reflection.h"

namespace stepscope {
namespace {

using google::protobuf::MethodDescriptor;
using CallMaker = std::function<std::shared_ptr<RpcCall>()>;

constexpr std::string_view kServices[] = {
    "stepscope.v1.IngestService",
    "stepscope.v1.QueryService",
    "stepscope.v1.AdminService",
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection"};
constexpr auto kOwnServices = std::span(kServices).first<3>();
constexpr absl::Duration kSweepPeriod = absl::Milliseconds(500);

// A message past the transport's limit ends its stream without a word, so this
// leaves room to reject it by name.
size_t TransportLimitBytes(const Options& options) {
  return std::clamp<size_t>(2 * options.max_request_bytes,
                            2 * Dispatcher::kMaxRequestBytes, INT_MAX);
}

Connections::Limits ConnectionLimits(const Options& options) {
  // For a connection's other messages, beside one of the largest size.
  constexpr size_t kOthersBytes = 32 << 20;
  return {.connections = static_cast<size_t>(options.max_connections),
          .memory_bytes = options.Memory().arriving_bytes,
          .connection_bytes = TransportLimitBytes(options) + kOthersBytes,
          .stall_timeout = options.stall_timeout};
}

void Configure(grpc::ServerBuilder& builder, const Options& options) {
  const auto set_duration = [&](const char* name, absl::Duration duration) {
    builder.AddChannelArgument(
        name, static_cast<int>(std::clamp<int64_t>(
                  absl::ToInt64Milliseconds(duration), 1000, INT_MAX)));
  };
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(TransportLimitBytes(options)));
  // A step is hundreds of kilobytes, and each frame of 16 KiB would cost work.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096);
  // What a stream sends ahead of the message being read waits in the kernel.
  // gRPC would allow it 4 MiB or more. A thousand streams would then use up the
  // memory for TCP, which drops packets, and their clients would seem to stall.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 256 << 10);

  // Our clients ping every minute. Pinging much more often ends a connection.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  set_duration(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
               absl::Seconds(5));
  // A client that has vanished, or never began, is let go.
  set_duration(GRPC_ARG_KEEPALIVE_TIME_MS, options.stall_timeout);
  set_duration(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, options.stall_timeout);
  set_duration("grpc.http2.ping_timeout_ms", options.stall_timeout);
  set_duration(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, options.stall_timeout);
  // Only of a connection with no call open. Its client connects again unasked.
  set_duration(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 10 * options.stall_timeout);
}

// Every method takes raw bytes, because they may still be compressed: see
// inflate.h.
class GrpcServer : public RpcServer, private grpc::CallbackGenericService {
 public:
  GrpcServer(Context& context, const Guard& guard, const TlsKeys& tls,
             Dispatcher& dispatcher, Ingestor& ingestor)
      : context_(context),
        dispatcher_(dispatcher),
        connections_(
            std::make_shared<Connections>(ConnectionLimits(context.options))),
        calls_(std::make_shared<Calls>(context.options, guard, connections_)),
        ingest_(context, ingestor),
        credentials_(CredentialsFor(tls)) {}

  ~GrpcServer() override { context_.health.Listen(nullptr); }

  absl::Status Listen(const ListenAddress& address, bool tls) {
    for (const std::string_view name : kServices) {
      const auto* service =
          google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
              name);
      CHECK(service != nullptr) << name << " is not linked in";
      for (int i = 0; i < service->method_count(); ++i) {
        const MethodDescriptor& method = *service->method(i);
        routes_[absl::StrCat("/", name, "/", method.name())] = {
            method.name(), MakerOf(method)};
      }
    }
    grpc::ServerBuilder builder;
    builder.RegisterCallbackGenericService(this);
    Configure(builder, context_.options);
    std::unique_ptr<grpc::experimental::PassiveListener> entrance;
    builder.experimental().AddPassiveListener(credentials_, entrance);
    server_ = builder.BuildAndStart();
    if (!server_) return absl::InternalError("gRPC did not start");
    ASSIGN_OR_RETURN(listener_, Listener::Start(address, tls, connections_,
                                                std::move(entrance)));
    port_ = listener_->port();
    context_.health.Listen([this](bool healthy) { health_.Set(healthy); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void OnTokensChanged() override { calls_->Recheck(); }

  void Drain(absl::Time deadline) override {
    context_.health.Listen(nullptr);
    health_.Set(false);
    // Shutdown pings each client before it hangs up. Only a ping that follows
    // the last acknowledgement proves that a client still sending has read it.
    calls_->Drain(deadline);
    listener_.reset();
    server_->Shutdown(absl::ToChronoTime(deadline));
  }

 private:
  struct Route {
    std::string_view method;
    CallMaker make_call;
  };

  Reactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    const auto found = routes_.find(context->method());
    // The base class answers UNIMPLEMENTED.
    if (found == routes_.end())
      return CallbackGenericService::CreateReactor(context);
    const Route& route = found->second;
    return calls_->Start(route.method, *context, route.make_call());
  }

  CallMaker MakerOf(const MethodDescriptor& descriptor) {
    const std::string_view name = descriptor.name();
    if (name == "Push") return [this] { return ingest_.Push(); };
    if (name == "PushStream") return [this] { return ingest_.PushStream(); };
    if (name == "Check") return [this] { return health_.Check(); };
    if (name == "Watch") return [this] { return health_.Watch(); };
    if (name == "Backup")
      return [this] { return NewBackupCall(context_, backup_pool_); };
    if (name == "ServerReflectionInfo")
      return [] { return NewReflectionCall(kServices); };
    const Method* method = FindMethod(*descriptor.input_type());
    CHECK(method != nullptr) << descriptor.full_name() << " has no handler";
    return [this, method] { return NewQueryCall(dispatcher_, *method); };
  }

  Context& context_;
  Dispatcher& dispatcher_;
  const std::shared_ptr<Connections> connections_;
  const std::shared_ptr<Calls> calls_;
  Health health_{kOwnServices};
  IngestDoor ingest_;
  WorkerPool backup_pool_{"backup", 1, Urgency::kBackground};
  const std::shared_ptr<grpc::ServerCredentials> credentials_;
  absl::flat_hash_map<std::string, Route> routes_;  // By path.
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Listener> listener_;
  Ticker sweeper_{"sweep", kSweepPeriod,
                  [this] { calls_->Sweep(kSweepPeriod); }};
  GaugeWatch gauges_[5] = {
      {Gauge::kConnections, "grpc", [this] { return connections_->size(); }},
      {Gauge::kMemoryBytes, "arriving",
       [this] { return connections_->held_bytes(); }},
      {Gauge::kMemoryBytes, "queries",
       [this] { return dispatcher_.large_work_bytes(); }},
      {Gauge::kQueueLength, "query", [this] { return dispatcher_.queued(); }},
      {Gauge::kQueueLength, "backup",
       [this] { return backup_pool_.queued(); }}};
};

}  // namespace

absl::StatusOr<std::unique_ptr<RpcServer>> RpcServer::Start(
    const ListenAddress& address, Context& context, const Guard& guard,
    const TlsKeys& tls, Dispatcher& dispatcher, Ingestor& ingestor) {
  auto server =
      std::make_unique<GrpcServer>(context, guard, tls, dispatcher, ingestor);
  RETURN_IF_ERROR(server->Listen(address, tls.enabled()));
  return server;
}

}  // namespace stepscope
