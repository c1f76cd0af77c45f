#include "core/import/stepstats/step_stats.h"

#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"
#include "core/step/site_table.h"
#include "core/step/step.h"
#include "core/testing/named_step.h"
#include "core/testing/plain_status.h"
#include "core/testing/testdata.h"
#include "google/protobuf/json/json.h"
#include "gtest/gtest.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using Lines = std::vector<std::string>;

constexpr char kTask[] = "/job:localhost/replica:0/task:0";
constexpr char kCpu[] = "/job:localhost/replica:0/task:0/device:CPU:0";
constexpr char kGpu[] = "/job:localhost/replica:0/task:0/device:GPU:0";
constexpr char kAllStreams[] = "/device:GPU:0/stream:all";

class StepStatsTest : public testing::Test {
 protected:
  // Each record starts 1,000 us after the one added before it.
  v1::NodeExecStats& Add(std::string_view device, std::string_view name,
                         int64_t micros, std::string_view label = "") {
    if (message_.dev_stats().empty() ||
        message_.dev_stats().rbegin()->device() != device) {
      message_.add_dev_stats()->set_device(device);
    }
    v1::NodeExecStats& node =
        *message_.mutable_dev_stats()->rbegin()->add_node_stats();
    node.set_node_name(name);
    node.set_all_start_micros(clock_micros_ += 1000);
    node.set_all_end_rel_micros(micros);
    node.set_timeline_label(label);
    return node;
  }

  // Imports what was added, and starts a new message.
  void Import() {
    bytes_ = message_.SerializeAsString();
    message_.Clear();
    ASSERT_EQ(Import({{bytes_}}), absl::OkStatus());
  }
  absl::Status Import(std::span<const std::string_view> parts,
                      const ImportLimits& limits = {}) {
    ASSIGN_OR_RETURN(step_, importer_.Import(parts, {}, limits));
    return absl::OkStatus();
  }

  Op OpOf(const Event& event) const {
    return sites_.sites().SpellOut(sites_.op_of(event.site));
  }
  Op OpOf(std::string_view name) const { return OpOf(Find(name)); }
  KernelLaunch LaunchOfKernel(size_t index) const {
    for (const Event& event : step_.events) {
      if (OpOf(event).shown_in == ShownIn::kKernels && index-- == 0)
        return OpOf(event).launch;
    }
    return {};
  }

  // "name|type|microseconds" of the events that `wanted` accepts.
  Lines Select(auto wanted) const {
    Lines lines;
    for (const Event& event : step_.events) {
      if (!wanted(event)) continue;
      lines.push_back(absl::StrCat(OpOf(event).name, "|", OpOf(event).type, "|",
                                   event.duration_ps / kPsPerUs));
    }
    return lines;
  }
  Lines Table(Side side) const {
    return Select([&](const Event& event) {
      return InTables(OpOf(event).shown_in) &&
             step_.lanes[event.lane].side == side;
    });
  }
  Lines Report() const {
    return Select(
        [&](const Event& event) { return InReport(OpOf(event).shown_in); });
  }
  Lines KernelNames() const {
    Lines names;
    for (const Event& event : step_.events) {
      if (OpOf(event).shown_in != ShownIn::kKernels) continue;
      names.emplace_back(OpOf(event).kernel);
    }
    return names;
  }

  // Without a graph, some shapes are always missing.
  decltype(Anomalies::counts) Faults() const {
    Anomalies faults = step_.anomalies;
    faults[Anomaly::kCostUnknown] = 0;
    return faults.counts;
  }

  // The last event of that name in the tables.
  const Event& Find(std::string_view name) const {
    size_t i = step_.events.size() - 1;
    while (OpOf(step_.events.at(i)).name != name ||
           !InTables(OpOf(step_.events[i]).shown_in)) {
      --i;
    }
    return step_.events[i];
  }
  NamedLane LaneOf(std::string_view name) const {
    const auto [side, device, task, nests, title] =
        step_.lanes[Find(name).lane];
    return {side, std::string(sites_.text(device)),
            std::string(sites_.text(task)), nests};
  }

