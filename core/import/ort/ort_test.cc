#include "core/import/ort/ort.h"

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "core/import/json/test_util.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/testing/aggregate_builder.h"
#include "core/testing/testdata.h"
#include "core/views/summary.h"
#include "google/protobuf/struct.pb.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

std::string RunText(int64_t start_us, int64_t duration_us, int tid = 1) {
  return SpanText("Session", "model_run", start_us, duration_us, "", tid);
}

std::string NodeText(std::string_view name, std::string_view type,
                     int64_t start_us, int64_t duration_us,
                     std::string_view args = "", int tid = 1) {
  return SpanText("Node", absl::StrCat(name, "_kernel_time"), start_us,
                  duration_us,
                  absl::StrCat(args, R"("op_name": ")", type, "\""), tid);
}

std::string AggregateText(const std::vector<std::string>& events) {
  return absl::StrCat("[", absl::StrJoin(events, ",\n"), "]");
}

Trace Read(const std::vector<std::string>& events) {
  return ReadOnnxRuntime(AggregateText(events), {}).value();
}

TEST(OnnxRuntime, AddsUpARecordedAggregate) {
  const std::string text = ReadTestdata("ort_convnet/profile.ort.json.gz");
  Times node_us;
  std::map<std::string, std::string> types;
  double run_us = 0;
  const google::protobuf::Value events = ParseJson(text);
  for (const google::protobuf::Value& event : events.list_value().values()) {
    const std::string name(
        absl::StripSuffix(At(event, "name").string_value(), "_kernel_time"));
    if (name == "model_run") run_us += At(event, "dur").number_value();
    if (At(event, "cat").string_value() != "Node") continue;
    node_us[name] += At(event, "dur").number_value();
    types[name] = At(At(event, "args"), "op_name").string_value();
  }

  AggregateBuilder steps;
  steps.AddTrace(ReadOnnxRuntime(text, {}).value());
  ASSERT_EQ(node_us.size(), 10);
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_HOST), node_us);
  const Rows rows = RowsOf(steps, v1::SIDE_HOST);
  for (const auto& [name, row] : rows) {
    EXPECT_EQ(row.type(), types.at(name));
    EXPECT_EQ(row.occurrences(), 5);
  }
  const v1::GetSummaryResponse summary = Summary(steps.Build());
  EXPECT_EQ(summary.steps(), 5);
  EXPECT_DOUBLE_EQ(5 * summary.traced_step_time().avg_us(), run_us);

  EXPECT_EQ(rows.at("relu_1_out_nchwc").flops(),
            5 * 2 * (8 * 16 * 32 * 32) * (3 * 3 * 3));
  // Its weight is packed, and so is not among its inputs.
  EXPECT_EQ(rows.at("gemm_10").flops(), 5 * 2 * 8 * 1024 * 10);
  EXPECT_EQ(rows.at("gemm_10").bytes_accessed(),
            5 * 4 * (8 * 1024 + 1024 * 10 + 10 + 8 * 10));
  EXPECT_FALSE(rows.at("flatten_9").has_flops());
}

TEST(OnnxRuntime, NestsSubgraphsAndSkipsFences) {
  AggregateBuilder steps;
  steps.AddTrace(
      Read({SpanText("Node", "loop_fence_before", 1, 1),
            NodeText("body", "Add", 10, 5), NodeText("body", "Add", 20, 5),
            SpanText("Session", "SequentialExecutor::Execute", 9, 20),
            NodeText("loop", "Loop", 2, 30), RunText(0, 40)}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_HOST),
            (Times{{"loop", 20}, {"body", 10}}));
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_RUNTIME_EVENTS_SKIPPED), 2);
}

TEST(OnnxRuntime, GivesANodeToTheRunOfItsThread) {
  const SplitTrace split = Split(Read({RunText(0, 50, 1), RunText(10, 50, 2),
                                       NodeText("a", "Relu", 20, 5, "", 1),
                                       NodeText("a", "Relu", 30, 5, "", 2)}),
                                 {})
                               .value();
  ASSERT_EQ(split.steps.size(), 2);
  EXPECT_EQ(split.steps[0].spans.size(), 1);
  EXPECT_EQ(split.steps[1].spans.size(), 1);
}

