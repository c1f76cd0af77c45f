#include "core/import/timeline/timeline.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/import/json/test_util.h"
#include "core/testing/aggregate_builder.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Process(int pid, std::string_view name) {
  return absl::StrCat(R"({"ph": "M", "name": "process_name", "pid": )", pid,
                      R"(, "args": {"name": ")", name, R"("}})");
}

std::string OpText(int pid, std::string_view name, std::string_view type,
                   int64_t start_us, int64_t duration_us,
                   std::string_view args = "") {
  return SpanText(
      "Op", type, start_us, duration_us,
      absl::StrCat(args, R"("name": ")", name, R"(", "op": ")", type, "\""),
      /*tid=*/0, pid);
}

std::string Convert(const std::vector<std::string>& events) {
  const std::vector<std::string> steps =
      TimelineToStepStats(TraceText(events), {}).value();
  EXPECT_EQ(steps.size(), 1);
  return steps.at(0);
}

std::string Source(int pid, int64_t start_us) {
  return OpText(pid, "_SOURCE", "NoOp", start_us, 1);
}

// Each step's ops as "a@/cpu:0 ", or else the refusal.
std::vector<std::string> StepsOf(const std::vector<std::string>& events) {
  const auto steps = TimelineToStepStats(TraceText(events), {});
  if (!steps.ok()) return {std::string(steps.status().message())};
  std::vector<std::string> texts;
  for (const std::string& step : *steps) {
    v1::StepStats stats;
    EXPECT_TRUE(stats.ParseFromString(step));
    std::string& text = texts.emplace_back();
    for (const auto& lane : stats.dev_stats()) {
      for (const auto& node : lane.node_stats()) {
        if (node.node_name() != "_SOURCE")
          absl::StrAppend(&text, node.node_name(), "@", lane.device(), " ");
      }
    }
  }
  return texts;
}