  v1::StepStats message_;
  int64_t clock_micros_ = 0;
  std::string bytes_;
  SiteTable sites_;
  StepStatsImporter importer_{sites_, StepStatsImporter::Mode::kDecodeAll};
  Step step_;
};

TEST_F(StepStatsTest, CountsEachThingOfTheMadeUpGpuStepOnce) {
  ASSERT_EQ(google::protobuf::json::JsonStringToMessage(
                ReadTestdata("gpu_step.json"), &message_),
            absl::OkStatus());
  Import();
  EXPECT_EQ(Table(Side::kHost),
            (Lines{"input|IteratorGetNext|100", "count|Sum|100",
                   "dense/MatMul|MatMul|10", "dense/Relu|Relu|10"}));
  EXPECT_EQ(Table(Side::kDevice),
            (Lines{"dense/MatMul|MatMul|300", "dense/Relu|Relu|200",
                   "edge_1_loss|MemcpyDToH|100"}));
  EXPECT_EQ(Report(), (Lines{"input|IteratorGetNext|100", "count|Sum|100",
                             "dense/MatMul|MatMul|10", "dense/Relu|Relu|10",
                             "dense/MatMul [Kernel]|gpu:MatMul|225",
                             "dense/MatMul [Kernel]|gpu:MatMul|75",
                             "dense/Relu [Kernel]|gpu:Relu|200",
                             "edge_1_loss [MemCpy]|gpu:MEMCPYDtoH|100"}));
  EXPECT_EQ(KernelNames(),
            (Lines{"volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn",
                   "splitKreduce_kernel", "relu_kernel"}));
  EXPECT_EQ(LaunchOfKernel(0), (KernelLaunch{.grid = {{4, 4, 1}},
                                             .block = {{128, 1, 1}},
                                             .registers_per_thread = 254,
                                             .static_shared_bytes = 32768}));

  const Event& execution = Find("dense/MatMul");
  EXPECT_EQ(execution.start_ps, absl::int128{1700000000000200} * kPsPerUs);
  EXPECT_FALSE(execution.occupies);
  const Event& launch = step_.events.at(execution.launched_by);
  EXPECT_EQ(OpOf(launch).inputs, "x, w");
  EXPECT_EQ(
      sites_.site(launch.site).memory.value_or(MemoryUse()).allocated_bytes,
      1 << 20);
  EXPECT_EQ(OpOf(launch).side, Side::kHost);
  EXPECT_TRUE(Find("edge_1_loss").occupies);
  EXPECT_EQ(Find("edge_1_loss").kind, OpKind::kCopy);
  EXPECT_EQ(LaneOf("edge_1_loss").device, kGpu);
  EXPECT_EQ(LaneOf("edge_1_loss").task, kTask);
  EXPECT_EQ(Faults(), Anomalies().counts);
}

TEST_F(StepStatsTest, ReadsTheTracerUpToTf1Dot13) {
  for (const std::string gpu : {"/gpu:0", "/device:GPU:0"}) {
    for (const char* lane : {"/stream:all", "/stream:13"}) {
      Add(gpu + lane, "a:Relu", 1);
      Add(gpu + lane, "void f<n::T>({lambda()#1})", 2);
      Add(gpu + lane, "unknown", 3);
    }
    for (const char* lane : {"/stream:14", "/memcpy"}) {
      Add(gpu + lane, "a:Relu:MEMCPYHtoD", 4, "MEMCPYHtoD 112 bytes (A to B)");
      Add(gpu + lane, "edge_12_x:MEMCPYPtoP", 5);
    }
    Import();
    EXPECT_EQ(Table(Side::kDevice),
              (Lines{"a|Relu|1", "void f<n::T>({lambda()#1})||2", "unknown||3",
                     "a|MemcpyHToD|4", "edge_12_x|MemcpyPToP|5"}));
    EXPECT_EQ(Report(),
              (Lines{"a [Kernel]|gpu:Relu|1", "void f<n::T>({lambda()#1})||2",
                     "unknown||3", "a [MemCpy]|gpu:MEMCPYHtoD|4",
                     "edge_12_x [MemCpy]|gpu:MEMCPYPtoP|5"}));
    EXPECT_EQ(LaneOf("a").device, "/device:GPU:0");
  }
}

