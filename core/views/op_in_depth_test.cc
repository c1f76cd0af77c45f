// The views of shapes, kernels and FLOPs, and the summary that adds them up.
#include "core/views/op_in_depth.h"

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/kernel_table.h"
#include "core/views/outputs.h"
#include "core/views/summary.h"
#include "core/views/test_util.h"
#include "core/views/tf_stats.h"
#include "gtest/gtest.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

using Strings = std::vector<std::string>;
using FlopsByOp = std::map<std::string, double>;

v1::GetOpRequest OpRequest(std::string_view name) {
  v1::GetOpRequest request;
  request.set_name(name);
  return request;
}

v1::GetOpResponse OpOf(const AggregateBuilder& steps, std::string_view name) {
  return OpInDepth(OpRequest(name), steps.Build(), steps).value();
}

std::string Text(const v1::TensorInfo& tensor) {
  return absl::StrCat(
      tensor.dtype(), "[",
      tensor.unknown_rank() ? "?" : absl::StrJoin(tensor.dims(), ","), "]");
}

// Every matrix multiply and convolution, with 0 for one that lacks FLOPs.
FlopsByOp ContractionFlops(const v1::GetOpTableResponse& table) {
  FlopsByOp flops;
  for (const v1::OpRow& row : table.rows()) {
    if (absl::StrContains(row.type(), "MatMul") ||
        absl::StrContains(row.type(), "Conv"))
      flops[row.name()] = row.flops();
  }
  return flops;
}

// A multiply and its two gradients each take 2MNK. The forward op is fused with
// what follows it, and takes that name.
void AddMatMul(const std::string& op, const std::string& forward, double m,
               double k, double n, FlopsByOp& flops) {
  for (const std::string& name : {forward, "gradients/" + op + "_grad/MatMul",
                                  "gradients/" + op + "_grad/MatMul_1"}) {
    flops[name] += 2 * m * k * n;
  }
}

void ExpectFlopsPerStep(std::string_view recorded, FlopsByOp expected) {
  AggregateBuilder steps;
  const auto table = TableOf(steps.AddRecorded(recorded));
  for (auto& [name, flops] : expected) flops *= table.steps();
  EXPECT_EQ(ContractionFlops(table), expected);
  EXPECT_FALSE(NoteCount(table.notes(), v1::NOTE_CODE_BROKEN_GRAPH));
}

TEST(Flops, OfTheMlpFollowItsLayers) {
  FlopsByOp expected;
  AddMatMul("fc1/MatMul", "Relu", 32, 64, 128, expected);
  AddMatMul("fc2/MatMul", "Relu_1", 32, 128, 64, expected);
  AddMatMul("logits/MatMul", "logits/BiasAdd", 32, 64, 10, expected);
  expected.erase("gradients/fc1/MatMul_grad/MatMul");  // The input needs none.
  ExpectFlopsPerStep("mlp", expected);
}

TEST(Flops, OfTheConvnetFollowItsLayers) {
  FlopsByOp expected;
  const auto add_conv = [&](const std::string& block, double side, double in,
                            double out) {
    const std::string gradient =
        "gradients/" + block + "/Conv2D_grad/Conv2DBackprop";
    for (const std::string& name :
         {block + "/Conv2D", gradient + "Filter", gradient + "Input"}) {
      expected[name] = 2 * 16 * side * side * 3 * 3 * in * out;
    }
  };
  add_conv("block0", 32, 3, 16);
  add_conv("block1", 16, 16, 32);
  add_conv("block2", 8, 32, 64);
  expected.erase("gradients/block0/Conv2D_grad/Conv2DBackpropInput");
  AddMatMul("logits/MatMul", "logits/BiasAdd", 16, 4 * 4 * 64, 10, expected);
  ExpectFlopsPerStep("convnet", expected);
}

