#include "core/import/kineto/kineto.h"

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/import/json/test_util.h"
#include "core/import/trace/trace.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/kernel_table.h"
#include "core/views/summary.h"
#include "core/views/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr v1::Side kHost = v1::SIDE_HOST;
constexpr v1::Side kDevice = v1::SIDE_DEVICE;

std::string StepMarker(int number, int64_t start_us, int64_t duration_us) {
  return SpanText("user_annotation", absl::StrCat("ProfilerStep#", number),
                  start_us, duration_us);
}

std::string Ids(int correlation, int external_id = 0) {
  return absl::StrCat(R"("correlation": )", correlation, R"(, "External id": )",
                      external_id);
}

std::string Call(int64_t start_us, int correlation, int tid = 1) {
  return SpanText("cuda_runtime", "cudaLaunchKernel", start_us, 1,
                  Ids(correlation), tid);
}

std::string OnDevice(std::string_view category, std::string_view name,
                     int64_t start_us, int64_t duration_us,
                     std::string_view args) {
  return SpanText(category, name, start_us, duration_us, args, /*tid=*/7,
                  /*pid=*/0);
}

std::string Kernel(std::string_view name, int64_t start_us, int64_t duration_us,
                   int correlation, int external_id = 0) {
  return OnDevice("kernel", name, start_us, duration_us,
                  Ids(correlation, external_id));
}

std::string Allocation(int64_t time_us, std::string_view args) {
  return absl::StrCat(R"({"ph": "i", "name": "[memory]", "pid": 1, "tid": 1,)",
                      R"("ts": )", time_us, R"(, "args": {)", args, "}}");
}

class Kineto : public ::testing::Test {
 protected:
  void Read(const std::vector<std::string>& events) {
    steps_.AddTrace(std::move(ReadKineto(TraceText(events), {}).value().at(0)));
  }
  v1::OpRow Row(v1::Side side, const std::string& name) const {
    return RowsOf(steps_, side).at(name);
  }

  AggregateBuilder steps_;
};

TEST_F(Kineto, NestsEachThreadApart) {
  Read({SpanText("cpu_op", "inner", 20, 30), StepMarker(1, 0, 100),
        SpanText("cpu_op", "outer", 10, 60), Call(60, 1),
        SpanText("cpu_op", "backward", 15, 10, "", /*tid=*/2)});
  EXPECT_EQ(SelfTimes(steps_, kHost), (Times{{"outer", 29},
                                             {"inner", 30},
                                             {"cudaLaunchKernel", 1},
                                             {"backward", 10}}));
  EXPECT_EQ(Row(kHost, "outer").total_time_us(), 60);
}

TEST_F(Kineto, EndsARangeThatWasLeftOpenWithItsStep) {
  Read(
      {StepMarker(1, 0, 100), SpanText("cpu_op", "add", 70, 20),
       SpanText("user_annotation", "update", 60, 900, R"("finished": false)")});
  EXPECT_EQ(SelfTimes(steps_, kHost), (Times{{"update", 20}, {"add", 20}}));
}

TEST_F(Kineto, NestsEqualTimesByTheOrderOfTheirIds) {
  Read({SpanText("cpu_op", "inner", 10, 5, R"("External id": 2)"),
        SpanText("cpu_op", "outer", 10, 5, R"("External id": 1)")});
  EXPECT_EQ(SelfTimes(steps_, kHost), (Times{{"outer", 0}, {"inner", 5}}));
}

TEST_F(Kineto, MergesOnlyAnOnlyChildWithItsParentsName) {
  Read({SpanText("cpu_op", "a", 0, 30), SpanText("cpu_op", "a", 1, 20),
        SpanText("cpu_op", "a", 2, 10), SpanText("cpu_op", "b", 40, 30),
        SpanText("cpu_op", "b", 41, 5), SpanText("cpu_op", "c", 50, 5)});
  EXPECT_EQ(Row(kHost, "a").occurrences(), 1);
  EXPECT_EQ(Row(kHost, "a").total_time_us(), 30);
  EXPECT_EQ(Row(kHost, "b").occurrences(), 2);
  EXPECT_EQ(Row(kHost, "b").total_time_us(), 35);
}