TEST_F(StepStatsTest, ReadsTheTracerOfTfprof) {
  Add("/job:a/replica:0/task:0/gpu:0", "c", 90, "c = Conv2D(x, w)");
  Add("/job:a/replica:0/task:0/gpu:0", "d", 80, "d = Relu(c)");
  Add("/gpu:0/stream:all", "c", 1, "c:Conv2D regs:17 shm:0 grid:1,1,1");
  Add("/gpu:0/stream:all", "c", 2, "c:Conv2D regs:18 shm:0 grid:1,1,1");
  Add("/gpu:0/stream:all", "d", 4);
  Add("/gpu:0/memcpy", "MEMCPYDtoHAsync", 8, "c/_0:_Send::edge num_bytes: 384");
  Import();
  EXPECT_EQ(Table(Side::kDevice),
            (Lines{"c|Conv2D|3", "d|Relu|4", "MEMCPYDtoHAsync|MemcpyDToH|8"}));
  EXPECT_EQ(KernelNames(), (Lines{"", "", ""}));
  EXPECT_EQ(LaunchOfKernel(1).registers_per_thread, 18);
  EXPECT_EQ(LaneOf("c").device, "/job:a/replica:0/task:0/gpu:0");
}

TEST_F(StepStatsTest, ReadsTheTracerOfTf1Dot14) {
  const std::string op = "a:Relu#id=1,device=/job:a/task:0,async=false#";
  for (const char* lane :
       {"/device:GPU:1/stream:all", "/gpu:1 (T4)/context#0/stream#1:Kernel",
        "/gpu:1 (T4)/context#0/null stream"}) {
    Add(lane, op + "::n::kernel", 1);
    Add(lane, op + "::MemcpyHtoD", 2, "112 bytes");
    Add(lane, "edge_3_x::MemcpyDtoH", 3, "4 bytes");
  }
  Import();
  EXPECT_EQ(Table(Side::kDevice),
            (Lines{"a|Relu|1", "a|MemcpyHToD|2", "edge_3_x|MemcpyDToH|3"}));
  EXPECT_EQ(KernelNames(), Lines{"n::kernel"});
  // StatSummarizer takes the null stream for a device of its own.
  const Lines once = {op + "::n::kernel||1", op + "::MemcpyHtoD||2",
                      "edge_3_x::MemcpyDtoH||3"};
  EXPECT_EQ(Report(),
            (Lines{once[0], once[1], once[2], once[0], once[1], once[2]}));
}

TEST_F(StepStatsTest, ReadsTheTracerOfTf2Dot1) {
  for (const char* lane : {kAllStreams, "/device:GPU:0/stream:7"}) {
    Add(lane, "a:Relu", 1, "k(int, int) regs:8 shm:0@@a:Relu#id=1#");
    Add(lane, "gemm", 2, "gemm regs:8 shm:0 block:1,2,3@@b:MatMul#id=1#");
    Add(lane, "c:Mul#id=1#@@times", 3);
    Add(lane, "ncclKernel", 4, "ncclKernel regs:8 shm:0");
  }
  Add("/device:GPU:0/stream:7<MemcpyH2D>", "a:Relu", 5, "a bytes:112");
  Add("/device:GPU:0/memcpy", "a:Relu", 5, "MemcpyH2D bytes:112");
  Add("/device:GPU:0/memcpy", "b:MatMul", 6, "b bytes:112");
  Add("/device:GPU:0/sync", "cuStreamSynchronize", 7);
  Add("/device:GPU:0/stream:", "Memset", 8);
  Import();
  EXPECT_EQ(Table(Side::kDevice),
            (Lines{"a|Relu|1", "b|MatMul|2", "c|Mul|3", "ncclKernel||4",
                   "a|MemcpyHToD|5", "b|Memcpy|6", "Memset|Memset|8"}));
  EXPECT_EQ(KernelNames(),
            (Lines{"k(int, int)", "gemm", "times", "ncclKernel"}));
  EXPECT_EQ(LaunchOfKernel(1), (KernelLaunch{.block = {{1, 2, 3}},
                                             .registers_per_thread = 8,
                                             .static_shared_bytes = 0}));
  EXPECT_EQ(Find("ncclKernel").kind, OpKind::kCommunication);
  EXPECT_EQ(Table(Side::kHost), Lines{});
  EXPECT_EQ(Report().back(), "cuStreamSynchronize||7");
  EXPECT_EQ(step_.anomalies[Anomaly::kRuntimeEventsSkipped], 1);
}