TEST(Flops, OfTheTransformerFollowItsLayers) {
  constexpr double kLength = 64;
  constexpr double kTokens = 8 * kLength;
  constexpr double kWidth = 128;
  constexpr double kHeads = 4;
  FlopsByOp expected;
  for (int i = 0; i < 6; ++i) {
    const std::string layer = absl::StrCat("layer_", i);
    for (const std::string_view part : {"query", "key", "value", "output"}) {
      const std::string dense = absl::StrCat(layer, "/attention/", part);
      AddMatMul(dense + "/MatMul", dense + "/BiasAdd", kTokens, kWidth, kWidth,
                expected);
    }
    for (const std::string& op :
         {layer + "/attention/MatMul", layer + "/attention/MatMul_1"}) {
      AddMatMul(op, op, kHeads * kTokens, kWidth / kHeads, kLength, expected);
    }
    AddMatMul(layer + "/ffn/expand/MatMul", layer + "/ffn/Relu", kTokens,
              kWidth, 4 * kWidth, expected);
    AddMatMul(layer + "/ffn/contract/MatMul", layer + "/ffn/contract/BiasAdd",
              kTokens, 4 * kWidth, kWidth, expected);
  }
  AddMatMul("logits/MatMul", "logits/BiasAdd", kTokens, kWidth, 1000, expected);
  ExpectFlopsPerStep("transformer", expected);
}

TEST(Flops, OfALoopFollowItsChangingShapes) {
  constexpr std::pair<double, double> kBatchAndLength[] = {
      {8, 6}, {16, 10}, {4, 4}, {8, 12}, {32, 6}, {5, 8}};
  const std::string cell = "rnn/while/body/_1/MatMul";
  const std::string gradient =
      "gradients/rnn/while_grad/rnn/while_grad/body/_73/gradients/MatMul_grad/"
      "MatMul";
  FlopsByOp expected;
  for (const auto& [batch, length] : kBatchAndLength) {
    AddMatMul("logits/MatMul", "logits/BiasAdd", batch, 32, 5, expected);
    for (const std::string& name : {cell, gradient, gradient + "_1"})
      expected[name] += length * 2 * batch * 48 * 32;
  }
  AggregateBuilder steps;
  const auto table = TableOf(steps.AddRecorded("rnn_loop"));
  EXPECT_EQ(ContractionFlops(table), expected);
  EXPECT_TRUE(NoteCount(table.notes(), v1::NOTE_CODE_SHAPES_CHANGED));
  EXPECT_EQ(RowNamed(table, cell).shape_changes(), 10 + 4 + 6 + 8);

  const auto op = OpOf(steps, cell);
  EXPECT_EQ(op.description(), "[Op=MatMul, input_shapes=[[8,48][48,32]]");
  EXPECT_EQ(op.shape_changes().dimension(), 10 + 4 + 6 + 8);
  Strings shapes;
  for (const v1::OutputShapes& entry : op.shapes())
    shapes.push_back(
        absl::StrCat(entry.occurrences(), " ", Text(entry.outputs(0))));
  EXPECT_EQ(shapes,
            (Strings{"18 float[8,32]", "10 float[16,32]", "8 float[5,32]",
                     "6 float[32,32]", "4 float[4,32]"}));
}

// y = x * w, of 100 x 100 floats: 2,000,000 FLOPs and 120,000 bytes.
std::string MatMulStep(int64_t us) {
  const std::string square = OutputText({100, 100});
  return LaneText({{"x", 0, "Op", "", square},
                   {"w", 0, "Op", "", square},
                   {"y", us, "MatMul", "x, w", square},
                   {"rest", us}});
}

Aggregate OnDevice(Aggregate aggregate, std::string_view device) {
  aggregate.device = std::make_shared<v1::DeviceProperties>(
      FromText<v1::DeviceProperties>(device));
  return aggregate;
}