TEST_F(Kineto, ChargesKernelsToTheInnermostOp) {
  Read({SpanText("cpu_op", "aten::linear", 0, 20),
        SpanText("cpu_op", "aten::addmm", 1, 10), Call(2, 1), Call(4, 2),
        Call(6, 3), Call(8, 4),
        OnDevice("kernel", "gemm", 30, 7,
                 absl::StrCat(Ids(1), R"(, "grid": [4, 2, 1],
                     "block": [128, 1, 1], "registers per thread": 32)")),
        Kernel("reduce", 40, 3, 2),
        OnDevice("gpu_memset", "Memset (Device)", 50, 1, Ids(3)),
        OnDevice("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 60, 5,
                 Ids(4))});
  EXPECT_EQ(
      SelfTimes(steps_, kDevice),
      (Times{{"aten::addmm", 11}, {"Memcpy HtoD (Pinned -> Device)", 5}}));
  EXPECT_EQ(Row(kDevice, "aten::addmm").occurrences(), 1);
  EXPECT_EQ(Row(kDevice, "aten::addmm").kind(), v1::OP_KIND_COMPUTE);
  const v1::OpRow copy = Row(kDevice, "Memcpy HtoD (Pinned -> Device)");
  EXPECT_EQ(copy.type(), "MemcpyHToD");
  EXPECT_EQ(copy.kind(), v1::OP_KIND_COPY);

  const auto kernels = KernelTable({}, steps_.Build()).value();
  ASSERT_EQ(kernels.rows_size(), 2);
  const v1::KernelRow& gemm = kernels.rows(0);
  EXPECT_EQ(gemm.kernel(), "gemm");
  EXPECT_EQ(gemm.op_name(), "aten::addmm");
  EXPECT_THAT(gemm.grid(), ElementsAre(4, 2, 1));
  EXPECT_THAT(gemm.block(), ElementsAre(128, 1, 1));
  EXPECT_EQ(gemm.registers_per_thread(), 32);
  EXPECT_TRUE(gemm.tensor_core_eligible());
}

TEST_F(Kineto, CountsAMemsetWithoutKernelsAsACopy) {
  Read({SpanText("cpu_op", "aten::zero_", 0, 5), Call(1, 1),
        OnDevice("gpu_memset", "Memset (Device)", 10, 2, Ids(1))});
  EXPECT_EQ(SelfTimes(steps_, kDevice), (Times{{"Memset (Device)", 2}}));
  EXPECT_EQ(Row(kDevice, "Memset (Device)").kind(), v1::OP_KIND_COPY);
}

TEST_F(Kineto, MakesNoStepOfTheProfilersLastWait) {
  Read({StepMarker(1, 0, 100), SpanText("cpu_op", "a", 1, 5),
        StepMarker(2, 100, 3),
        SpanText("cuda_runtime", "cudaDeviceSynchronize", 110, 7)});
  const v1::GetSummaryResponse summary = Summary(steps_.Build());
  EXPECT_EQ(summary.steps(), 1);
  EXPECT_EQ(summary.traced_step_time().avg_us(), 100);
  EXPECT_EQ(Row(kHost, "cudaDeviceSynchronize").self_time_us(), 7);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_TRAILING_STEP_DROPPED), 1);
}