TEST_F(StepStatsTest, ReadsTheTracerFromTf2Dot5) {
  Add(kAllStreams, "a:Relu", 1,
      "k regs:32 static_shared:16 dynamic_shared:64 grid:2,1,x occ_pct:50");
  Add("/device:GPU:0/memcpy", "a:Relu", 2, "MemcpyD2D kind_src:device size:4");
  Add("/device:GPU:0/memcpy", "MemcpyH2H", 3, "MemcpyH2H size:4");
  Import();
  EXPECT_EQ(Table(Side::kDevice),
            (Lines{"a|Relu|1", "a|MemcpyDToD|2", "MemcpyH2H|MemcpyHToH|3"}));
  EXPECT_EQ(LaunchOfKernel(0), (KernelLaunch{.registers_per_thread = 32,
                                             .static_shared_bytes = 16,
                                             .dynamic_shared_bytes = 64}));
}

TEST_F(StepStatsTest, NumberedStreamsGiveOnlyWhatTheirGpuLacks) {
  Add(kAllStreams, "a:Relu", 1);
  Add("/device:GPU:0/stream:7", "a:Relu", 1);
  Add("/device:GPU:0/stream:8<MemcpyD2H>", "x", 2);
  Add("/device:GPU:1/stream:7", "b:Relu", 3);
  Add("/device:GPU:1/stream:7", "y:MEMCPYHtoD", 4);
  Add("/device:GPU:1/memcpy", "y:MEMCPYHtoD", 4);
  Import();
  EXPECT_EQ(Table(Side::kDevice), (Lines{"a|Relu|1", "x|MemcpyDToH|2",
                                         "b|Relu|3", "y|MemcpyHToD|4"}));
  EXPECT_EQ(LaneOf("b").device, "/device:GPU:1");
}

TEST_F(StepStatsTest, SharesKernelsAmongExecutorRecords) {
  Add(kGpu, "a", 1, "a = Sum()").set_all_start_micros(9);
  Add(kGpu, "a", 1, "a = Sum()").set_all_start_micros(5);
  for (const int micros : {1, 2, 4, 8}) Add(kAllStreams, "a:Sum", micros, "p");
  Add(kAllStreams, "a:Sum", 16, "q");
  Add(kAllStreams, "a:Sum", 32, "q").set_all_start_micros(10);
  Import();
  EXPECT_EQ(Table(Side::kDevice), (Lines{"a|Sum|35", "a|Sum|28"}));
  EXPECT_EQ(Find("a").launched_by, 0);
  EXPECT_EQ(step_.anomalies[Anomaly::kExecutionsEstimated], 0);

  for (int i = 0; i < 3; ++i) Add(kGpu, "a", 1, "a = Sum()");
  for (const int micros : {1, 2}) Add(kAllStreams, "a:Sum", micros, "p");
  Import();
  EXPECT_EQ(Table(Side::kDevice), (Lines{"a|Sum|1", "a|Sum|2", "a|Sum|0"}));
  EXPECT_EQ(step_.anomalies[Anomaly::kExecutionsEstimated], 1);
}

