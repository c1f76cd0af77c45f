#include "core/import/timeline/timeline.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/import/json/test_util.h"
#include "core/testing/aggregate_builder.h"
#include "gtest/gtest.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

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
  return TimelineToStepStats(TraceText(events), {}).value();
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
  EXPECT_EQ(status({op, op}).code(), absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace stepscope
