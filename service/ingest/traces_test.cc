// The `trace` and `steps` payloads, from request to table.
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/gzip_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "service/base/memory_budget.h"
#include "service/ingest/trace_payload.h"
#include "service/query/aggregate_queries.h"
#include "service/query/step_list.h"
#include "service/query/summary_query.h"
#include "service/testing/replica.h"

namespace stepscope {
namespace {

// Two steps: aten::mm takes 30 us, then 50.
constexpr std::string_view kKineto = R"({"schemaVersion": 1,
  "deviceProperties": [{"id": 0, "name": "NVIDIA A100-SXM4-40GB",
                        "computeMajor": 8, "computeMinor": 0, "numSms": 108}],
  "traceEvents": [
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#4", "pid": 1, "tid": 1, "ts": 0, "dur": 100},
  {"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#5", "pid": 1, "tid": 1, "ts": 100, "dur": 100},
  {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 10, "dur": 30},
  {"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": 110, "dur": 50},
  {"ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": 7, "ts": 120, "dur": 1,
   "args": {"device": 0, "stream": 7}}]})";

constexpr std::string_view kThreeSteps = R"(steps {
  strings: ['', 'a'] ops { name_string: 1 }
  steps { op: 0 start_ps: 0 duration_ps: 1000000 }
  steps { step: 40 op: 0 start_ps: 0 duration_ps: 20000000 }
  steps { op: 0 start_ps: 0 duration_ps: 300000000 } })";

std::string Gzip(std::string_view bytes) {
  std::string packed;
  google::protobuf::io::StringOutputStream sink(&packed);
  google::protobuf::io::GzipOutputStream gzip(&sink);
  google::protobuf::io::CodedOutputStream(&gzip).WriteString(bytes);
  gzip.Close();
  return packed;
}

v1::PushRequest Request(std::string_view fields) {
  v1::PushRequest request;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      absl::StrCat("source { model: 'm' } ", fields), &request));
  return request;
}

v1::PushRequest WithTrace(std::string_view data, std::string_view fields = "") {
  v1::PushRequest request = Request(fields);
  request.mutable_trace()->set_data(data);
  return request;
}

class TracesTest : public testing::Test {
 protected:
  static Options SmallLimits() { return {.max_trace_bytes = 2000}; }

  std::vector<std::optional<int64_t>> StepNumbers() {
    v1::ListStepsRequest request;
    request.mutable_selector()->set_model("m");
    const v1::ListStepsResponse list =
        ListSteps(server_.context, request).value();
    std::vector<std::optional<int64_t>> numbers;
    for (const v1::StepRow& row : list.steps()) {
      numbers.push_back(row.has_step() ? std::optional(row.step())
                                       : std::nullopt);
    }
    return numbers;
  }