TEST_F(StepStatsTest,
       WithoutExecutorRecordsTheCommonestKernelCountsExecutions) {
  for (const int micros : {1, 2, 4}) Add(kAllStreams, "a:Sum", micros, "p");
  for (const int micros : {8, 16}) Add(kAllStreams, "a:Sum", micros, "q");
  Import();
  EXPECT_EQ(Table(Side::kDevice), (Lines{"a|Sum|9", "a|Sum|18", "a|Sum|4"}));
  EXPECT_EQ(Find("a").launched_by, kNoIndex);
  EXPECT_EQ(step_.anomalies[Anomaly::kExecutionsEstimated], 1);
}

TEST_F(StepStatsTest, MatchesTracersToExecutors) {
  // An old tracer files the second GPU's kernels under the first.
  Add("/job:a/task:0/device:GPU:1", "a", 9, "a = Sum()");
  for (const int micros : {1, 2}) Add(kAllStreams, "a", micros);
  Import();
  EXPECT_EQ(Table(Side::kDevice), Lines{"a|Sum|3"});

  Add("/job:a/task:0/device:GPU:0", "a", 9);
  Add("/job:a/task:1/device:GPU:0", "b", 9);
  Add("/job:a/task:2/device:GPU:0", "c", 9);
  Add(kAllStreams, "a", 1);
  Add("/job:a/task:2/gpu:0/stream:all", "c", 1);
  Import();
  EXPECT_EQ(LaneOf("a").device, "/device:GPU:0");
  EXPECT_EQ(LaneOf("a").task, "");
  EXPECT_EQ(LaneOf("c").device, "/job:a/task:2/device:GPU:0");
}

TEST_F(StepStatsTest, LaunchTimesStandInForMissingStreams) {
  Add(kCpu, "a", 1, "a = Sum()");
  Add(kGpu, "b", 2, "b = Sum()");
  Add("/device:TPU:0", "c", 3, "c = Sum()");
  message_.add_dev_stats()->set_device(kAllStreams);
  Import();
  EXPECT_EQ(Table(Side::kHost), Lines{"a|Sum|1"});
  EXPECT_EQ(Table(Side::kDevice), (Lines{"b|Sum|2", "c|Sum|3"}));
  EXPECT_EQ(step_.anomalies[Anomaly::kLaunchTimesAsDevice], 1);
}

TEST_F(StepStatsTest, HostThreadsCountOnlyWithoutExecutors) {
  Add("/host:CPU", "ExecutorState::Process", 9).set_thread_id(1);
  Add("/host:CPU", "a:MatMul#id=1#", 1).set_thread_id(1);
  Add("/host:CPU", "Iterator::Batch", 2).set_thread_id(2);
  Import();
  EXPECT_EQ(Table(Side::kHost),
            (Lines{"a|MatMul|1", "Iterator::Batch|Dataset|2"}));
  EXPECT_EQ(Find("Iterator::Batch").kind, OpKind::kInput);
  EXPECT_NE(Find("a").lane, Find("Iterator::Batch").lane);
  EXPECT_TRUE(LaneOf("a").nests);
  EXPECT_EQ(Report(), Lines{});
  EXPECT_EQ(step_.anomalies[Anomaly::kRuntimeEventsSkipped], 1);

  Add("/host:CPU", "ExecutorState::Process", 9);
  Import();
  EXPECT_EQ(Table(Side::kHost), Lines{"ExecutorState::Process||9"});

  Add("/host:CPU", "a:MatMul", 1);
  Add(kCpu, "a", 2, "a = MatMul()");
  Import();
  EXPECT_EQ(Table(Side::kHost), Lines{"a|MatMul|2"});
}