TEST(Timeline, RebuildsARecord) {
  v1::StepStats stats;
  ASSERT_TRUE(stats.ParseFromString(Convert(
      {OpText(1, "dense/MatMul", "MatMul", 1'490'000'000'000'001, 12,
              R"("input1": "w:1", "input0": "x",)"),
       Process(0, "Allocators"), Process(1, "/job:a/cpu:0 Compute"),
       Process(2, "/job:a/cpu:0 Tensors"),
       R"({"ph": "C", "cat": "Memory", "name": "cpu", "pid": 0, "ts": 1})"})));
  ASSERT_EQ(stats.dev_stats_size(), 1);
  EXPECT_EQ(stats.dev_stats(0).device(), "/job:a/cpu:0");
  ASSERT_EQ(stats.dev_stats(0).node_stats_size(), 1);
  const auto& node = stats.dev_stats(0).node_stats(0);
  EXPECT_EQ(node.node_name(), "dense/MatMul");
  EXPECT_EQ(node.timeline_label(), "dense/MatMul = MatMul(x, w:1)");
  EXPECT_EQ(node.all_start_micros(), 1'490'000'000'000'001);
  EXPECT_EQ(node.all_end_rel_micros(), 12);
}

TEST(Timeline, CountsKernelsAndCopiesOnce) {
  AggregateBuilder steps;
  steps.AddStepStats(Convert(
      {Process(1, "/job:a/replica:0/task:0/gpu:0 Compute"),
       Process(3, "/gpu:0/stream:all Compute"),
       Process(5, "/gpu:0/stream:12 Compute"),
       Process(7, "/gpu:0/memcpy Compute"), OpText(1, "conv", "Conv2D", 100, 5),
       OpText(3, "conv", "Conv2D", 110, 20),
       OpText(3, "conv", "Conv2D", 130, 7),
       OpText(5, "conv", "Conv2D", 110, 20),
       OpText(5, "conv", "Conv2D", 130, 7),
       OpText(5, "edge_1_x", "MEMCPYDtoH", 140, 3),
       OpText(7, "edge_1_x", "MEMCPYDtoH", 140, 3)}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_HOST), (Times{{"conv", 5}}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_DEVICE),
            (Times{{"conv", 27}, {"edge_1_x", 3}}));
  const Rows rows = RowsOf(steps, v1::SIDE_DEVICE);
  EXPECT_EQ(rows.at("conv").type(), "Conv2D");
  EXPECT_EQ(rows.at("conv").occurrences(), 1);
  EXPECT_EQ(rows.at("edge_1_x").kind(), v1::OP_KIND_COPY);
}

TEST(Timeline, FollowsAPidThatIsNamedAnew) {
  v1::StepStats stats;
  ASSERT_TRUE(stats.ParseFromString(
      Convert({Process(1, "/cpu:0 Compute"), OpText(1, "a", "A", 1, 1),
               Process(1, "/gpu:0 Compute"), OpText(1, "b", "B", 5, 1)})));
  ASSERT_EQ(stats.dev_stats_size(), 2);
  EXPECT_EQ(stats.dev_stats(1).device(), "/gpu:0");
  EXPECT_EQ(stats.dev_stats(1).node_stats(0).node_name(), "b");
}

TEST(Timeline, SplitsStepsThatWereMergedInAnyOrder) {
  EXPECT_THAT(StepsOf({Process(1, "/cpu:0 Compute"), Source(1, 0),
                       OpText(1, "a", "A", 1, 9), Source(1, 50),
                       OpText(1, "c", "A", 51, 9), Source(1, 10),
                       OpText(1, "b", "A", 11, 9)}),
              ElementsAre("a@/cpu:0 ", "b@/cpu:0 ", "c@/cpu:0 "));
}

TEST(Timeline, ALoopIsOneStepWithOrWithoutAFunctionForItsBody) {
  EXPECT_THAT(
      StepsOf({Process(1, "/cpu:0 Compute"), Process(3, "/gpu:0 Compute"),
               Source(1, 0), OpText(1, "a", "A", 1, 2),
               OpText(1, "a", "A", 900, 2), Source(1, 1000), Source(1, 1050),
               OpText(1, "loop", "While", 1000, 100), Source(3, 5),
               Source(3, 1060)}),
      ElementsAre("a@/cpu:0 a@/cpu:0 loop@/cpu:0 "));
}

TEST(Timeline, KnowsDevicesThatSwapPidsInALaterStepByTheirOps) {
  EXPECT_THAT(
      StepsOf({Process(1, "/cpu:0 Compute"), Process(3, "/gpu:0 Compute"),
               Source(1, 0), OpText(1, "a", "A", 1, 9), Source(3, 2),
               OpText(3, "b", "B", 3, 9), Source(1, 52),
               OpText(1, "b", "B", 53, 9), Source(3, 50),
               OpText(3, "a", "A", 51, 9)}),
      ElementsAre("a@/cpu:0 b@/gpu:0 ", "a@/cpu:0 b@/gpu:0 "));
}

TEST(Timeline, TrustsTheNamesThatEachStepGives) {
  EXPECT_THAT(
      StepsOf({Process(1, "/cpu:0 Compute"), Process(3, "/gpu:0 Compute"),
               Source(1, 0), OpText(1, "a", "A", 1, 9), Source(3, 2),
               Process(1, "/cpu:0 Compute"), Process(3, "/gpu:0 Compute"),
               Source(1, 50), Source(3, 52), OpText(3, "a", "A", 53, 9)}),
      ElementsAre("a@/cpu:0 ", "a@/gpu:0 "));
}

TEST(Timeline, RefusesAMergeThatIsAmbiguous) {
  const std::string worker = Process(1, "/job:worker/cpu:0 Compute");
  const std::string ps = Process(3, "/job:ps/cpu:0 Compute");
  // By the clock of `ps`, its op runs as the second step begins, or after.
  for (const int64_t ahead_us : {45, 55}) {
    EXPECT_THAT(
        StepsOf({worker, ps, Source(3, 2), OpText(3, "b", "B", ahead_us, 9),
                 Source(1, 0), OpText(1, "a", "A", 1, 9), Source(1, 50),
                 OpText(1, "a", "A", 51, 9), Source(3, 100)}),
        ElementsAre(HasSubstr("merges several steps, which overlap")))
        << ahead_us;
  }
  EXPECT_THAT(StepsOf({worker, ps, Source(1, 0), OpText(1, "a", "A", 1, 9),
                       Source(3, 2), OpText(3, "b", "B", 3, 9), Source(1, 50),
                       OpText(1, "c", "C", 51, 9), Source(3, 52),
                       OpText(3, "a", "A", 53, 9)}),
              ElementsAre(HasSubstr("which device ran what")));
}

TEST(Timeline, LeavesBadNamesAndDurationsToTheNotes) {
  AggregateBuilder steps;
  steps.AddStepStats(
      Convert({Process(1, "/cpu:0 Compute"), OpText(1, "a\xFF", "A", 1, 4),
               OpText(1, "b", "B", 9, -2)}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_HOST), (Times{{"a\uFFFD", 4}}));
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_NAME_REPAIRED), 1);
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_NEGATIVE_DURATION), 1);
}

TEST(Timeline, SaysWhyItRefuses) {
  const auto status = [](const std::vector<std::string>& events) {
    return TimelineToStepStats(TraceText(events), {.max_step_events = 1})
        .status();
  };
  const std::string op = OpText(1, "a", "A", 1, 1);
  EXPECT_EQ(status({Process(0, "Allocators")}),
            absl::InvalidArgumentError("the timeline has no ops"));
  EXPECT_EQ(status({op}), absl::InvalidArgumentError(
                              "the op at byte 17 has a `pid` that is never "
                              "named"));
  EXPECT_EQ(
      status({R"({"ph": "X", "cat": "Op", "ts": 1})"}),
      absl::InvalidArgumentError("the op at byte 17 has no usable `dur`"));
  EXPECT_EQ(status({Process(1, "/cpu:0 Compute"), op, op}).code(),
            absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace stepscope
