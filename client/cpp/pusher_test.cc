#include "client/cpp/pusher.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "grpcpp/generic/callback_generic_service.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "gtest/gtest.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {
namespace {

using Sequences = std::vector<uint64_t>;

// Only a failing test waits this long.
constexpr absl::Duration kPatience = absl::Seconds(20);

enum class Action : uint8_t {
  kCommit,
  kCommitSlowly,
  kDuplicate,
  kReject,
  kRetry,
  kBreakStream,
  kIgnore
};

// Answers the nth request that it receives with the nth action, and commits
// those beyond the script.
class FakeServer : private grpc::CallbackGenericService {
 public:
  explicit FakeServer(std::vector<Action> script = {}, int port = 0,
                      int max_message_bytes = 4 << 20)
      : script_(std::move(script)) {
    server_ = grpc::ServerBuilder()
                  .AddListeningPort(absl::StrCat("127.0.0.1:", port),
                                    grpc::InsecureServerCredentials(), &port_)
                  .SetMaxReceiveMessageSize(max_message_bytes)
                  .RegisterCallbackGenericService(this)
                  .BuildAndStart();
  }
  ~FakeServer() override {
    server_->Shutdown(gpr_inf_past(GPR_CLOCK_REALTIME));
  }

  int port() const { return port_; }

  std::vector<v1::PushRequest> requests() {
    absl::MutexLock lock(mutex_);
    return requests_;
  }

  Sequences sequences() {
    Sequences sequences;
    for (const auto& request : requests()) {
      sequences.push_back(request.sequence());
    }
    return sequences;
  }

 private:
  class Reactor : public grpc::ServerGenericBidiReactor {
   public:
    Reactor(FakeServer& server, bool has_bad_token) : server_(server) {
      if (has_bad_token) {
        Finish({grpc::UNAUTHENTICATED, "as scripted"});
      } else {
        StartRead(&buffer_);
      }
    }

   private:
    void OnReadDone(bool ok) override {
      if (!ok) {
        Finish(grpc::Status::OK);
        return;
      }
      const Action action = server_.Receive(buffer_);
      if (action == Action::kBreakStream) {
        Finish({grpc::UNAVAILABLE, "going away"});
      } else if (action == Action::kIgnore) {
        StartRead(&buffer_);
      } else if (action == Action::kCommitSlowly) {
        absl::SleepFor(absl::Milliseconds(100));
        Answer(Action::kCommit);
      } else {
        Answer(action);
      }
    }

    void Answer(Action action) {
      v1::PushResponse response;
      response.set_outcome(action == Action::kCommit ? v1::OUTCOME_COMMITTED
                           : action == Action::kDuplicate
                               ? v1::OUTCOME_DUPLICATE
                           : action == Action::kReject ? v1::OUTCOME_REJECTED
                                                       : v1::OUTCOME_RETRY);
      response.set_reason("as scripted");
      const grpc::Slice bytes(response.SerializeAsString());
      buffer_ = grpc::ByteBuffer(&bytes, 1);
      StartWrite(&buffer_);
    }

    void OnWriteDone(bool /*ok*/) override { StartRead(&buffer_); }
    void OnDone() override { delete this; }

    FakeServer& server_;
    grpc::ByteBuffer buffer_;
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    EXPECT_EQ(context->method(), "/stepscope.v1.IngestService/PushStream");
    const auto token = context->client_metadata().find("authorization");
    return new Reactor(*this, token != context->client_metadata().end() &&
                                  token->second != "Bearer good");
  }

  Action Receive(grpc::ByteBuffer& bytes) {
    absl::MutexLock lock(mutex_);
    const size_t index = requests_.size();
    grpc::ProtoBufferReader reader(&bytes);
    EXPECT_TRUE(requests_.emplace_back().ParseFromZeroCopyStream(&reader));
    return index < script_.size() ? script_[index] : Action::kCommit;
  }

