#include <cstdint>
#include <string>
#include <vector>

#include "core/import/formats/formats.h"
#include "core/import/xspace/test_space.h"
#include "core/views/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope::xspace {
namespace {

using ::testing::ElementsAre;

std::string GpuPlane(const std::vector<TestEvent>& events) {
  return TestPlane("/device:GPU:0", {{"Stream #7(Compute)", events}});
}

TestEvent LaunchEvent(int64_t correlation, int64_t time_us) {
  return {"cudaLaunchKernel", time_us, 1, {{"correlation_id", correlation}}};
}

TestEvent Kernel(const char* name, int64_t start_us, const char* op,
                 int64_t correlation = 0) {
  return {name, start_us, 10, {{"tf_op", op}, {"correlation_id", correlation}}};
}

TestEvent XlaKernel(const char* name, int64_t start_us, const char* instruction,
                    const char* path = "") {
  return {name,
          start_us,
          10,
          {{"tf_op", "XlaModule:"},
           {"hlo_op", instruction},
           {"program_id", 1},
           {"name", path}}};
}

TEST(GpuTest, ALaunchWithoutItsKernelLeavesUnknownTime) {
  const Imported trace(
      HostPlane({{"python",
                  {StepEvent(1, 0, 100), LaunchEvent(1, 1), LaunchEvent(2, 30),
                   LaunchEvent(3, 35)}}}) +
      GpuPlane({Kernel("a", 10, "a:Relu", 1), Kernel("c", 80, "c:Relu", 3)}));
  EXPECT_EQ(trace.summary.breakdown().unknown_us(), 50);
  EXPECT_EQ(trace.summary.breakdown().idle_us(), 30);
}

TEST(GpuTest, AJobWhoseGpuWasNotRecordedIsNoCpuJob) {
  const Imported trace(HostPlane(
      {{"python",
        {StepEvent(1, 0, 100), {"a:Relu", 5, 10}, LaunchEvent(1, 6)}}}));
  EXPECT_EQ(trace.summary.device_type(), "GPU");
  EXPECT_EQ(trace.summary.breakdown().unknown_us(), 100);
}

TEST(GpuTest, AKernelThatOverrunsItsStreamIsCut) {
  TestEvent broken = Kernel("a", 10, "a:Relu");
  broken.duration_us = 50'000;
  const auto splits = ReadTraces(
      TraceFormat::kXSpace, GpuPlane({broken, Kernel("b", 40, "b:Relu")}), {});
  EXPECT_EQ(splits.value()[0].trace.spans[0].duration_ps, 30 * kPsPerUs);
}

TEST(GpuTest, AChosenMarkerReplacesTheTracesOwn) {
  const auto splits =
      ReadTraces(TraceFormat::kXSpace,
                 HostPlane({{"python",
                             {StepEvent(1, 0, 100),
                              {"decode 0", 0, 40},
                              LaunchEvent(1, 6),
                              {"decode 1", 50, 40},
                              LaunchEvent(2, 56)}}}) +
                     GpuPlane({Kernel("a", 10, "a:Relu", 1),
                               Kernel("a", 60, "a:Relu", 2)}),
                 {}, {.step_marker = StepMarker::Parse("^decode").value()});
  const std::vector<TraceStep>& steps = splits.value()[0].steps;
  ASSERT_EQ(steps.size(), 2);
  for (const TraceStep& step : steps) {
    EXPECT_EQ(step.bounds->end_ps - step.bounds->begin_ps, 40 * kPsPerUs);
    EXPECT_EQ(step.spans.size(), 1);
  }
}

TEST(GpuTest, TheKernelsOfOneRunOfAnOpAreOneOccurrenceWithOneCost) {
  const Imported trace(
      HostPlane({{"python",
                  {{"mm:MatMul", 0, 9, {{"shape", "(float[2,3];float[3,5])"}}},
                   LaunchEvent(1, 1),
                   LaunchEvent(2, 3),
                   LaunchEvent(3, 5)}}}) +
      GpuPlane({Kernel("Memset", 10, "mm:MatMul", 1),
                Kernel("gemm", 20, "mm:MatMul", 2),
                Kernel("gemm", 40, "mm:MatMul", 3)}));
  const v1::OpRow& row = trace.DeviceRow("mm");
  EXPECT_EQ(row.occurrences(), 1);
  EXPECT_EQ(row.self_time_us(), 30);
  EXPECT_EQ(row.kind(), v1::OP_KIND_COMPUTE);
  EXPECT_EQ(row.flops(), 60);
  EXPECT_EQ(trace.HostRow("mm").self_time_us(), 9);
  EXPECT_FALSE(trace.HostRow("mm").has_flops());
  ASSERT_EQ(trace.kernels.rows_size(), 1);
  EXPECT_EQ(trace.kernels.rows(0).occurrences(), 2);
}

TEST(GpuTest, WithoutLaunchesAnOpRunsAsOftenAsItsCommonestKernel) {
  const Imported trace(GpuPlane({Kernel("k1", 0, "p:Op"),
                                 Kernel("k2", 10, "p:Op"),
                                 Kernel("k1", 20, "p:Op"),
                                 Kernel("k2", 30, "p:Op"),
                                 {"bare", 40, 5}}));
  EXPECT_EQ(trace.DeviceRow("p").occurrences(), 2);
  EXPECT_EQ(trace.DeviceRow("p").self_time_us(), 40);
  EXPECT_EQ(trace.DeviceRow("bare").self_time_us(), 5);
}

TEST(GpuTest, AKernelJoinsTheStepThatAskedForItOnAnyThread) {
  const Imported trace(
      HostPlane({{"python",
                  {StepEvent(0, 0, 20),
                   {"Execute", 5, 1, {{"_pt", 5}, {"_p", 1}}},
                   StepEvent(1, 20, 100),
                   LaunchEvent(2, 40)}},
                 {"worker", {{"Enqueue", 25, 9, {{"_ct", 5}, {"_c", 1}}}}}}) +
      TestPlane("/host:CUPTI", {{"", {LaunchEvent(1, 30)}, /*id=*/2}}) +
      GpuPlane({Kernel("k", 50, "a:Op", 1), Kernel("k", 60, "a:Op", 2)}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(60, 60));
  EXPECT_FALSE(NoteCount(trace.table.notes(), v1::NOTE_CODE_JOINED_BY_TIME));
}

TEST(GpuTest, CopiesAndCollectivesHaveTheirKinds) {
  const Imported trace(
      GpuPlane({{"MemcpyH2D", 0, 5},
                Kernel("MemcpyD2H", 10, "edge:_Send"),
                Kernel("ncclDevKernel_AllReduce", 20, "sum:Op"),
                XlaKernel("pack", 30, "all-gather-start.1"),
                {"MemAlloc", 50, 5, {{"memalloc_details", "x"}}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_DEVICE),
              ElementsAre("MemcpyHToD", "all-gather-start.1", "edge", "sum"));
  EXPECT_EQ(trace.DeviceRow("edge").type(), "MemcpyDToH");
  EXPECT_EQ(trace.summary.breakdown().copy_us(), 15);
  EXPECT_EQ(trace.summary.breakdown().communication_us(), 20);
}

TEST(GpuTest, ACopyIsKnownByRocmsNameOrByItsDetails) {
  const Imported trace(
      GpuPlane({{"CopyHostToDevice", 0, 1},
                {"CopyDeviceToHost2D", 10, 2},
                {"FillBuffer", 20, 4, {{"memcpy_details", "size:4"}}},
                {"MEMORY_COPY", 30, 8, {{"memcpy_details", "size:4"}}},
                {"hipMemsetD32Async", 40, 16, {{"Memset_details", "size:4"}}},
                {"CopyHostToDeviceKernel", 60, 32}}));
  EXPECT_EQ(trace.DeviceRow("MemcpyHToD").self_time_us(), 1);
  EXPECT_EQ(trace.DeviceRow("MemcpyDToH").self_time_us(), 2);
  EXPECT_EQ(trace.DeviceRow("Memcpy").self_time_us(), 8);
  EXPECT_EQ(trace.DeviceRow("Memset").self_time_us(), 20);
  EXPECT_EQ(trace.summary.breakdown().copy_us(), 31);
  EXPECT_EQ(trace.summary.breakdown().compute_us(), 32);
}

TEST(GpuTest, WhatACollectiveLaunchesCommunicatesWhateverItsName) {
  const std::string calls_first = PackedField(38, {1});
  const Imported trace(
      ProgramPlane(
          {{TestInstruction(1, "rs", "reduce-scatter", {2})},
           {TestInstruction(2, "slice_fusion", "fusion", {2}) + calls_first,
            TestInstruction(3, "begin", "async-start", {2}) + calls_first,
            TestInstruction(4, "end", "async-done", {2}, {3}),
            TestInstruction(5, "sum.1", "all-reduce-start", {2}),
            TestInstruction(6, "psum.2", "add", {2})}}) +
      GpuPlane({XlaKernel("k", 0, "slice_fusion"),
                XlaKernel("k", 10, "begin"),
                XlaKernel("k", 20, "end"),
                XlaKernel("k", 30, "sum.1"),
                XlaKernel("k", 40, "ppermute.7", "jit(f)/ppermute"),
                XlaKernel("MemcpyP2P", 50, "collective-permute-start.1"),
                Kernel("MemcpyD2D", 60, "grads:HorovodAllreduce"),
                {"void deep_ep::intranode::dispatch<8>()", 70, 10},
                XlaKernel("k", 80, "psum.2"),
                XlaKernel("MemcpyD2D", 90, "copy.3")}));
  EXPECT_EQ(trace.summary.breakdown().communication_us(), 80);
  EXPECT_EQ(trace.summary.breakdown().compute_us(), 10);
  EXPECT_EQ(trace.summary.breakdown().copy_us(), 10);
}

TEST(GpuTest, XlasWarningIsNoOp) {
  const Imported trace(
      HostPlane(
          {{"python",
            {{"WARNING: CommandBuffer disabled when profiling", 0, 50}}}}) +
      GpuPlane({XlaKernel("k", 10, "fusion.1")}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre());
  EXPECT_THAT(trace.Names(v1::SIDE_DEVICE), ElementsAre("fusion.1"));
}

TEST(GpuTest, DerivedLinesAreNotCountedAgain) {
  const Imported trace(
      TestPlane("/device:GPU:0",
                {{"Stream #7", {Kernel("k", 0, "a:Op")}},
                 {"Framework Ops", {Kernel("a", 0, "a:Op")}, -559038734}}));
  EXPECT_EQ(trace.DeviceRow("a").self_time_us(), 10);
}

TEST(GpuTest, ReadsAKernelsLaunch) {
  const Imported trace(
      GpuPlane({{"k",
                 0,
                 1,
                 {{"kernel_details",
                   "regs:32\nstatic_shared:8 dynamic_shared:16 grid:4,2,1 "
                   "block:64,1,1"}}}}));
  ASSERT_EQ(trace.kernels.rows_size(), 1);
  EXPECT_THAT(trace.kernels.rows(0).grid(), ElementsAre(4, 2, 1));
  EXPECT_EQ(trace.kernels.rows(0).registers_per_thread(), 32);
  EXPECT_EQ(trace.kernels.rows(0).static_shared_bytes(), 8);
}

TEST(GpuTest, XlaInstructionsFoldIntoTheirFrameworkOp) {
  std::vector<TestEvent> events;
  for (const int64_t start_us : {0, 100}) {
    events.insert(
        events.end(),
        {XlaKernel("pad", start_us, "cudnn-conv.1", "jit(f)/conv"),
         XlaKernel("gemm", start_us + 10, "cudnn-conv.1", "jit(f)/conv"),
         XlaKernel("gemm", start_us + 20, "cudnn-conv.1", "jit(f)/conv"),
         XlaKernel("turn", start_us + 30, "fusion.2", "jit(f)/conv"),
         XlaKernel("k", start_us + 40, "while.1::fusion.3"),
         XlaKernel("k", start_us + 50, "while.1::fusion.3")});
  }
  const Imported trace(GpuPlane(events));
  EXPECT_EQ(trace.DeviceRow("jit(f)/conv").type(), "conv");
  EXPECT_EQ(trace.DeviceRow("jit(f)/conv").occurrences(), 2);
  EXPECT_EQ(trace.DeviceRow("jit(f)/conv").self_time_us(), 80);
  EXPECT_EQ(trace.DeviceRow("fusion.3").occurrences(), 4);
}

TEST(GpuTest, InACudaGraphAFusionIsFoundByItsKernel) {
  const Imported trace(
      ProgramPlane({{TestInstruction(1, "loop_fusion.2", "fusion", {2}) +
                     BytesField(7, BytesField(2, "jit(f)/tanh"))}}) +
      GpuPlane({XlaKernel("loop_fusion_2", 0, "command_buffer", "jit(f)"),
                XlaKernel("gemm", 10, "command_buffer", "jit(f)")}));
  EXPECT_THAT(trace.Names(v1::SIDE_DEVICE), ElementsAre("gemm", "jit(f)/tanh"));
}

TEST(GpuTest, DescribesTheFirstGpuWithEvents) {
  const Imported trace(TestPlane("/device:GPU:0", {}, {{"core_count", 1}}) +
                       TestPlane("/device:GPU:1",
                                 {{"Stream #1", {{"k", 0, 1}}}},
                                 {{"core_count", 80},
                                  {"clock_rate", 1'530'000},
                                  {"memory_bandwidth", 898'000'000'000},
                                  {"compute_cap_major", 7},
                                  {"compute_cap_minor", 0}}));
  v1::DeviceProperties device;
  ASSERT_TRUE(device.ParseFromString(trace.split.trace.origin.device));
  EXPECT_EQ(device.num_cores(), 80);
  EXPECT_EQ(device.frequency(), 1530);
  EXPECT_EQ(device.bandwidth(), 898'000'000);
  EXPECT_EQ(device.environment().at("architecture"), "7.0");
}

TestEvent TpuOp(const char* name, int64_t start_us, int64_t duration_us,
                const char* category, const char* origin = "") {
  return {name,
          start_us,
          duration_us,
          {},
          {{"hlo_category", category},
           {"tf_op", origin},
           {"flops", 100},
           {"bytes_accessed", 8}}};
}

TEST(TpuTest, InstructionsFoldIntoOpsWithTheirCostsAndKinds) {
  const Imported trace(
      TestPlane("/device:TPU:0",
                {{"XLA Modules", {{"jit_f(1)", 0, 100}}},
                 {"XLA Ops",
                  {TpuOp("fusion.1", 0, 10, "loop fusion", "jit(f)/add:"),
                   TpuOp("fusion.2", 10, 20, "loop fusion", "jit(f)/add:"),
                   TpuOp("all-reduce", 30, 30, "all-reduce", "jit(f)/psum:"),
                   TpuOp("copy-done", 60, 15, "copy-done"),
                   TpuOp("infeed", 75, 5, "infeed")}},
                 {"Async XLA Ops", {TpuOp("copy-start", 0, 75, "copy-start")}}},
                {{"device_type_string", "TPU v4"},
                 {"peak_teraflops_per_second", 275.0}}));
  EXPECT_EQ(trace.DeviceRow("jit(f)/add").occurrences(), 1);
  EXPECT_EQ(trace.DeviceRow("jit(f)/add").flops(), 200);
  const v1::Breakdown& breakdown = trace.summary.breakdown();
  EXPECT_EQ(breakdown.compute_us(), 30);
  EXPECT_EQ(breakdown.communication_us(), 30);
  EXPECT_EQ(breakdown.copy_us(), 15);
  EXPECT_EQ(breakdown.input_us(), 5);
  v1::DeviceProperties device;
  ASSERT_TRUE(device.ParseFromString(trace.split.trace.origin.device));
  EXPECT_EQ(device.model(), "TPU v4");
  EXPECT_EQ(device.peak_gflops_per_second(), 275'000);
}

TEST(TpuTest, ALoopsSelfTimeLeavesOutItsBody) {
  const Imported trace(
      TestPlane("/device:TPU:0", {{"XLA Ops",
                                   {TpuOp("while.1", 0, 100, "while"),
                                    TpuOp("fusion", 10, 30, "loop fusion"),
                                    TpuOp("fusion", 50, 30, "loop fusion")}}}));
  EXPECT_EQ(trace.DeviceRow("while.1").total_time_us(), 100);
  EXPECT_EQ(trace.DeviceRow("while.1").self_time_us(), 40);
  EXPECT_FALSE(trace.DeviceRow("while.1").has_flops());
  EXPECT_EQ(trace.DeviceRow("fusion").occurrences(), 2);
}

TEST(TpuTest, TheCoresOwnStepsServeWhenTheHostHasNone) {
  const auto core = [](const char* name, int64_t lag_us) {
    return TestPlane(
        name,
        {{"Steps", {{"4", lag_us, 40}, {"5", 50 + lag_us, 40}}},
         {"XLA Ops",
          {TpuOp("while", lag_us, 90, "while"), TpuOp("f", lag_us, 40, "x"),
           TpuOp("f", 50 + lag_us, 40, "x")}}});
  };
  const Imported trace(core("/device:TPU:0", 0) + core("/device:TPU:1", 5));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(45, 45));
  EXPECT_EQ(trace.split.steps[1].number, 5);
  EXPECT_THAT(trace.Names(v1::SIDE_DEVICE), ElementsAre("f"));
}

TEST(TpuTest, AProgramsRunJoinsTheStepThatEnqueuedIt) {
  const auto link = [](const char* type, const char* id, int64_t number) {
    return TestStats{{type, 12}, {id, number}};
  };
  const Imported trace(
      HostPlane({{"python",
                  {StepEvent(0, 0, 10),
                   {"Enqueue", 1, 1, link("_pt", "_p", 1)},
                   StepEvent(1, 10, 10),
                   {"Enqueue", 11, 1, link("_pt", "_p", 2)}}}}) +
      TestPlane(
          "/device:TPU:0",
          {{"XLA Modules",
            {{"f", 30, 40, link("_ct", "_c", 1)},
             {"f", 70, 40, link("_ct", "_c", 2)}}},
           {"XLA Ops", {TpuOp("a", 30, 40, "x"), TpuOp("a", 70, 40, "x")}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(70, 40));
}

}  // namespace
}  // namespace stepscope::xspace