TEST(Roofline, RatesAreOverTheTimeOfCostedExecutions) {
  AggregateBuilder steps;
  steps.AddText(MatMulStep(10))
      .AddText(LaneText({{"y", 30, "MatMul", "x, w", OutputText({-1, -1})}}));
  const auto table = TableOf(steps);
  const v1::OpRow& row = table.rows(0);
  EXPECT_EQ(row.flops(), 2e6);
  EXPECT_EQ(row.bytes_accessed(), 120'000);
  EXPECT_DOUBLE_EQ(row.gflops_per_second(), 2e6 / 20e-6 / 1e9);
  EXPECT_DOUBLE_EQ(row.memory_gb_per_second(), 120'000 / 20e-6 / 1e9);
  EXPECT_DOUBLE_EQ(row.flops_per_byte(), 2e6 / 120'000);
  EXPECT_EQ(row.bound_by(), "Unknown");
  EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_COST_ESTIMATED), 1);
  // Too much of the whole device's work is unknown.
  EXPECT_FALSE(TableOf(steps, "group_by: GROUP_BY_DEVICE").rows(0).has_flops());
}

TEST(Roofline, PeaksApplyToTheSideThatTheDeviceDescribes) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddText(MatMulStep(10)).Build();
  const auto bound_by = [&](std::string_view device) {
    const auto stats = TfStats(OnDevice(
        aggregate, absl::StrCat("peak_memory_gb_per_second: 100 ", device)));
    const v1::TfStatsRecord& record = stats.without_idle().tf_stats_record(1);
    EXPECT_EQ(record.measured_flop_rate(), 200);
    return absl::StrCat(stats.device_type(), " ", record.bound_by());
  };
  // The op does 16.7 FLOPs a byte.
  EXPECT_EQ(bound_by("type: 'CPU' peak_gflops_per_second: 1600"),
            "CPU Compute");
  EXPECT_EQ(bound_by("peak_gflops_per_second: 1700"), "CPU Memory");
  EXPECT_EQ(bound_by("type: 'GPU' peak_gflops_per_second: 1600"),
            "GPU Unknown");
}

TEST(Roofline, AGpuOpIsChargedOnceAndOnItsDevice) {
  const std::string square = OutputText({100, 100});
  AggregateBuilder steps;
  steps.AddText(
      LaneText({{"x", 0, "Op", "", square}, {"y", 1, "MatMul", "x, x", square}},
               "/job:a/replica:0/task:0/device:GPU:0") +
      LaneText({{"y:MatMul", 20, ""}}, "/device:GPU:0/stream:all"));
  const Aggregate aggregate =
      OnDevice(steps.Build(),
               "peak_gflops_per_second: 400 peak_memory_gb_per_second: 100");
  const auto op = OpInDepth(OpRequest("y"), aggregate, steps).value();
  ASSERT_EQ(op.sides_size(), 2);
  EXPECT_EQ(op.sides(0).row().gflops_per_second(), 100);
  EXPECT_EQ(op.sides(0).row().bound_by(), "Compute");
  EXPECT_FALSE(op.sides(0).row().has_tensor_core_utilization());
  EXPECT_FALSE(op.sides(1).row().has_flops());
  ASSERT_EQ(op.shapes_size(), 1);
  EXPECT_EQ(op.shapes(0).occurrences(), 1);
  EXPECT_EQ(Text(op.shapes(0).outputs(0)), "float[100,100]");
  EXPECT_EQ(Summary(aggregate).flop_utilization(), 0.25);
}

TEST(Roofline, BrokenInputsGiveNotesAndTimesStillCount) {
  constexpr int64_t kHuge = int64_t{1} << 40;
  AggregateBuilder steps;
  steps.AddGraph(GraphBytes(
      "node { name: 'dangling' op: 'MatMul' input: 'gone' input: 'x:y' }"));
  steps.AddText(LaneText(
      {{"x", 0, "Op", "", OutputText({kHuge, kHuge})},
       {"slot", 0, "Op", "", OutputText({2, 2}, 7)},
       {"dangling", 5, "", "", MemoryText(1)},
       {"bad_slot", 5, "MatMul", "slot, slot", MemoryText(1)},
       {"overflow", 5, "MatMul", "x, x", OutputText({kHuge, kHuge})}}));
  const auto table = TableOf(steps);
  for (const std::string_view name : {"dangling", "bad_slot", "overflow"}) {
    const v1::OpRow& row = RowNamed(table, name);
    EXPECT_EQ(row.type(), "MatMul");
    EXPECT_EQ(row.self_time_us(), 5);
    EXPECT_FALSE(row.has_flops()) << name;
  }
  EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_BROKEN_GRAPH), 2);
  EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_BAD_OUTPUT), 1);
  EXPECT_EQ(NoteCount(table.notes(), v1::NOTE_CODE_COST_UNKNOWN), 3);
  EXPECT_EQ(OpOf(steps, "dangling").description(),
            "[Op=MatMul, input_shapes=[<unknown><unknown>]");
}

