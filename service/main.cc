#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <variant>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/base/status_macros.h"
#include "service/access/guard.h"
#include "service/access/reloader.h"
#include "service/access/tls_keys.h"
#include "service/api/dispatcher.h"
#include "service/api/listen_address.h"
#include "service/base/log.h"
#include "service/flags.h"
#include "service/heap.h"
#include "service/http/server.h"
#include "service/ingest/ingestor.h"
#include "service/lease.h"
#include "service/notify/notifier.h"
#include "service/registry/context.h"
#include "service/rpc/server.h"
#include "service/store/open_store.h"
#include "service/tables/schema.h"
#include "service/upkeep/upkeep_thread.h"

namespace stepscope {
namespace {

// Returns the signals that the server acts on, blocked, for sigwait. Call it
// before any thread starts.
sigset_t PrepareProcess() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM})
    sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  // A write that fails is an error to report, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The store holds stacks and exceptions' messages, which tokens guard.
  umask(S_IRWXG | S_IRWXO);
  // Each worker has a connection, and the usual soft limit is 1,024 files.
  if (rlimit files = {}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  return signals;
}

// Each of these is worth some percent of ingest. Call it before any thread
// starts.
void TuneProcess() {
  // Threads hand each step on three times. If each wake-up preempted the waker,
  // they would keep evicting each other from the cache.
  const sched_param no_priority = {};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  // Wake a reader once for a whole frame, not for each packet.
  setenv("GRPC_EXPERIMENTS", "tcp_rcv_lowat,tcp_frame_size_tuning",
         /*replace=*/0);
}

// The address that `flag` gives, if the server may and can listen on it.
absl::StatusOr<ListenAddress> UsableAddress(const Flags& flags,
                                            std::string_view flag,
                                            std::string_view text) {
  ASSIGN_OR_RETURN(ListenAddress address, ResolveListenAddress(flag, text));
  const bool authenticates =
      !flags.tokens.empty() || !flags.tls.client_ca.empty();
  if (!address.loopback && !authenticates && !flags.insecure) {
    return absl::FailedPreconditionError(absl::StrCat(
        flag, " ", text,
        " is not a loopback address, and there is no authentication; "
        "give --tokens or --tls-client-ca, or else --insecure to let anyone "
        "who can reach it push, read and delete"));
  }
  if (!address.loopback && !flags.tokens.empty() &&
      flags.tls.certificate.empty()) {
    Log(LogLevel::kWarning,
        "without --tls-cert, tokens cross the network in the clear",
        {{"flag", flag}});
  }
  // gRPC would not say why it cannot.
  RETURN_IF_ERROR(Bind(address).status());
  return address;
}

// Keeps tokens, certificates and the heap in order until a signal says to stop,
// and returns that.
int AwaitStop(const Flags& flags, const sigset_t& signals, Guard& guard,
              TlsKeys& tls, RpcServer& server) {
  Reloader tokens("tokens", {flags.tokens}, [&] { return guard.Reload(); });
  Reloader certificates(
      "certificates",
      {flags.tls.certificate, flags.tls.key, flags.tls.client_ca},
      [&] { return tls.Reload(); });
  while (true) {
    const timespec period = {.tv_sec = 1};
    const int signal = sigtimedwait(&signals, nullptr, &period);
    // A scheduler sends SIGTERM to all of a job's processes, and the job has
    // its last steps still to push.
    if (signal == SIGINT || (signal == SIGTERM && flags.options.lease.empty()))
      return signal;
    const bool asked = signal == SIGHUP;
    if (tokens.Update(asked)) server.OnTokensChanged();
    certificates.Update(asked);
    TrimHeap(flags.options.memory_limit_bytes);
  }
}

absl::Status Serve(const Flags& flags, const sigset_t& signals) {
  Guard guard(flags.tokens);
  RETURN_IF_ERROR(guard.Reload().status());
  TlsKeys tls(flags.tls);
  RETURN_IF_ERROR(tls.Reload().status());
  ASSIGN_OR_RETURN(const ListenAddress address,
                   UsableAddress(flags, "--listen", flags.listen));
  std::optional<ListenAddress> http_address;
  if (flags.http_listen != "off") {
    ASSIGN_OR_RETURN(http_address,
                     UsableAddress(flags, "--http-listen", flags.http_listen));
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Store> store,
                   OpenStore(flags.store, SchemaMigrations()));
  Context context(flags.options, *store);
  UpkeepThread upkeep(context);
  std::optional<Notifier> notifier;
  if (flags.notify) notifier.emplace(context, *flags.notify);
  Ingestor ingestor(context);
  Dispatcher dispatcher(context);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<RpcServer> server,
      RpcServer::Start(address, context, guard, tls, dispatcher, ingestor));
  context.ports.grpc = server->port();
  std::unique_ptr<HttpServer> http;
  if (http_address) {
    ASSIGN_OR_RETURN(http, HttpServer::Start(*http_address, flags.http, context,
                                             guard, tls, dispatcher));
    context.ports.http = http->port();
  }
  if (!flags.options.lease.empty()) {
    RETURN_IF_ERROR(
        ServeLease(flags.options.lease, address.WithPort(server->port())));
  }
  Log(LogLevel::kInfo, "serving",
      {{"address", address.WithPort(server->port())},
       {"http_address", http ? http_address->WithPort(http->port()) : "off"},
       {"store", store->Describe()}});

  const int signal = AwaitStop(flags, signals, guard, tls, *server);
  Log(LogLevel::kInfo, "draining",
      {{"signal", signal == SIGINT ? "SIGINT" : "SIGTERM"}});
  const absl::Time start = absl::Now();
  if (http) http->SetDraining();
  server->Drain(start + flags.drain_timeout / 2);
  if (http) http->Drain(start + flags.drain_timeout / 2);
  upkeep.Finish(start + flags.drain_timeout);
  Log(LogLevel::kInfo, "stopped");
  return absl::OkStatus();
}

}  // namespace
}  // namespace stepscope

int main(int argc, char** argv) {
  // `bazel run` starts elsewhere, but the user's paths are relative to here.
  if (const char* directory = std::getenv("BUILD_WORKING_DIRECTORY"))
    std::ignore = chdir(directory);
  const std::variant<stepscope::Flags, int> parsed =
      stepscope::ParseFlags(argc, argv);
  const auto* flags = std::get_if<stepscope::Flags>(&parsed);
  if (flags == nullptr) return *std::get_if<int>(&parsed);
  const sigset_t signals = stepscope::PrepareProcess();
  stepscope::TuneProcess();
  stepscope::TuneHeap(flags->options.memory_limit_bytes);
  stepscope::StartLogging(flags->log_level);
  const absl::Status status = stepscope::Serve(*flags, signals);
  if (!status.ok())
    stepscope::Log(stepscope::LogLevel::kError, status.message());
  return status.ok() ? 0 : 1;
}