TEST_F(StepStatsTest, ReadsTypesInputsAndKindsFromLabels) {
  const struct {
    std::string_view label, type, inputs;
    OpKind kind = OpKind::kCompute;
  } cases[] = {
      {"[cpu 0.2MB 0.2MB] a = Add(x, y:1, ^z)", "Add", "x, y:1, ^z"},
      {"a=b = ReadVariableOp()", "ReadVariableOp", ""},
      {"a = _Recv(t @cpu", "_Recv", "t @cpu", OpKind::kCommunication},
      {"a = CollectiveReduce(", "CollectiveReduce", "", OpKind::kCommunication},
      {"a = NcclAllReduce(x)", "NcclAllReduce", "x", OpKind::kCommunication},
      {"a = HorovodAllgather()", "HorovodAllgather", "",
       OpKind::kCommunication},
      {"a = Send()", "Send", "", OpKind::kCommunication},
      {"a = QueueDequeueManyV2()", "QueueDequeueManyV2", "", OpKind::kInput},
      {"a = ReaderReadV2()", "ReaderReadV2", "", OpKind::kInput},
      {"a = IteratorGetNext()", "IteratorGetNext", "", OpKind::kInput},
      {"a = IteratorV2()", "IteratorV2", ""},
      {"(a) = Add", "", ""},
      {"= Add()", "", ""},
      {"a =", "", ""},
      {"", "", ""},
  };
  for (const auto& [label, type, inputs, kind] : cases) {
    Add(kCpu, "a", 1, label);
    Import();
    EXPECT_EQ(OpOf("a").type, type) << label;
    EXPECT_EQ(OpOf("a").inputs, inputs) << label;
    EXPECT_EQ(Find("a").kind, kind) << label;
  }
}

TEST_F(StepStatsTest, RecvTensorIsATransfer) {
  Add(kCpu, "RecvTensor", 1,
      "[1.5MB] [8.1Gb/s] t from /job:ps/cpu:0 to /cpu:0");
  Add(kCpu, "RecvTensor", 2, "[123B] t from /job:b/cpu:0 to /cpu:0");
  Add(kCpu, "RecvTensor", 3, "[1.5MB]")
      .add_output()
      ->mutable_tensor_description()
      ->mutable_allocation_description()
      ->set_requested_bytes(1'572'000);
  Import();
  EXPECT_EQ(Report(),
            (Lines{"RecvTensor||1", "RecvTensor||2", "RecvTensor||3"}));
  EXPECT_EQ(Table(Side::kHost).at(2), "RecvTensor|RecvTensor|3");
  EXPECT_EQ(Find("RecvTensor").kind, OpKind::kCommunication);
  EXPECT_EQ(sites_.sites()
                .outputs[sites_.site(Find("RecvTensor").site).outputs]
                .shapes.size(),
            1);
  Lines transfers;
  for (const Event& event : step_.events) {
    const std::optional<int64_t> bytes = sites_.site(event.site).transfer_bytes;
    if (!bytes) continue;
    transfers.push_back(absl::StrCat(OpOf(event).source_device, " ", *bytes));
  }
  EXPECT_EQ(transfers, (Lines{"/job:ps/cpu:0 1572864", "/job:b/cpu:0 123",
                              "unknown 1572000"}));
}

TEST_F(StepStatsTest, OnlyTheReportKeepsImpossibleDurationsAndIgnoresNanos) {
  Add(kCpu, "negative", -5);
  Add(kCpu, "endless", std::numeric_limits<int64_t>::max());
  v1::NodeExecStats& nanos = Add(kCpu, "nanos", 1);
  nanos.set_all_start_micros(0);
  nanos.set_all_start_nanos(7);
  nanos.set_all_end_rel_nanos(2500);
  Add(kAllStreams, "k", -1);
  Add("/device:GPU:0/stream:7", "k", -1);
  Import();
  EXPECT_EQ(Report(), (Lines{"negative||-5", "endless||9223372036854",
                             "nanos||1", "k||-1"}));
  EXPECT_EQ(Select([](const Event& event) { return event.occupies; }),
            Lines{"nanos||2"});
  EXPECT_EQ(Find("nanos").start_ps, 7 * kPsPerNs);
  EXPECT_EQ(Find("nanos").duration_ps, 2500 * kPsPerNs);
  EXPECT_EQ(step_.anomalies[Anomaly::kNegativeDuration], 2);
  EXPECT_EQ(step_.anomalies[Anomaly::kExcessiveDuration], 1);
}