TEST(OpInDepth, CountsEachShapeChangeUnderItsFirstCause) {
  AggregateBuilder steps({.max_outputs_per_op = 5});
  const std::string second = OutputText({7}, 1);
  for (const std::string& outputs :
       {OutputText({2}) + second, OutputText({2}) + second, OutputText({2}),
        OutputText({3}) + OutputText({7}, 1, "DT_HALF"),
        OutputText({3, 1}) + second, OutputText({3}) + second,
        OutputText({3}) + second, OutputText({3}) + second,
        OutputText({4}) + second}) {
    steps.AddText(LaneText({{"a", 1, "Op", "", outputs}}));
  }
  const auto op = OpOf(steps, "a");
  EXPECT_EQ(op.shape_changes().output_count(), 1);
  EXPECT_EQ(op.shape_changes().dtype(), 1);
  EXPECT_EQ(op.shape_changes().rank(), 1);
  EXPECT_EQ(op.shape_changes().dimension(), 3);
  EXPECT_EQ(op.shape_changes().unlisted(), 1);
  EXPECT_EQ(op.sides(0).row().shape_changes(), 7);
  ASSERT_EQ(op.shapes_size(), 5);
  EXPECT_EQ(op.shapes(0).occurrences(), 2);
  EXPECT_EQ(op.shapes(1).occurrences(), 3);
  EXPECT_EQ(ListOutputs({}, steps.Build()).value().ops(0).shape_changes(), 7);
}

TEST(OpInDepth, TakesInputsFromProducersAndThenTheGraph) {
  AggregateBuilder steps;
  steps.AddGraph(GraphBytes(R"(node { name: 'fed' op: 'Placeholder'
      attr { key: 'dtype' value { type: DT_INT32 } }
      attr { key: 'shape' value { shape { dim { size: 9 } } } } })"));
  steps.AddText(
      LaneText({{"pair", 1, "Split", "", OutputText({1}) + OutputText({2}, 1)},
                {"branch", 1, "Switch", "", OutputText({3}, 1)},
                {"a", 1, "Op", "pair:1, branch:1, fed, pair:5, ^pair"}}));
  const auto op = OpOf(steps, "a");
  Strings inputs;
  for (const v1::OpInput& input : op.inputs())
    inputs.push_back(input.name() + " " + Text(input.tensor()));
  EXPECT_EQ(inputs, (Strings{"pair:1 float[2]", "branch:1 float[3]",
                             "fed int32[9]", "pair:5 INVALID[?]"}));

  const auto page =
      ListOutputs(FromText<v1::ListOutputsRequest>("page_size: 2"),
                  steps.Build())
          .value();
  ASSERT_EQ(NamesOf(page.ops()), (Strings{"pair", "branch"}));
  EXPECT_EQ(page.ops(0).type(), "Split");
  EXPECT_EQ(Text(page.ops(0).outputs(1)), "float[2]");
  EXPECT_FALSE(page.next_page_token().empty());
}

