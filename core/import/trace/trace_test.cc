// From spans and markers to tables, on traces worked out by hand.
#include "core/import/trace/trace.h"

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "core/import/trace/input_wait.h"
#include "core/import/trace/split.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/kernel_table.h"
#include "core/views/report.h"
#include "core/views/summary.h"
#include "core/views/test_util.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

constexpr uint32_t kMain = 0;
constexpr uint32_t kThread = 1;
constexpr uint32_t kStream = 2;
constexpr uint32_t kOtherStream = 3;
using Us = std::pair<int64_t, int64_t>;

class TraceTest : public testing::Test {
 protected:
  TraceTest() { Reset(); }

  void Reset() {
    trace_ = {};
    const TraceLane host{.device = trace_.strings.Intern("/device:CPU:0")};
    const TraceLane gpu{Side::kDevice, trace_.strings.Intern("/device:GPU:0")};
    trace_.lanes = {host, host, gpu, gpu};
  }

  void Mark(int64_t number, Us us) {
    trace_.markers.push_back(
        {us.first * kPsPerUs, us.second * kPsPerUs, number});
  }

  Span& Add(uint32_t lane, std::string_view name, Us us, TraceOp op = {}) {
    op.name = op.type = trace_.strings.Intern(name);
    return trace_.spans.emplace_back(Span{us.first * kPsPerUs,
                                          (us.second - us.first) * kPsPerUs,
                                          lane, trace_.ops.Intern(op)});
  }

  TraceOp Kernel(std::string_view name, OpKind kind = OpKind::kCompute) {
    return {.kind = kind, .kernel = trace_.strings.Intern(name)};
  }

  // Fills `split_` and `steps_`.
  void Finish() {
    split_ = Split(std::move(trace_), {}).value();
    steps_.AddSteps(split_);
  }

  std::vector<Us> BoundsUs() const {
    std::vector<Us> bounds;
    bounds.reserve(split_.steps.size());
    for (const TraceStep& step : split_.steps) {
      bounds.emplace_back(
          static_cast<int64_t>(step.bounds->begin_ps / kPsPerUs),
          static_cast<int64_t>(step.bounds->end_ps / kPsPerUs));
    }
    return bounds;
  }

  v1::OpRow Row(std::string_view name, std::string_view side = "HOST") const {
    return RowNamed(TableOf(steps_, absl::StrCat("side: SIDE_", side)), name);
  }
  std::optional<uint64_t> Note(v1::NoteCode code) const {
    return NoteCount(TableOf(steps_).notes(), code);
  }
  v1::Breakdown Breakdown() const {
    return Summary(steps_.Build()).breakdown();
  }

  Trace trace_;
  SplitTrace split_;
  AggregateBuilder steps_;
};

TEST_F(TraceTest, SelfTimeLeavesOutChildrenOfTheSameThreadOnly) {
  Mark(7, {0, 200});
  Add(kMain, "mm", {20, 50});
  Add(kMain, "linear", {10, 110});
  Add(kMain, "add", {60, 70});
  Add(kThread, "other", {30, 130});
  Finish();
  EXPECT_EQ(split_.steps[0].number, 7);
  EXPECT_EQ(Row("linear").total_time_us(), 100);
  EXPECT_EQ(Row("linear").self_time_us(), 100 - 30 - 10);
  EXPECT_EQ(Row("other").self_time_us(), 100);
  EXPECT_EQ(Row("IDLE").self_time_us(), 200 - (130 - 10));
}

TEST_F(TraceTest, TheReportCountsNestedTimeOnce) {
  Add(kMain, "linear", {0, 100});
  Add(kMain, "mm", {20, 50});
  Finish();
  const std::string text = Report({}, steps_.Build()).text();
  EXPECT_TRUE(absl::StrContains(text, "count=1 curr=100")) << text;
  EXPECT_TRUE(absl::StrContains(text, "70.000%")) << text;
}

TEST_F(TraceTest, OfEqualSpansTheFirstIsTheParent) {
  Add(kMain, "parent", {0, 10});
  Add(kMain, "child", {0, 10});
  Finish();
  EXPECT_EQ(Row("parent").self_time_us(), 0);
  EXPECT_EQ(Row("child").self_time_us(), 10);
}