TEST_F(StepStatsTest, MergesPartsAndLimitsTheirRecordsTogether) {
  Add(kCpu, "a", 1);
  Add(kCpu, "b", 2);
  std::string part = message_.SerializeAsString();
  part[part.rfind('b')] = '\xff';
  const std::array<std::string_view, 2> parts = {part, part};
  ASSERT_EQ(Import(parts, {.max_step_events = 4}), absl::OkStatus());
  EXPECT_EQ(Report(), (Lines{"a||1", "\uFFFD||2", "a||1", "\uFFFD||2"}));
  EXPECT_EQ(Plain(Import(parts, {.max_step_events = 3})),
            absl::ResourceExhaustedError(
                "the step passes the limit of 3 events (--max-step-events)"));
}

TEST_F(StepStatsTest, LimitsOutputsDimensionsAndAllocationsTogether) {
  // Ten records with 1 + 2 items of an output and 3 of their one allocator.
  for (int i = 0; i < 10; ++i) {
    auto& record = Add(kCpu, "a", 1);
    auto& tensor = *record.add_output()->mutable_tensor_description();
    for (int dim = 0; dim < 2; ++dim) tensor.mutable_shape()->add_dim();
    auto& memory = *record.add_memory();
    for (int change = 0; change < 3; ++change) memory.add_allocation_records();
  }
  bytes_ = message_.SerializeAsString();
  EXPECT_EQ(Import({{bytes_}}, {.max_step_items = 62}), absl::OkStatus());
  EXPECT_EQ(Plain(Import({{bytes_}}, {.max_step_items = 60})),
            absl::ResourceExhaustedError(
                "the step passes the limit of 60 outputs, dimensions and "
                "allocations (--memory-limit)"));
}

TEST_F(StepStatsTest, AnErrorInANodeNamesItsCause) {
  // A device with an empty record, and then one of two nested groups.
  bytes_ = {0x0a, 8, 0x12, 0, 0x12, 4, 0x0b, 0x0b, 0x0c, 0x0c};
  EXPECT_EQ(Import({{bytes_}}), absl::OkStatus());
  EXPECT_TRUE(
      absl::IsResourceExhausted(Import({{bytes_}}, {.max_nesting = 1})));
  bytes_[7] = 0x0f;
  EXPECT_EQ(Import({{bytes_}}).message(),
            "the StepStats is not valid protobuf: a field has an unknown wire "
            "type at byte 8");
}

TEST_F(StepStatsTest, EveryRecordedRecordIsInTheTablesAndTheReport) {
  for (const char* name : kRecordedCases) {
    v1::RunMetadata metadata;
    ASSERT_TRUE(metadata.ParseFromString(ReadRecordedSteps(name).back()));
    message_ = metadata.step_stats();
    Import();
    const Lines table = Table(Side::kHost);
    size_t i = 0;
    for (const v1::DeviceStepStats& device :
         metadata.step_stats().dev_stats()) {
      for (const v1::NodeExecStats& node : device.node_stats()) {
        const std::string& line = table.at(i++);
        ASSERT_TRUE(line.starts_with(node.node_name() + "|"));
        ASSERT_TRUE(
            line.ends_with(absl::StrCat("|", node.all_end_rel_micros())));
        ASSERT_EQ(line.find("||"), std::string::npos) << line;
      }
    }
    EXPECT_EQ(table.size(), i);
    EXPECT_EQ(Report().size(), i);
    EXPECT_EQ(Faults(), Anomalies().counts);
  }
}

}  // namespace
}  // namespace stepscope