TEST_F(Kineto, ReadsTheSpellingsOf2021) {
  Read({R"({"ph": "X", "cat": "Operator", "name": "ProfilerStep#5", "pid": 9,
            "tid": "9", "ts": 1623142623000000, "dur": 50})",
        R"({"ph": "X", "cat": "Operator", "name": "aten::mm", "pid": 9,
            "tid": "9", "ts": 1623142623000001, "dur": 9, "args": {
            "Input dims": [[2, 3], [3, 5]], "Input type": ["float", "float"]}})",
        R"({"ph": "X", "cat": "Runtime", "name": "cudaLaunchKernel", "pid": 9,
            "tid": 9, "ts": 1623142623000002, "dur": 4,
            "args": {"correlation": 8}})",
        R"({"ph": "X", "cat": "Kernel", "name": "sgemm", "pid": 0,
            "tid": "stream 7", "ts": 1623142623000020, "dur": 6,
            "args": {"device": 0, "correlation": 8}})"});
  EXPECT_EQ(SelfTimes(steps_, kHost),
            (Times{{"aten::mm", 5}, {"cudaLaunchKernel", 4}}));
  EXPECT_EQ(SelfTimes(steps_, kDevice), (Times{{"aten::mm", 6}}));
  EXPECT_EQ(Row(kDevice, "aten::mm").flops(), 2 * 2 * 3 * 5);
}

TEST_F(Kineto, TrustsAnExternalIdOnlyIfItIsNoCorrelation) {
  Read({SpanText("cpu_op", "aten::add", 0, 5, R"("External id": 3)"),
        Kernel("linked", 10, 2, /*correlation=*/90, /*external_id=*/3),
        Kernel("void ns::lost<int>(int)", 20, 4, 3, 3)});
  EXPECT_EQ(SelfTimes(steps_, kDevice),
            (Times{{"aten::add", 2}, {"void ns::lost<int>(int)", 4}}));
  EXPECT_EQ(Row(kDevice, "void ns::lost<int>(int)").type(), "ns::lost");
}

TEST_F(Kineto, LinksDriverCallsAndCallsThatOutlastTheirOp) {
  Read({SpanText("cpu_op", "triton_", 0, 5),
        SpanText("cuda_driver", "cuLaunchKernel", 4, 3, Ids(1)),
        Kernel("triton_poi_0", 10, 2, 1)});
  EXPECT_EQ(SelfTimes(steps_, kDevice), (Times{{"triton_", 2}}));
}

TEST_F(Kineto, NeverCountsAnAnnotationAsDeviceTime) {
  Read({StepMarker(1, 0, 100), SpanText("user_annotation", "forward", 1, 40),
        Call(2, 1), SpanText("cpu_op", "Custom", 10, 20),
        SpanText("user_annotation", "inside", 11, 10), Call(12, 2),
        Kernel("bare", 50, 3, 1), Kernel("wrapped", 60, 4, 2),
        OnDevice("gpu_user_annotation", "forward", 50, 14, ""),
        OnDevice("gpu_user_annotation", "ProfilerStep#1", 50, 14, ""),
        OnDevice("cuda_sync", "Stream Sync", 50, 30, Ids(2)),
        SpanText("python_function", "train.py(3): step", 0, 99),
        SpanText("Trace", "PyTorch Profiler (0)", 0, 999)});
  EXPECT_EQ(SelfTimes(steps_, kDevice), (Times{{"bare", 3}, {"Custom", 4}}));
  EXPECT_EQ(Row(kHost, "forward").self_time_us(), 19);
  EXPECT_EQ(TableOf(steps_).steps(), 1);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_RUNTIME_EVENTS_SKIPPED), 3);
}

TEST_F(Kineto, GivesAKernelToTheStepOfItsLaunch) {
  Read({StepMarker(1, 0, 10), SpanText("cpu_op", "a", 1, 5), Call(2, 1),
        StepMarker(2, 10, 40), SpanText("cpu_op", "b", 11, 5),
        Kernel("late", 20, 10, 1)});
  const v1::GetSummaryResponse summary = Summary(steps_.Build());
  EXPECT_EQ(summary.steps(), 2);
  EXPECT_EQ(summary.traced_step_time().max_us(), 30);
  EXPECT_EQ(summary.traced_step_time().min_us(), 20);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_JOINED_BY_TIME), 0);
}