TEST(OpInDepth, ShowsTheSpreadOverTimeAndWorkers) {
  std::vector<Node> nodes;
  for (int64_t us = 0; us <= 1000; ++us) nodes.push_back({"a", us});
  AggregateBuilder steps;
  steps.AddText(LaneText({{"a", 4}}), "fast")
      .AddText(LaneText({{"b", 1}}), "fast");
  steps.AddText(LaneText({{"b", 1}}), "other").AddText(LaneText(nodes), "slow");
  const auto op = OpOf(steps, "a");
  const v1::OpDetail& host = op.sides(0);
  EXPECT_DOUBLE_EQ(host.row().self_time_fraction(), 500'504.0 / 500'506);
  EXPECT_EQ(host.devices(0), kCpu);
  ASSERT_EQ(host.workers_size(), 2);
  EXPECT_EQ(host.workers(0).worker(), "slow");
  EXPECT_EQ(host.workers(0).time().count(), 1001);
  EXPECT_EQ(host.workers(1).self_time_per_step_us(), 2);

  EXPECT_GE(host.histogram_size(), 10);
  EXPECT_LE(host.histogram_size(), 17);
  nodes.push_back({"a", 4});
  uint64_t counted = 0;
  for (const v1::TimeBucket& bucket : host.histogram()) {
    uint64_t inside = 0;
    for (const Node& node : nodes)
      inside +=
          node.us >= bucket.min_us() && node.us <= bucket.max_us() ? 1 : 0;
    EXPECT_EQ(bucket.count(), inside);
    counted += bucket.count();
  }
  EXPECT_EQ(counted, nodes.size());
}

TEST(OpInDepth, ListsTheWorkersThatFit) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddText(LaneText({{"a"}})).Build();
  const auto op =
      OpInDepth(OpRequest("a"), aggregate, [&](WorkerVisitor visit) {
        const std::string run(256, 'r');
        for (int i = 0; i < 15'000; ++i) visit(run, absl::StrCat(i), aggregate);
        return absl::OkStatus();
      }).value();
  EXPECT_LE(op.ByteSizeLong(), kGrpcDefaultLimitBytes);
  EXPECT_EQ(NoteCount(op.notes(), v1::NOTE_CODE_REPLY_CUT),
            15'000 - op.sides(0).workers_size());
}

TEST(OpInDepth, SuggestsNamesForAnUnknownOp) {
  AggregateBuilder steps;
  steps.AddGpuExample();
  const absl::Status status =
      OpInDepth(OpRequest("dense/matmul"), steps.Build(), steps).status();
  EXPECT_TRUE(absl::IsNotFound(status));
  EXPECT_TRUE(absl::StrContains(status.message(), ": dense/MatMul")) << status;
}

TEST(KernelTable, RanksTheWorkedExamplesKernels) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddGpuExample().AddGpuExample().Build();
  const auto table = KernelTable({}, aggregate).value();
  ASSERT_EQ(table.rows_size(), 3);
  const v1::KernelRow& gemm = table.rows(0);
  EXPECT_EQ(gemm.kernel(), "volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn");
  EXPECT_EQ(gemm.op_name(), "dense/MatMul");
  EXPECT_EQ(absl::StrJoin(gemm.grid(), ","), "4,4,1");
  EXPECT_EQ(absl::StrJoin(gemm.block(), ","), "128,1,1");
  EXPECT_EQ(gemm.registers_per_thread(), 254);
  EXPECT_EQ(gemm.static_shared_bytes(), 32768);
  EXPECT_FALSE(gemm.has_dynamic_shared_bytes());
  EXPECT_EQ(gemm.occurrences(), 2);
  EXPECT_EQ(gemm.total_time_us(), 450);
  EXPECT_EQ(gemm.avg_time_us(), 225);
  EXPECT_TRUE(gemm.uses_tensor_cores());
  EXPECT_FALSE(table.rows(1).tensor_core_eligible());

  const auto filtered =
      KernelTable(FromText<v1::GetKernelTableRequest>("name_filter: 'splitK'"),
                  aggregate)
          .value();
  ASSERT_EQ(filtered.rows_size(), 1);
  EXPECT_EQ(filtered.rows(0).rank(), 3);
  EXPECT_DOUBLE_EQ(filtered.rows(0).time_fraction(), 75.0 / 500);
  EXPECT_FALSE(filtered.rows(0).uses_tensor_cores());
  EXPECT_TRUE(filtered.rows(0).tensor_core_eligible());
  EXPECT_EQ(OpOf(steps, "dense/MatMul").kernels_size(), 2);
}

