// As released_client.py, with the C++ library. It is compiled against the
// released sources, so Bazel does not know it.
//
//   released_client SERVER RUN_METADATA STEPS TRACE
#include <cstdint>
#include <fstream>
#include <iostream>
#include <memory>
#include <sstream>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "client/cpp/channel.h"
#include "client/cpp/pusher.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/grpcpp.h"
#include "grpcpp/impl/proto_utils.h"
#include "stepscope/v1/op_table.pb.h"
#include "stepscope/v1/summary.pb.h"

namespace stepscope {
namespace {

std::string ReadFile(const char* path) {
  std::ostringstream contents;
  QCHECK(contents << std::ifstream(path, std::ios::binary).rdbuf()) << path;
  return contents.str();
}

void Push(const std::string& server, char** files) {
  const auto created = Pusher::Create({.server = server, .model = "m"});
  QCHECK_OK(created);
  Pusher& pusher = **created;
  pusher.PushRunMetadata(ReadFile(files[0]), {.step = 0});
  pusher.PushSteps(ReadFile(files[1]), {.step = 1});
  pusher.PushTrace(ReadFile(files[2]), {.step = 2});
  for (int64_t step = 0; step < 3; ++step)
    pusher.PushTiming(step, absl::Seconds(step + 1) / 4, /*examples=*/30);
  QCHECK_OK(pusher.Flush(absl::Minutes(1)));
}

template <typename Response, typename Request>
Response Ask(const std::string& server, const std::string& method,
             Request request) {
  request.mutable_selector()->set_model("m");
  grpc::ChannelArguments arguments;
  grpc::TemplatedGenericStubCallback<Request, Response> stub(
      push_internal::NewChannel(server, {}, arguments));
  grpc::ClientContext context;
  Response response;
  absl::Notification answered;
  stub.UnaryCall(&context, "/stepscope.v1.QueryService/" + method, {}, &request,
                 &response, [&](const grpc::Status& status) {
                   QCHECK(status.ok()) << status.error_message();
                   answered.Notify();
                 });
  answered.WaitForNotification();
  return response;
}

void PrintAnswers(const std::string& server) {
  v1::GetOpTableRequest request;
  request.set_exclude_idle(true);
  const auto table = Ask<v1::GetOpTableResponse>(server, "GetOpTable", request);
  const auto summary = Ask<v1::GetSummaryResponse>(server, "GetSummary",
                                                   v1::GetSummaryRequest());
  const auto add_row = [](std::string* out, const auto& row) {
    absl::StrAppendFormat(out, R"("%s": [%v, %v])", row.name(),
                          row.occurrences(), row.self_time_us());
  };
  std::cout << absl::StreamFormat(
      R"({"steps": %v, "ops": {%s}, "examples_per_second": %v})", table.steps(),
      absl::StrJoin(table.rows(), ", ", add_row),
      summary.examples_per_second());
}

}  // namespace
}  // namespace stepscope

int main(int argc, char** argv) {
  QCHECK_EQ(argc, 5);
  stepscope::Push(argv[1], argv + 2);
  stepscope::PrintAnswers(argv[1]);
  return 0;
}