  const std::vector<Action> script_;
  absl::Mutex mutex_;
  std::vector<v1::PushRequest> requests_ ABSL_GUARDED_BY(mutex_);
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

// Holds a loopback port that refuses connections until a FakeServer joins it.
class ClosedPort {
 public:
  ClosedPort() : socket_(socket(AF_INET, SOCK_STREAM, 0)) {
    const int on = 1;
    setsockopt(socket_, SOL_SOCKET, SO_REUSEPORT, &on, sizeof(on));
    sockaddr_in address{.sin_family = AF_INET,
                        .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    EXPECT_EQ(bind(socket_, generic, size), 0);
    EXPECT_EQ(getsockname(socket_, generic, &size), 0);
    port_ = ntohs(address.sin_port);
  }
  ~ClosedPort() { close(socket_); }

  int port() const { return port_; }

 private:
  const int socket_;
  int port_ = 0;
};

std::unique_ptr<Pusher> NewPusher(int port, PusherOptions options = {}) {
  options.server = absl::StrCat("127.0.0.1:", port);
  options.model = "model";
  options.min_backoff = absl::Milliseconds(1);
  options.max_backoff = absl::Milliseconds(20);
  options.shutdown_timeout = absl::Milliseconds(10);
  return *Pusher::Create(std::move(options));
}

std::string StepOn(const std::string& device) {
  v1::StepStats step;
  step.add_dev_stats()->set_device(device);
  return step.SerializeAsString();
}

bool Eventually(const std::function<bool()>& holds) {
  const absl::Time deadline = absl::Now() + kPatience;
  while (!holds() && absl::Now() < deadline) {
    absl::SleepFor(absl::Milliseconds(1));
  }
  return holds();
}

TEST(PusherTest, NeedsAModel) {
  EXPECT_TRUE(absl::IsInvalidArgument(Pusher::Create({}).status()));
}

TEST(PusherTest, TakesItsServerFromTheVariable) {
  const ClosedPort closed;
  const std::string address = absl::StrCat("127.0.0.1:", closed.port());
  setenv("STEPSCOPE_SERVER", address.c_str(), /*replace=*/1);
  const auto pusher = Pusher::Create(
      {.model = "model", .shutdown_timeout = absl::ZeroDuration()});
  unsetenv("STEPSCOPE_SERVER");
  ASSERT_TRUE(pusher.ok());
  (*pusher)->PushStepStats(StepOn("cpu"));
  EXPECT_TRUE(absl::StrContains(
      (*pusher)->Flush(absl::ZeroDuration()).message(), address));
}

TEST(PusherTest, NeedsAHostAndAPort) {
  for (const char* server :
       {"localhost", "localhost:70000", "http://localhost:7420"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(
        Pusher::Create({.server = server, .model = "model"}).status()))
        << server;
  }
}

TEST(PusherTest, KeepsItsStepsUntilTheTokenFileIsMended) {
  const std::string path = testing::TempDir() + "/token";
  const PusherOptions options = {.credentials = {.token_file = path},
                                 .model = "model"};
  EXPECT_TRUE(absl::IsInvalidArgument(Pusher::Create(options).status()));

  FakeServer server;
  std::ofstream(path) << "revoked\n";
  const auto pusher = NewPusher(server.port(), options);
  pusher->PushStepStats(StepOn("a"));
  pusher->PushStepStats(StepOn("b"));
  ASSERT_TRUE(Eventually(
      [&] { return absl::IsUnauthenticated(pusher->stats().obstacle); }));
  EXPECT_EQ(pusher->stats().pending, 2U);

  std::ofstream(path) << "good\r\n";
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  EXPECT_EQ(server.sequences(), Sequences({1, 2}));
}

TEST(PusherTest, SendsEachKindOfPayload) {
  FakeServer server;
  const auto pusher =
      NewPusher(server.port(), {.run = "run", .worker = "w0", .gzip = true});
  v1::GraphDef graph;
  graph.add_node()->set_name("node");
  v1::DeviceProperties device;
  device.set_type("GPU");
  v1::RunMetadata metadata;
  metadata.mutable_step_stats()->add_dev_stats()->set_device("gpu");

  const int64_t start_seconds = absl::ToUnixSeconds(absl::Now());
  pusher->SetGraph(graph.SerializeAsString());
  pusher->SetDevice(device);
  pusher->PushStepStats(StepOn("cpu"), {.step = 0});
  pusher->PushRunMetadata(metadata.SerializeAsString(),
                          {.time = absl::FromUnixMillis(1500), .sequence = 90});
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  const auto requests = server.requests();
  ASSERT_EQ(server.sequences(), (Sequences{1, 2, 3, 90}));
  EXPECT_EQ(requests[0].graph().node(0).name(), "node");
  EXPECT_EQ(requests[1].device().type(), "GPU");
  EXPECT_EQ(requests[2].step_stats().dev_stats(0).device(), "cpu");
  EXPECT_EQ(requests[2].source().run(), "run");
  EXPECT_EQ(requests[2].source().worker(), "w0");
  EXPECT_EQ(requests[2].stream_id(), pusher->stream_id());
  EXPECT_TRUE(requests[2].has_step());
  EXPECT_GE(requests[2].time().seconds(), start_seconds);
  EXPECT_EQ(requests[3].run_metadata().step_stats().dev_stats_size(), 1);
  EXPECT_FALSE(requests[3].has_step());
  EXPECT_EQ(requests[3].time().seconds(), 1);
  EXPECT_EQ(requests[3].time().nanos(), 500'000'000);
  EXPECT_EQ(pusher->stats().committed, 4U);
}

TEST(PusherTest, SendsTracesAndNeutralSteps) {
  FakeServer server;
  const auto pusher = NewPusher(server.port());
  v1::Steps steps;
  steps.add_steps()->set_step(7);
  // At 126 bytes, only the outer of a trace's two lengths takes two bytes.
  const std::vector<std::string> files = {"", std::string(126, '\xff'),
                                          std::string(100'000, '\0')};
  pusher->PushSteps(steps.SerializeAsString());
  for (const std::string& file : files) pusher->PushTrace(file, {.step = 3});
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  const auto requests = server.requests();
  ASSERT_EQ(requests.size(), 1 + files.size());
  EXPECT_EQ(requests[0].steps().steps(0).step(), 7);
  for (size_t i = 0; i < files.size(); ++i) {
    EXPECT_TRUE(requests[1 + i].has_trace());
    EXPECT_TRUE(requests[1 + i].trace().data() == files[i]);
    EXPECT_EQ(requests[1 + i].step(), 3);
  }
}

TEST(PusherTest, MakesAFreshStreamIdUnlessGivenOne) {
  const ClosedPort closed;
  EXPECT_NE(NewPusher(closed.port())->stream_id(),
            NewPusher(closed.port())->stream_id());
  EXPECT_EQ(NewPusher(closed.port(), {.stream_id = "id"})->stream_id(), "id");
}

TEST(PusherTest, TimingsShareARequest) {
  FakeServer server;
  const auto pusher =
      NewPusher(server.port(), {.timings_delay = absl::Hours(1)});
  pusher->PushTiming(7, absl::Microseconds(250), 32);
  pusher->PushTiming(8, absl::Microseconds(-1));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  ASSERT_EQ(server.sequences(), Sequences{1});
  const v1::Timings timings = server.requests()[0].timings();
  ASSERT_EQ(timings.steps_size(), 2);
  EXPECT_EQ(timings.steps(0).step(), 7);
  EXPECT_EQ(timings.steps(0).duration_us(), 250);
  EXPECT_EQ(timings.steps(0).examples(), 32U);
  EXPECT_EQ(timings.steps(1).duration_us(), 0);
  EXPECT_FALSE(timings.steps(1).has_examples());
  EXPECT_EQ(pusher->stats().committed, 2U);
}

TEST(PusherTest, ResendsWhatABrokenStreamLeftUnacknowledged) {
  FakeServer server(
      {Action::kCommit, Action::kBreakStream, Action::kDuplicate});
  const auto pusher = NewPusher(server.port());
  for (int i = 0; i < 3; ++i) pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  EXPECT_EQ(server.sequences(), (Sequences{1, 2, 2, 3}));
  EXPECT_EQ(pusher->stats().committed, 2U);
  EXPECT_EQ(pusher->stats().duplicate, 1U);
  EXPECT_TRUE(pusher->stats().obstacle.ok());
}

TEST(PusherTest, ResendsARetryButNotARejectionAndKeepsLabelsUntilStored) {
  FakeServer server({Action::kReject, Action::kRetry});
  const auto pusher =
      NewPusher(server.port(), {.labels = {{"k", "v"}}, .max_in_flight = 1});
  for (int i = 0; i < 3; ++i) pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  ASSERT_EQ(server.sequences(), (Sequences{1, 2, 2, 3}));
  EXPECT_EQ(server.requests()[2].source().labels().at("k"), "v");
  EXPECT_TRUE(server.requests()[3].source().labels().empty());
  const PusherStats stats = pusher->stats();
  EXPECT_EQ(stats.committed, 2U);
  EXPECT_EQ(stats.rejected, 1U);
  ASSERT_EQ(stats.rejections.size(), 1U);
  EXPECT_EQ(stats.rejections[0].sequence, 1U);
  EXPECT_EQ(stats.rejections[0].reason, "as scripted");
}

TEST(PusherTest, NoStepOvertakesAGraphThatIsRetried) {
  FakeServer server({Action::kRetry, Action::kRetry});
  const auto pusher = NewPusher(server.port());
  pusher->SetGraph("");
  for (int i = 0; i < 3; ++i) pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  EXPECT_EQ(server.sequences(), (Sequences{1, 1, 1, 2, 3, 4}));
}

TEST(PusherTest, ARequestMayNameItsOwnStream) {
  FakeServer server({Action::kReject});
  const auto pusher = NewPusher(server.port());
  pusher->PushStepStats(StepOn("cpu"), {.sequence = 7, .stream_id = "own"});
  pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  ASSERT_EQ(server.sequences(), (Sequences{7, 2}));
  EXPECT_EQ(server.requests()[0].stream_id(), "own");
  EXPECT_EQ(server.requests()[1].stream_id(), pusher->stream_id());
  EXPECT_EQ(pusher->stats().rejections.at(0).stream_id, "own");
}

TEST(PusherTest, GivesUpOnASilentServerAtTheDeadlineAndInTheDestructor) {
  FakeServer server({Action::kIgnore, Action::kIgnore});
  auto pusher = NewPusher(server.port(), {.max_in_flight = 2});
  for (int i = 0; i < 5; ++i) pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(Eventually([&] { return server.requests().size() >= 2; }));
  EXPECT_TRUE(absl::IsDeadlineExceeded(pusher->Flush(absl::Milliseconds(20))));
  EXPECT_EQ(pusher->stats().pending, 5U);
  pusher.reset();
  EXPECT_EQ(server.sequences(), (Sequences{1, 2}));
}

TEST(PusherTest, TheDestructorWaitsWhileTheServerAcknowledges) {
  // Together they take longer than `shutdown_timeout`.
  constexpr size_t kSteps = 30;
  FakeServer server(std::vector(kSteps, Action::kCommitSlowly));
  auto pusher =
      *Pusher::Create({.server = absl::StrCat("127.0.0.1:", server.port()),
                       .model = "model",
                       .max_in_flight = 1});
  for (size_t i = 0; i < kSteps; ++i) pusher->PushStepStats(StepOn("cpu"));
  pusher.reset();
  EXPECT_EQ(server.requests().size(), kSteps);
}

TEST(PusherTest, TheDestructorTriesAServerThatWasAwayButDoesNotWaitForIt) {
  for (const bool is_back : {true, false}) {
    const ClosedPort closed;
    auto pusher =
        *Pusher::Create({.server = absl::StrCat("127.0.0.1:", closed.port()),
                         .model = "model",
                         .min_backoff = absl::Hours(1),
                         .max_backoff = absl::Hours(1)});
    pusher->PushStepStats(StepOn("cpu"));
    ASSERT_TRUE(Eventually([&] { return !pusher->stats().obstacle.ok(); }));
    const auto server = is_back ? std::make_unique<FakeServer>(
                                      std::vector<Action>(), closed.port())
                                : nullptr;
    const absl::Time start = absl::Now();
    pusher.reset();
    EXPECT_LT(absl::Now() - start, kPatience);
    if (is_back) EXPECT_EQ(server->sequences(), Sequences{1});
  }
}

TEST(PusherTest, ReplacesAConnectionThatStopsAnswering) {
  FakeServer server({Action::kIgnore});
  const auto pusher =
      NewPusher(server.port(), {.ack_timeout = absl::Milliseconds(300)});
  pusher->PushStepStats(StepOn("cpu"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  EXPECT_GE(server.requests().size(), 2U);
  EXPECT_EQ(pusher->stats().committed, 1U);
}

TEST(PusherTest, QueuesUpToItsBoundWhileTheServerIsAbsent) {
  const ClosedPort closed;
  const auto pusher = NewPusher(closed.port(), {.max_queued_requests = 2});
  EXPECT_TRUE(pusher->PushStepStats(StepOn("cpu")));
  EXPECT_TRUE(pusher->PushStepStats(StepOn("cpu")));
  EXPECT_FALSE(pusher->PushStepStats(StepOn("cpu")));
  EXPECT_TRUE(pusher->SetGraph(""));
  EXPECT_FALSE(pusher->SetGraph(""));
  EXPECT_FALSE(pusher->WaitForRoom(1, absl::ZeroDuration()));
  EXPECT_TRUE(Eventually(
      [&] { return absl::IsUnavailable(pusher->stats().obstacle); }));

  FakeServer server({}, closed.port());
  EXPECT_TRUE(pusher->WaitForRoom(1, kPatience));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  EXPECT_EQ(server.sequences(), (Sequences{1, 2, 3}));
  EXPECT_EQ(pusher->stats().dropped, 2U);
}

TEST(PusherTest, RejectsAnOversizedRequestUnsent) {
  FakeServer server;
  const auto pusher = NewPusher(server.port(), {.max_request_bytes = 1000});
  EXPECT_FALSE(pusher->PushStepStats(StepOn(std::string(1000, 'x'))));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());
  EXPECT_TRUE(server.requests().empty());
  EXPECT_EQ(pusher->stats().rejected, 1U);
}

TEST(PusherTest, GetsPastARequestOverTheServersTransportLimit) {
  FakeServer server({}, 0, /*max_message_bytes=*/1000);
  const auto pusher = NewPusher(server.port());
  pusher->PushStepStats(StepOn("before"));
  pusher->PushStepStats(StepOn(std::string(2000, 'x')));
  pusher->PushStepStats(StepOn("after"));
  ASSERT_TRUE(pusher->Flush(kPatience).ok());

  const PusherStats stats = pusher->stats();
  EXPECT_EQ(stats.committed, 2U);
  ASSERT_EQ(stats.rejections.size(), 1U);
  EXPECT_EQ(stats.rejections[0].sequence, 2U);
}

}  // namespace
}  // namespace stepscope