TEST(Summary, BreaksDownTheWorkedExample) {
  AggregateBuilder steps;
  steps.AddGraph(GraphBytes(
      "node { name: 'input' } node { name: 'count' } node { name: 'pruned' }"));
  const auto summary = Summary(steps.AddGpuExample().AddGpuExample().Build());
  EXPECT_EQ(summary.steps(), 2);
  EXPECT_EQ(summary.last_step_time().seconds(), 1);
  EXPECT_EQ(summary.step_time().avg_us(), 1000);
  EXPECT_EQ(summary.breakdown().compute_us(), 400);
  EXPECT_EQ(summary.breakdown().copy_us(), 100);
  // The GPU has nothing to do while its host reads the input.
  EXPECT_EQ(summary.breakdown().input_us(), 100);
  EXPECT_EQ(summary.breakdown().idle_us(), 400);
  EXPECT_EQ(summary.host_time_per_step_us(), 220);
  EXPECT_EQ(summary.device_time_per_step_us(), 600);
  EXPECT_EQ(summary.allocated_bytes_per_step(), 1 << 20);
  EXPECT_EQ(summary.ops_observed(), 5);
  EXPECT_EQ(summary.ops_defined(), 3);
  EXPECT_EQ(summary.ops_never_run(), 1);
  EXPECT_EQ(summary.ops_missing_from_graph(), 3);
  EXPECT_EQ(summary.device_type(), "GPU");
  EXPECT_FALSE(summary.has_flops_per_step());
  EXPECT_FALSE(NoteCount(summary.notes(), v1::NOTE_CODE_PEAKS_UNKNOWN));
}

TEST(Summary, SetsAchievedAgainstPeak) {
  AggregateBuilder steps;
  const Aggregate aggregate = steps.AddText(MatMulStep(10)).Build();
  const auto plain = Summary(aggregate);
  EXPECT_EQ(plain.flops_per_step(), 2e6);
  EXPECT_DOUBLE_EQ(plain.achieved_gflops_per_second(), 2e6 / 20e-6 / 1e9);
  EXPECT_FALSE(plain.has_flop_utilization() || plain.has_ops_defined() ||
               plain.has_device_time_per_step_us());
  EXPECT_TRUE(NoteCount(plain.notes(), v1::NOTE_CODE_PEAKS_UNKNOWN));

  const auto described = Summary(OnDevice(
      aggregate, "peak_gflops_per_second: 500 peak_memory_gb_per_second: 50"));
  EXPECT_DOUBLE_EQ(described.flop_utilization(), 0.2);
  EXPECT_EQ(described.peak_memory_gb_per_second(), 50);
  EXPECT_TRUE(described.notes().empty());
}

TEST(Summary, ShowsAnAllocatorsTrend) {
  AggregateBuilder steps;
  EXPECT_FALSE(Summary(steps.Build()).has_first_step_time());
  for (const int64_t bytes : {1000, 1300, 1200})
    steps.AddText(LaneText({{"a", 1, "Op", "", MemoryText(bytes)}}));
  const auto summary = Summary(steps.Build());
  ASSERT_EQ(NamesOf(summary.allocators()), Strings{"cpu"});
  const v1::AllocatorSummary& cpu = summary.allocators(0);
  EXPECT_EQ(cpu.task(), "/job:a/replica:0/task:0");
  EXPECT_EQ(cpu.first_peak_bytes(), 1000);
  EXPECT_EQ(cpu.max_peak_bytes(), 1300);
  EXPECT_EQ(cpu.newest_peak_bytes(), 1200);
  EXPECT_DOUBLE_EQ(cpu.growth_bytes_per_step(), 100);
}

}  // namespace
}  // namespace stepscope