TEST_F(TraceTest, KernelsOutliveTheirMarkerAndStepsDoNotOverlap) {
  Mark(1, {0, 100});
  Mark(2, {100, 200});
  Add(kMain, "mm", {10, 20});
  Add(kMain, "mm", {110, 120});
  Add(kStream, "mm", {50, 150}, Kernel("gemm")).marker = 0;
  Add(kStream, "mm", {160, 260}, Kernel("gemm")).marker = 1;
  Finish();
  EXPECT_EQ(BoundsUs(), (std::vector<Us>{{0, 150}, {150, 260}}));
  EXPECT_EQ(Row("IDLE", "DEVICE").self_time_us(), 260 - 200);
  // The second host op counts once, and keeps the first step's host busy.
  EXPECT_EQ(Row("mm").occurrences(), 2U);
  EXPECT_EQ(Row("IDLE").self_time_us(), 260 - 20);
  EXPECT_EQ(Note(v1::NOTE_CODE_JOINED_BY_TIME), std::nullopt);
}

TEST_F(TraceTest, UnlinkedKernelsJoinByTimeAndAnEmptyLastStepIsDropped) {
  Mark(1, {0, 100});
  Mark(2, {100, 200});
  Mark(3, {200, 201});
  Add(kMain, "a", {10, 20});
  Add(kStream, "k", {120, 130}, Kernel("k"));
  Finish();
  EXPECT_EQ(BoundsUs(), (std::vector<Us>{{0, 100}, {100, 200}}));
  EXPECT_EQ(split_.steps[1].spans, std::vector<uint32_t>{1});
  EXPECT_EQ(Note(v1::NOTE_CODE_JOINED_BY_TIME), 1U);
  EXPECT_EQ(Note(v1::NOTE_CODE_TRAILING_STEP_DROPPED), 1U);
}

TEST_F(TraceTest, WithoutMarkersADevicesIdleSpansItsOwnEvents) {
  Add(kMain, "a", {0, 1000});
  Add(kStream, "k", {500, 520}, Kernel("k"));
  Add(kStream, "k", {550, 600}, Kernel("k"));
  Finish();
  EXPECT_EQ(Note(v1::NOTE_CODE_NO_STEP_MARKERS), 1U);
  EXPECT_EQ(Summary(steps_.Build()).step_time().avg_us(), 1000);
  EXPECT_EQ(Row("IDLE", "DEVICE").self_time_us(), 30);
}

TEST_F(TraceTest, KernelsOfOneExecutionAreOneOccurrence) {
  Mark(1, {0, 100});
  TraceOp first = Kernel("im2col");
  first.cost = Cost{.flops = 600};
  Add(kStream, "conv", {0, 2}, Kernel("memset", OpKind::kCopy)).execution = 1;
  Add(kStream, "conv", {10, 20}, first).execution = 1;
  Add(kOtherStream, "conv", {15, 45}, Kernel("gemm")).execution = 1;
  Add(kStream, "conv", {50, 58}, Kernel("gemm")).execution = 2;
  Finish();
  const v1::OpRow conv = Row("conv", "DEVICE");
  EXPECT_EQ(conv.occurrences(), 2U);
  EXPECT_EQ(conv.kind(), v1::OP_KIND_COMPUTE);
  EXPECT_EQ(conv.max_us(), 2 + 10 + 30);
  EXPECT_EQ(conv.self_time_us(), 50);
  EXPECT_EQ(conv.flops(), 600);
  EXPECT_EQ(Breakdown().compute_us(), 35 + 8);
  EXPECT_EQ(Breakdown().copy_us(), 2);

  const auto kernels = KernelTable({}, steps_.Build()).value();
  ASSERT_EQ(kernels.rows_size(), 2);
  EXPECT_EQ(kernels.rows(0).kernel(), "gemm");
  EXPECT_EQ(kernels.rows(0).occurrences(), 2U);
  EXPECT_EQ(kernels.rows(0).total_time_us(), 38);
}

TEST_F(TraceTest, AWaitTakesItsTimeFromParentsAndAnnotations) {
  Mark(1, {0, 100});
  Add(kMain, "train", {0, 90}, {.role = OpRole::kAnnotation});
  Add(kMain, "function", {0, 40});
  Add(kMain, "next", {10, 30}, {.kind = OpKind::kInput});
  Add(kMain, "stack", {15, 25});
  Add(kThread, "all_reduce", {30, 70}, {.kind = OpKind::kCommunication});
  Finish();
  EXPECT_EQ(Breakdown().input_us(), 20);
  EXPECT_EQ(Breakdown().communication_us(), 70 - 40);
  EXPECT_EQ(Breakdown().compute_us(), 10 + 10 + 20);
  EXPECT_EQ(Breakdown().idle_us(), 10);
}