  v1::GetSummaryResponse Summary() {
    v1::GetSummaryRequest request;
    request.mutable_selector()->set_model("m");
    return GetSummary(server_.context, request).value();
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ = OpenTestStore();
  Replica server_{*store_, clock_.Drive(SmallLimits())};
};

TEST_F(TracesTest, ATracesStepsKeepTheirNumbersAndCountOnce) {
  const auto request = WithTrace(kKineto, "stream_id: 's' step: 900");
  ASSERT_EQ(server_.Push(request).status, absl::OkStatus());
  EXPECT_TRUE(server_.Push(request).duplicate);
  for (int folds = 0; folds < 2; ++folds) {
    EXPECT_EQ(StepNumbers(), (std::vector<std::optional<int64_t>>{4, 5}));
    EXPECT_EQ(server_.Totals()["aten::mm"], 30 + 50);
    EXPECT_EQ(server_.Totals("model: 'm' skip_warmup: true")["aten::mm"], 50);
    ASSERT_TRUE(server_.FoldAll().ok());
  }
}

TEST_F(TracesTest, StepsWithoutANumberCountOnFromTheRequests) {
  ASSERT_TRUE(
      server_.Push(Request(absl::StrCat("step: 7 ", kThreeSteps))).status.ok());
  EXPECT_EQ(StepNumbers(), (std::vector<std::optional<int64_t>>{7, 9, 40}));
}

TEST_F(TracesTest, StepsWithEqualKeysAllCount) {
  ASSERT_TRUE(server_.Push(Request(kThreeSteps)).status.ok());
  for (int folds = 0; folds < 2; ++folds) {
    EXPECT_EQ(StepNumbers().size(), 3U);
    EXPECT_EQ(server_.Totals()["a"], 321);
    EXPECT_EQ(server_.Totals("model: 'm' skip_warmup: true")["a"], 320);
    ASSERT_TRUE(server_.FoldAll().ok());
  }
}

TEST_F(TracesTest, StepsThatOutgrowTheirRequestDoNotPileUp) {
  const MemoryBudget::Charge others(
      server_.ingestor.budget(),
      server_.context.options.Memory().waiting_bytes * 3 / 4);
  const std::string request = Request(kThreeSteps).SerializeAsString();
  std::atomic<int> committed = 0;
  for (int sent = 1; sent <= 20; ++sent) {
    server_.ingestor.Ingest(
        request, [&](const Ack& ack) { committed += ack.status.ok() ? 1 : 0; });
    EXPECT_EQ(committed, sent);
  }
}

TEST_F(TracesTest, GzipMayHaveSeveralMembers) {
  ASSERT_TRUE(server_.Push(WithTrace(Gzip(kKineto))).status.ok());
  const size_t cut = kKineto.size() - 1;
  ASSERT_TRUE(server_
                  .Push(WithTrace(Gzip(kKineto.substr(0, cut)) +
                                  Gzip(kKineto.substr(cut))))
                  .status.ok());
  EXPECT_EQ(server_.Totals()["aten::mm"], 2 * 80);
}

TEST_F(TracesTest, InputWaitLengthensTheFirstStep) {
  ASSERT_TRUE(server_.Push(WithTrace(kKineto, "trace { input_wait_us: 500 }"))
                  .status.ok());
  EXPECT_EQ(server_.Totals()["InputWait"], 500);
  EXPECT_EQ(Summary().step_time().max_us(), 600);
}

TEST_F(TracesTest, TheWorkersOwnDeviceWinsOverATraces) {
  ASSERT_TRUE(server_.Push(WithTrace(kKineto)).status.ok());
  EXPECT_EQ(Summary().device_type(), "Nvidia GPU (Ampere)");
  ASSERT_TRUE(server_
                  .Push(Request("time { seconds: 5 } device { type: 'GPU' "
                                "peak_gflops_per_second: 12 }"))
                  .status.ok());
  ASSERT_TRUE(server_.Push(WithTrace(kKineto)).status.ok());
  EXPECT_EQ(Summary().peak_gflops_per_second(), 12);
}

TEST_F(TracesTest, ABadTraceNamesItsCauseAndLeavesNothing) {
  const std::string gzip = Gzip(kKineto);
  const std::string padded = absl::StrCat(kKineto, std::string(2000, ' '));
  const std::pair<v1::PushRequest, std::string_view> cases[] = {
      {WithTrace(""), "trace.data is empty"},
      {WithTrace("hello"), "is no XSpace"},
      {WithTrace(kKineto.substr(0, 400)), "byte 400"},
      {WithTrace(gzip.substr(0, gzip.size() - 9)), "gzip data is damaged"},
      {WithTrace(padded), "--max-trace-bytes"},
      {WithTrace(Gzip(padded)), "--max-trace-bytes"},
      {WithTrace(kKineto, "trace { format: 9 }"), "trace.format is 9"},
      {WithTrace(kKineto, "trace { input_wait_us: nan }"), "input_wait_us"},
      {WithTrace(kKineto, "trace { input_wait_us: -1 }"), "input_wait_us"},
      {Request("steps { ops {} steps {} steps { op: 3 } }"), "steps.steps[1]"},
  };
  for (const auto& [request, cause] : cases) {
    const Ack ack = server_.Push(request);
    EXPECT_TRUE(ack.rejected()) << cause;
    EXPECT_TRUE(absl::StrContains(ack.status.message(), cause)) << ack.status;
  }
  EXPECT_EQ(RunSql(*store_, "SELECT COUNT(*) FROM runs"), 0);
}

TEST(ReadTracePayload, SendsATraceThatProvesLargeToTheLargeQueue) {
  const v1::PushRequest request =
      WithTrace(Gzip(kKineto) + Gzip(std::string(9 << 20, ' ')) + Gzip(" "));
  ASSERT_LT(WorkBytes(request.SerializeAsString()), kLargeRequestBytes);
  const std::string trace = request.trace().SerializeAsString();
  const std::string_view parts[] = {trace};
  EXPECT_TRUE(absl::IsOutOfRange(
      ReadTracePayload(parts, {}, Allowance({}, 16 << 20)).status()));
  EXPECT_TRUE(ReadTracePayload(parts, {}, Allowance({}, 64 << 20)).ok());
}

TEST(Allowance, GrowsWithTheRequestUpToTheShareForLargeWork) {
  constexpr size_t kMiB = 1 << 20;
  const Options options;
  EXPECT_EQ(Allowance::Next(options, 32 * kMiB, 9 * kMiB), 64 * kMiB);
  EXPECT_EQ(Allowance::Next(options, 32 * kMiB, 40 * kMiB), 200 * kMiB);
  EXPECT_EQ(Allowance::Next(options, 64 * kMiB, 9 * kMiB), 256 * kMiB);
  EXPECT_EQ(Allowance::Next(options, 256 * kMiB, 9 * kMiB), 900 * kMiB);
  EXPECT_TRUE(Allowance(options, 900 * kMiB).is_last());
}

TEST(WorkBytes, GoesByTheWorkAndNotByTheBytes) {
  const auto is_large = [](const v1::PushRequest& request) {
    return WorkBytes(request.SerializeAsString()) > kLargeRequestBytes;
  };
  const std::string mib(1 << 20, ' ');
  EXPECT_FALSE(is_large(WithTrace(mib)));
  EXPECT_FALSE(is_large(WithTrace(Gzip(mib))));
  EXPECT_TRUE(is_large(WithTrace(Gzip(std::string(9 << 20, ' ')))));
  v1::PushRequest steps = Request(kThreeSteps);
  EXPECT_FALSE(is_large(steps));
  steps.mutable_steps()->add_strings(mib);
  EXPECT_TRUE(is_large(steps));
}

}  // namespace
}  // namespace stepscope