TEST_F(Kineto, GivesCollectivesAndInputTheirKinds) {
  Read({StepMarker(1, 0, 100),
        SpanText("user_annotation",
                 "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__",
                 0, 20),
        SpanText("cpu_op", "record_param_comms", 30, 10),
        SpanText("user_annotation", "nccl:all_reduce", 31, 8), Call(32, 1),
        SpanText("user_annotation", "gloo:broadcast", 50, 5, "", /*tid=*/2),
        Kernel("ncclDevKernel_AllReduce(ncclDevComm*)", 40, 30, 1)});
  EXPECT_EQ(Row(kDevice, "nccl:all_reduce").kind(), v1::OP_KIND_COMMUNICATION);
  EXPECT_EQ(Row(kHost, "gloo:broadcast").kind(), v1::OP_KIND_COMMUNICATION);
  const v1::Breakdown breakdown = Summary(steps_.Build()).breakdown();
  EXPECT_EQ(breakdown.communication_us(), 30);
  EXPECT_EQ(breakdown.input_us(), 20);
  EXPECT_EQ(breakdown.compute_us(), 0);
}

TEST_F(Kineto, CountsFlopsOnceWhereTheTimeIsSpent) {
  constexpr std::string_view kShapes = R"(
      "Input Dims": [[1, 3, 8, 8], [4, 3, 3, 3], [], [], [], [], [], [], []],
      "Input type": ["float", "float"], "Concrete Inputs":
      ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "False", "[0, 0]", "1"])";
  Read({SpanText("cpu_op", "aten::convolution", 0, 30, kShapes),
        SpanText("cpu_op", "aten::_convolution", 1, 28, kShapes),
        SpanText("cpu_op", "aten::cudnn_convolution", 2, 10, kShapes),
        Call(3, 1),
        SpanText("cpu_op", "aten::add_", 15, 5,
                 R"("Input Dims": [[9], [9]], "Input type": ["int", "int"])"),
        Call(16, 2), Kernel("conv", 40, 5, 1), Kernel("add", 50, 9, 2)});
  constexpr int kFlops = 2 * (4 * 6 * 6) * (3 * 3 * 3);
  EXPECT_EQ(Row(kDevice, "aten::cudnn_convolution").flops(), kFlops);
  EXPECT_EQ(Summary(steps_.Build()).flops_per_step(), kFlops);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_COST_UNKNOWN), 0);
}

TEST_F(Kineto, NotesAHeavyOpWithoutAFormula) {
  constexpr std::string_view kShapes =
      R"("Input Dims": [[64]], "Input type": ["float"])";
  Read({SpanText("cpu_op", "aten::fft_rfft", 0, 9, kShapes),
        SpanText("cpu_op", "aten::_fft_r2c", 1, 7, kShapes),
        SpanText("cpu_op", "aten::view", 10, 1, kShapes)});
  EXPECT_FALSE(Row(kHost, "aten::_fft_r2c").has_flops());
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_COST_UNKNOWN), 1);
}

TEST_F(Kineto, NotesShapesThatGiveNoFlops) {
  Read({SpanText("cpu_op", "aten::mm", 0, 5),
        SpanText("cpu_op", "aten::mm", 10, 5,
                 R"("Input Dims": [[2, 3], [4, 5]],
                    "Input type": ["float", "float"])")});
  EXPECT_FALSE(Row(kHost, "aten::mm").has_flops());
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_COST_UNKNOWN), 1);
}