TEST_F(TraceTest, BackgroundWorkHasARowAndNoPartInTheStep) {
  Mark(1, {0, 100});
  Add(kMain, "a", {0, 40});
  Add(kThread, "prefetch", {50, 500}, {.role = OpRole::kBackground});
  Finish();
  EXPECT_EQ(BoundsUs(), (std::vector<Us>{{0, 100}}));
  EXPECT_EQ(Row("prefetch").self_time_us(), 450);
  EXPECT_EQ(Breakdown().idle_us(), 60);
}

TEST_F(TraceTest, AnAnnotationAroundWholeStepsIsLeftOut) {
  Mark(1, {10, 20});
  Add(kMain, "epoch", {0, 100}, {.role = OpRole::kAnnotation});
  Add(kMain, "a", {10, 14});
  Finish();
  EXPECT_EQ(Breakdown().idle_us(), 6);
  EXPECT_EQ(Note(v1::NOTE_CODE_RUNTIME_EVENTS_SKIPPED), 1U);
}

TEST_F(TraceTest, WhatMostGapsHoldIsPartOfTheStepsHoweverLongItTakes) {
  for (const int64_t at : {0, 200, 400, 5000}) Mark(at, {at, at + 100});
  for (const int64_t at : {0, 200, 400, 5000}) Add(kMain, "a", {at, at + 100});
  for (const Us& us : {Us{100, 200}, Us{300, 400}, Us{500, 5000}})
    Add(kMain, "next", us, {.kind = OpKind::kInput});
  Finish();
  EXPECT_EQ(BoundsUs(),
            (std::vector<Us>{{0, 200}, {200, 400}, {400, 5000}, {5000, 5100}}));
}

TEST_F(TraceTest, TheOnlyBatchBetweenTwoStepsIsPartOfTheFirst) {
  for (const int64_t at : {0, 1000}) {
    Mark(at, {at, at + 100});
    Add(kMain, "a", {at, at + 100});
  }
  Add(kMain, "next", {100, 1000}, {.kind = OpKind::kInput});
  Finish();
  EXPECT_EQ(BoundsUs(), (std::vector<Us>{{0, 1000}, {1000, 1100}}));
}

TEST_F(TraceTest, AnUpdateAfterEveryThirdStepIsPartOfIt) {
  for (const int64_t at : {0, 100, 200, 1000, 1100, 1200}) {
    Mark(at, {at, at + 100});
    Add(kMain, "a", {at, at + 100});
  }
  for (const int64_t at : {300, 1300}) Add(kMain, "update", {at, at + 700});
  Finish();
  EXPECT_EQ(Row("update").self_time_us(), 2 * 700);
}

TEST_F(TraceTest, WorkThatOnlyStartsBetweenStepsIsKept) {
  for (const int64_t at : {0, 110, 220}) {
    Mark(at, {at, at + 100});
    Add(kMain, "a", {at, at + 100});
  }
  Add(kMain, "all_reduce", {105, 300});
  Finish();
  EXPECT_EQ(Row("all_reduce").occurrences(), 1);
}

TEST_F(TraceTest, StartUpAndAnEvaluationAreInNoStep) {
  const StringId cpu = trace_.strings.Intern("cpu");
  Add(kMain, "init", {-900, -100});
  for (const int64_t at : {0, 200, 400, 5000, 5200}) {
    Mark(at, {at, at + 100});
    Add(kMain, "a", {at, at + 100});
    Add(kMain, "next", {at + 100, at + 200}, {.kind = OpKind::kInput});
    trace_.memory_levels.push_back({at * kPsPerUs, 10, cpu});
  }
  // It runs the same ops as the steps do.
  for (int64_t at = 600; at < 5000; at += 200) {
    Add(kMain, "next", {at, at + 150}, {.kind = OpKind::kInput});
    Add(kMain, "a", {at + 150, at + 200});
  }
  trace_.memory_levels.push_back({700 * kPsPerUs, 900, cpu});
  trace_.memory_levels.push_back({800 * kPsPerUs, 10, cpu});
  Finish();
  EXPECT_EQ(BoundsUs(),
            (std::vector<Us>{
                {0, 200}, {200, 400}, {400, 500}, {5000, 5200}, {5200, 5400}}));
  EXPECT_EQ(Row("a").self_time_us(), 5 * 100);
  EXPECT_EQ(split_.steps[0].spans.size(), 2U);
  EXPECT_EQ(split_.steps[2].peaks.at(0).bytes, 10);
  EXPECT_EQ(Note(v1::NOTE_CODE_OUTSIDE_STEPS), 1U + 1 + 2 * 22);
}