TEST(OnnxRuntime, ChargesKernelsAndFlopsToTheirNode) {
  constexpr std::string_view kParent =
      R"("parent_name": "mm_kernel_time", "op_name": "MatMul", "stream": "7")";
  AggregateBuilder steps;
  steps.AddTrace(Read(
      {RunText(0, 100),
       NodeText("mm", "MatMul", 1, 4, R"("provider": "CUDAExecutionProvider",
           "input_type_shape": [{"float16": [2, 3]}, {"float16": [3, 5]}],
           "output_type_shape": [{"float16": [2, 5]}],)"),
       SpanText("Kernel", "gemm", 10, 20, kParent),
       SpanText("Kernel", "reduce", 30, 2, kParent),
       SpanText("Kernel", "MemcpyDeviceToHost", 40, 3, kParent)}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_DEVICE),
            (Times{{"mm", 22}, {"MemcpyDeviceToHost", 3}}));
  const Rows rows = RowsOf(steps, v1::SIDE_DEVICE);
  EXPECT_EQ(rows.at("mm").occurrences(), 1);
  EXPECT_EQ(rows.at("mm").flops(), 2 * 2 * 3 * 5);
  EXPECT_EQ(rows.at("MemcpyDeviceToHost").kind(), v1::OP_KIND_COPY);
  EXPECT_FALSE(RowsOf(steps, v1::SIDE_HOST).at("mm").has_flops());
}

TEST(OnnxRuntime, CountsAFusedMatMulAndNotesOtherHeavyNodes) {
  const auto on_cpu = [](std::string_view inputs, std::string_view result) {
    return absl::StrCat(R"("provider": "CPUExecutionProvider",)",
                        R"("input_type_shape": [)", inputs,
                        R"(], "output_type_shape": [)", result, "],");
  };
  constexpr std::string_view kTwo =
      R"({"float": [4, 10, 32]}, {"float": [4, 10, 32]})";
  AggregateBuilder steps;
  steps.AddTrace(Read({NodeText("abT", "FusedMatMul", 0, 1,
                                on_cpu(kTwo, R"({"float": [4, 10, 10]})")),
                       NodeText("aTb", "FusedMatMul", 2, 1,
                                on_cpu(kTwo, R"({"float": [4, 32, 32]})")),
                       NodeText("up", "ConvTranspose", 4, 1,
                                on_cpu(kTwo, R"({"float": [4, 10, 63]})")),
                       NodeText("lstm", "LSTM", 6, 1,
                                on_cpu(kTwo, R"({"float": [4, 1, 10, 7]})"))}));
  const Rows rows = RowsOf(steps, v1::SIDE_HOST);
  EXPECT_EQ(rows.at("abT").flops(), 2 * (4 * 10 * 10) * 32);
  EXPECT_EQ(rows.at("aTb").flops(), 2 * (4 * 32 * 32) * 10);
  EXPECT_FALSE(rows.at("up").has_flops());
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_COST_UNKNOWN), 2);
}

TEST(OnnxRuntime, NotesWhatItRepairsOrDrops) {
  AggregateBuilder steps;
  steps.AddTrace(
      Read({NodeText("a\xC3", "Relu", 0, 5), NodeText("b", "Relu", 9, -1),
            NodeText("c", "Conv", 20, 1, R"(
                           "input_type_shape": [{"float": [1]}],
                           "output_type_shape": [{"float": [1]}],)")}));
  EXPECT_EQ(SelfTimes(steps, v1::SIDE_HOST), (Times{{"a\uFFFD", 5}, {"c", 1}}));
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_NEGATIVE_DURATION), 1);
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_COST_UNKNOWN), 1);
  EXPECT_EQ(Noted(steps, v1::NOTE_CODE_NO_STEP_MARKERS), 1);
}

TEST(OnnxRuntime, RefusesTooManyEvents) {
  const std::string text =
      AggregateText({RunText(0, 9), NodeText("a", "A", 1, 1)});
  EXPECT_TRUE(ReadOnnxRuntime(text, {.max_trace_events = 2}).ok());
  EXPECT_EQ(ReadOnnxRuntime(text, {.max_trace_events = 1}).status().code(),
            absl::StatusCode::kResourceExhausted);
}

}  // namespace
}  // namespace stepscope