TEST_F(Kineto, ChargesMemoryAndFindsEachAllocatorsPeak) {
  Read({SpanText("user_annotation", "outer", 0, 50),
        SpanText("cpu_op", "inner", 10, 20), Allocation(5, R"("Bytes": 7)"),
        Allocation(11, R"("Bytes": 100)"), Allocation(12, R"("Bytes": -100)"),
        Allocation(13, R"("Bytes": 40, "Total Allocated": 1040,
                          "Device Type": 1, "Device Id": 2)")});
  EXPECT_EQ(Row(kHost, "outer").allocated_bytes(), 7);
  EXPECT_EQ(Row(kHost, "inner").allocated_bytes(), 140);
  EXPECT_EQ(Row(kHost, "inner").peak_bytes(), 100);
  Times peaks;
  const v1::GetSummaryResponse summary = Summary(steps_.Build());
  for (const v1::AllocatorSummary& allocator : summary.allocators())
    peaks[allocator.name()] = allocator.avg_peak_bytes();
  EXPECT_EQ(peaks, (Times{{"cpu", 107}, {"cuda:2", 1040}}));
}

TEST_F(Kineto, CountsOnlyTheCpuBlocksOfItsOwnTrace) {
  // The total holds 5000 bytes of earlier traces. 30 of them are still in use.
  Read({SpanText("cpu_op", "a", 0, 50),
        Allocation(1, R"("Bytes": 100, "Addr": 16, "Total Allocated": 5100)"),
        Allocation(2, R"("Bytes": -30, "Addr": 32, "Total Allocated": 5070)"),
        Allocation(3, R"("Bytes": 20, "Addr": 32, "Total Allocated": 5090)"),
        Allocation(4, R"("Bytes": -100, "Addr": 16, "Total Allocated": 4990)"),
        Allocation(5, R"("Bytes": 90, "Addr": 48, "Total Allocated": 5080)")});
  const v1::GetSummaryResponse summary = Summary(steps_.Build());
  ASSERT_EQ(summary.allocators_size(), 1);
  EXPECT_EQ(summary.allocators(0).avg_peak_bytes(), 100 + 20);
}

TEST_F(Kineto, NotesWhatItRepairsOrDrops) {
  Read({SpanText("cpu_op", "a\xFFz", 0, 5), SpanText("cpu_op", "back", 9, -1),
        SpanText("cpu_op", "", 9, 1),
        R"({"ph": "X", "cat": "cpu_op", "name": "timeless", "dur": 1})",
        Allocation(1, R"("Bytes": "many")")});
  EXPECT_EQ(SelfTimes(steps_, kHost), (Times{{"a\uFFFDz", 5}}));
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_NAME_REPAIRED), 1);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_NEGATIVE_DURATION), 1);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_UNREADABLE_EVENT), 3);
  EXPECT_EQ(Noted(steps_, v1::NOTE_CODE_NO_STEP_MARKERS), 1);
}

TEST(KinetoHeader, GivesTheRankTheHostAndTheDeviceInUse) {
  const std::vector<Trace> traces =
      ReadKineto(TraceText({OnDevice("kernel", "k", 0, 1, R"("device": 1)")},
                           R"("distributedInfo": {"rank": 3}, "host_name": "n7",
          "deviceProperties": [{"id": 0, "name": "Other"},
            {"id": 1, "name": "NVIDIA A100", "computeMajor": 8,
             "computeMinor": 0, "numSms": 108}],)"),
                 {})
          .value();
  EXPECT_EQ(traces.at(0).origin.rank, 3);
  EXPECT_EQ(traces.at(0).origin.host, "n7");
  v1::DeviceProperties device;
  ASSERT_TRUE(device.ParseFromString(traces.at(0).origin.device));
  EXPECT_EQ(device.model(), "NVIDIA A100");
  EXPECT_EQ(device.num_cores(), 108);
  EXPECT_EQ(device.environment().at("architecture"), "8.0");
}

TEST(KinetoHeader, KnowsAnAmdGpuWithoutAName) {
  const std::vector<Trace> traces =
      ReadKineto(TraceText({Kernel("k", 0, 1, 1)}, R"("deviceProperties": [
          {"id": 0, "name": "", "computeMajor": 9, "warpSize": 64}],)"),
                 {})
          .value();
  v1::DeviceProperties device;
  ASSERT_TRUE(device.ParseFromString(traces.at(0).origin.device));
  EXPECT_EQ(device.vendor(), "AMD");
}

TEST(KinetoLimits, RefuseTooManyEventsBeforeTheEnd) {
  const std::string text = TraceText({Call(0, 1), Call(1, 2), Call(2, 3)});
  EXPECT_TRUE(ReadKineto(text, {.max_trace_events = 3}).ok());
  const absl::Status status =
      ReadKineto(text + "broken", {.max_trace_events = 2}).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted);
  EXPECT_THAT(status.message(), HasSubstr("--max-trace-events"));
}

}  // namespace
}  // namespace stepscope