TEST_F(TraceTest, InputWaitComesBeforeTheFirstStep) {
  Mark(1, {100, 150});
  Mark(2, {150, 200});
  Add(kMain, "a", {100, 150});
  Add(kMain, "a", {150, 200});
  AddInputWait(300 * kPsPerUs, trace_);
  Finish();
  EXPECT_EQ(BoundsUs(), (std::vector<Us>{{-200, 150}, {150, 200}}));
  EXPECT_EQ(Row("InputWait").self_time_us(), 300);
  EXPECT_EQ(Breakdown().input_us(), 300 / 2);
}

TEST_F(TraceTest, AnAllocatorsPeakCountsWhatItCarriedIntoTheStep) {
  Mark(1, {0, 100});
  Mark(2, {100, 200});
  Add(kMain, "a", {0, 1});
  Add(kMain, "a", {100, 101});
  const StringId gpu = trace_.strings.Intern("gpu");
  for (const auto& [us, bytes] : {Us{150, 10}, Us{10, 900}, Us{20, 700}})
    trace_.memory_levels.push_back({us * kPsPerUs, bytes, gpu});
  Finish();
  EXPECT_EQ(split_.steps[0].peaks.at(0).bytes, 900);
  EXPECT_EQ(split_.steps[1].peaks.at(0).bytes, 700);
}

TEST_F(TraceTest, RefusesNoOpsAndWhatPassesALimit) {
  const auto message = [&](const ImportLimits& limits) {
    Reset();
    for (int64_t step = 0; step < 3; ++step) {
      Mark(step, {step * 10, step * 10 + 10});
      Add(kMain, "a", {step * 10, step * 10 + 1});
      Add(kMain, "b", {step * 10 + 2, step * 10 + 3});
    }
    return Split(std::move(trace_), limits).status().ToString();
  };
  EXPECT_EQ(message({2, 6, 3}), "OK");
  EXPECT_TRUE(absl::StrContains(message({1, 6, 3}), "--max-step-events"));
  EXPECT_TRUE(absl::StrContains(message({2, 5, 3}), "--max-trace-events"));
  EXPECT_TRUE(absl::StrContains(message({2, 6, 2}), "--max-trace-steps"));
  EXPECT_TRUE(absl::IsInvalidArgument(Split({}, {}).status()));
}

// The reference counts microseconds one by one.
TEST_F(TraceTest, EverySpanCountsOnceAndIdleIsWhatNoKernelCovers) {
  std::mt19937 random(5);
  const auto below = [&](int64_t n) {
    return static_cast<int64_t>(random() % n);
  };
  for (int trial = 0; trial < 200; ++trial) {
    Reset();
    steps_ = AggregateBuilder();
    const int64_t markers = 1 + below(5);
    std::vector<bool> busy(1000);
    int64_t kernel_us = 0;
    for (int64_t step = 0; step < markers; ++step) {
      Mark(step, {step * 100, step * 100 + 50 + below(51)});
      for (int64_t k = 0, count = 1 + below(6); k < count; ++k) {
        const int64_t start_us = step * 100 + below(250);
        const int64_t end_us = start_us + 1 + below(60);
        Add(kStream + below(2), "k", {start_us, end_us}, Kernel("k")).marker =
            step;
        for (int64_t us = start_us; us < end_us; ++us) busy[us] = true;
        kernel_us += end_us - start_us;
      }
    }
    Finish();
    int64_t idle_us = 0;
    int64_t done_us = 0;
    for (const auto& [begin_us, end_us] : BoundsUs()) {
      ASSERT_GE(begin_us, std::exchange(done_us, end_us));
      for (int64_t us = begin_us; us < end_us; ++us) idle_us += !busy[us];
    }
    ASSERT_EQ(Row("k", "DEVICE").self_time_us(), kernel_us) << trial;
    ASSERT_EQ(Row("IDLE", "DEVICE").self_time_us(), idle_us) << trial;
  }
}

}  // namespace
}  // namespace stepscope
