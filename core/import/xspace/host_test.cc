#include <cstdint>
#include <string>
#include <vector>

#include "core/import/xspace/test_space.h"
#include "core/views/test_util.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stepscope::xspace {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(HostTest, OnlyOpsAreRowsOrChildren) {
  const Imported trace(HostPlane({{"python",
                                   {StepEvent(0, 0, 100),
                                    {"loop/while:While", 10, 50},
                                    {"ExecutorState::Process", 15, 40},
                                    {"loop/add:AddV2", 20, 10},
                                    {"loop/add:AddV2", 50, 10},
                                    {"$train.py:main", 0, 90},
                                    {"my range", 70, 10}}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST),
              ElementsAre("loop/add", "loop/while"));
  EXPECT_EQ(trace.HostRow("loop/add").occurrences(), 2);
  EXPECT_EQ(trace.HostRow("loop/while").type(), "While");
  // The second child ends with its parent, which makes XProf drop both.
  EXPECT_EQ(trace.HostRow("loop/while").self_time_us(), 30);
  EXPECT_EQ(trace.HostRow("IDLE").self_time_us(), 50);
  EXPECT_EQ(
      NoteCount(trace.table.notes(), v1::NOTE_CODE_RUNTIME_EVENTS_SKIPPED), 3);
}

TEST(HostTest, NumberedAnnotationsAreStepsAndTheOutermostWins) {
  const Imported trace(HostPlane({{"python",
                                   {StepEvent(7, 0, 100),
                                    StepEvent(70, 10, 50),
                                    {"FunctionRun", 20, 1, {{"_r", 1}}},
                                    {"a:Mul", 20, 10},
                                    StepEvent(8, 200, 50),
                                    {"a:Mul", 210, 10}}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 50));
  EXPECT_EQ(trace.split.steps[0].number, 7);
  EXPECT_EQ(trace.split.steps[1].number, 8);
}

TEST(HostTest, WithoutAnnotationsTheBusiestFunctionMarksSteps) {
  const TestStats call = {{"tf_function_call", "notTraced-nonXla"}};
  const Imported trace(HostPlane({{"python",
                                   {{"train_step", 0, 100, call},
                                    {"a:Mul", 20, 10},
                                    {"log", 100, 5, call},
                                    {"train_step", 200, 80, call},
                                    {"a:Mul", 210, 10}}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 80));
}

TEST(HostTest, EagerOpsAreMarkedAndAreNoSteps) {
  const Imported trace(
      HostPlane({{"python",
                  {{"EagerExecute", 0, 30, {{"is_func", 0}}},
                   {"FunctionRun", 5, 2, {{"_r", 1}, {"_pt", 2}, {"_p", 9}}},
                   {"other:Mul", 40, 10}}},
                 {"tf_Compute",
                  {{"ExecutorState::Process", 8, 20, {{"_ct", 2}, {"_c", 9}}},
                   {"MatMul:MatMul", 10, 10}}}}));
  EXPECT_TRUE(trace.HostRow("MatMul").is_eager());
  EXPECT_FALSE(trace.HostRow("other").is_eager());
  EXPECT_THAT(trace.StepTimesUs(), IsEmpty());
  EXPECT_EQ(NoteCount(trace.table.notes(), v1::NOTE_CODE_NO_STEP_MARKERS), 1);
}

TestEvent EagerCall(const char* op, int64_t start_us, int64_t duration_us,
                    bool is_function = false) {
  return {"EagerExecute",
          start_us,
          duration_us,
          {{"eager_op", op}, {"is_func", is_function ? 1 : 0}}};
}

TEST(HostTest, InAnEagerLoopAnOpsCallStandsInForItsMissingEvent) {
  const Imported trace(HostPlane(
      {{"python",
        {EagerCall("MatMul", 0, 30),
         EagerCall("Relu", 30, 20),
         {"Relu:Relu", 35, 10},
         EagerCall("__inference_f", 50, 20, /*is_function=*/true)}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("MatMul", "Relu"));
  EXPECT_EQ(trace.HostRow("MatMul").self_time_us(), 30);
  EXPECT_TRUE(trace.HostRow("MatMul").is_eager());
  EXPECT_EQ(trace.HostRow("Relu").occurrences(), 1);
  EXPECT_EQ(trace.HostRow("Relu").total_time_us(), 10);
}

TEST(HostTest, EagerOpsAreRowsHoweverLongFunctionsTake) {
  for (const int64_t function_us : {20, 5000}) {
    const Imported trace(HostPlane(
        {{"python",
          {EagerCall("MatMul", 0, 30),
           EagerCall("OptionalGetValue", 30, 5),
           EagerCall("__inference_f", 100, function_us, /*is_function=*/true),
           {"a:Mul", 110, 10}}}}));
    EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("MatMul", "a"));
    EXPECT_EQ(trace.HostRow("MatMul").self_time_us(), 30);
  }
}

TEST(HostTest, AnEagerCallsMissingFlopsAreNoted) {
  const Imported trace(HostPlane(
      {{"python",
        {EagerCall("MatMul", 0, 30),
         {"a:MatMul", 40, 1, {{"shape", "(float[2,3];float[3,5])"}}}}}}));
  EXPECT_FALSE(trace.HostRow("MatMul").has_flops());
  EXPECT_EQ(NoteCount(trace.table.notes(), v1::NOTE_CODE_COST_UNKNOWN), 1);
}

TEST(HostTest, SettingUpAPipelineIsInput) {
  for (const char* type :
       {"MakeIterator", "AnonymousIteratorV3", "DeleteIterator",
        "MultiDeviceIteratorInit", "RangeDataset", "ParallelMapDatasetV2"}) {
    const Imported trace(HostPlane({{"python", {EagerCall(type, 0, 30)}}}));
    EXPECT_EQ(trace.HostRow(type).kind(), v1::OP_KIND_INPUT) << type;
  }
  const Imported loop(HostPlane({{"python", {{"for:ReduceDataset", 0, 30}}}}));
  EXPECT_EQ(loop.HostRow("for").kind(), v1::OP_KIND_COMPUTE);
}

TEST(HostTest, AUsersRangeIsNoOpThoughItHasAColon) {
  const Imported trace(HostPlane(
      {{"python",
        {{"phase:forward", 0, 10},
         {"loading:", 10, 10},
         {"phase:Backward", 20, 30},
         EagerCall("MatMul", 25, 20)}},
       {"pool", {{"user:EagerPyFunc", 60, 30}, EagerCall("Relu", 65, 20)}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST),
              ElementsAre("MatMul", "Relu", "user"));
}

// Calls of functions that are all named "step".
struct StepCalls {
  void Add(int64_t start_us, int64_t duration_us, const char* graph,
           const char* op, int64_t tracing_count, bool was_traced = false) {
    events.push_back(
        {"step",
         start_us,
         duration_us,
         {{"tf_function_call", was_traced ? "traced-xla" : "notTraced-xla"},
          {"tracing_count", tracing_count}}});
    events.push_back(EagerCall(graph, start_us + 1, 5, /*is_function=*/true));
    events.push_back({op, start_us + 2, 1});
  }
  std::vector<TestEvent> events;
};

TEST(HostTest, CallsThatComputeNoGradientsAreNoStepsBesideThoseThatDo) {
  StepCalls calls;
  calls.Add(0, 10, "train", "gradient_tape/a:MatMul", 2);
  calls.Add(100, 20, "train", "a:MatMul", 2);
  calls.Add(200, 30, "short_batch", "gradient_tape/a:MatMul", 2);
  calls.Add(300, 500, "test", "a:MatMul", 2);
  const Imported trace(HostPlane({{"python", calls.events}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(10, 20, 30));
  EXPECT_EQ(trace.HostRow("a").occurrences(), 1);
}

TEST(HostTest, TracingCountsTellFunctionsApartUnlessOneIsRetraced) {
  for (const bool is_retraced : {false, true}) {
    StepCalls calls;
    calls.Add(0, 50, "first", "a:MatMul", 1);
    calls.Add(100, 50, "first", "a:MatMul", 1);
    calls.Add(200, 20, "second", "a:MatMul", 2, is_retraced);
    const Imported trace(HostPlane({{"python", calls.events}}));
    EXPECT_EQ(trace.table.steps(), is_retraced ? 3 : 2);
  }
}

TEST(HostTest, OnlyTheStepsOwnWaitForInputCountsInTheBreakdown) {
  const Imported trace(
      HostPlane({{"python", {StepEvent(0, 0, 100), {"a:Mul", 40, 30}}},
                 {"tf_data_iterator_get_next/1", {{"Iterator::Root", 0, 40}}},
                 {"tf_data_iterator_resource/2",
                  {{"Iterator::Root::Prefetch::Map", 0, 500},
                   {"FunctionRun", 5, 2, {{"_r", 1}, {"_pt", 2}, {"_p", 9}}}}},
                 {"tf_Compute",
                  {{"ExecutorState::Process", 8, 400, {{"_ct", 2}, {"_c", 9}}},
                   {"decode:DecodeJpeg", 10, 300}}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100));
  EXPECT_EQ(trace.summary.breakdown().input_us(), 40);
  EXPECT_EQ(trace.summary.breakdown().compute_us(), 30);
  EXPECT_EQ(trace.summary.breakdown().idle_us(), 30);
  EXPECT_EQ(trace.HostRow("decode").self_time_us(), 300);
  EXPECT_EQ(trace.HostRow("decode").kind(), v1::OP_KIND_INPUT);
}

TEST(HostTest, ACollectiveLastsUntilItIsDoneButARecvDoesNot) {
  const auto start = [](const char* name, const char* type, int64_t link) {
    return TestEvent{"ExecutorState::ProcessAsync::Start",
                     10 * link,
                     5,
                     {{"name", name}, {"kernel_type", type}, {"_p", link}}};
  };
  const std::string done = "ExecutorState::ProcessAsync::Done";
  const Imported trace(HostPlane(
      {{"python",
        {StepEvent(0, 0, 100), start("sum", "HorovodAllreduce", 1),
         start("own", "CollectiveReduceV2", 3), start("edge", "_Recv", 2)}},
       {"pool",
        {{done, 75, 1, {{"_c", 1}}},
         {done, 90, 1, {{"_c", 2}}},
         {"own:CollectiveReduceV2", 40, 20},
         {done, 55, 1, {{"_c", 3}}}}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("own", "sum (async)"));
  EXPECT_EQ(trace.summary.breakdown().communication_us(), 60);
}

TEST(HostTest, AllocationsGiveMemoryAndPeaks) {
  const auto change = [](const char* name, int64_t time_us, int64_t bytes,
                         int64_t level) {
    return TestEvent{name,
                     time_us,
                     0,
                     {{"allocator_name", "cpu"},
                      {"allocation_bytes", bytes},
                      {"bytes_allocated", level}}};
  };
  const Imported trace(HostPlane({{"python",
                                   {{"a:Mul", 0, 50},
                                    change("MemoryAllocation", 10, 300, 1300),
                                    change("MemoryDeallocation", 20, 300, 1000),
                                    change("MemoryAllocation", 30, 200, 1200),
                                    {"b:Mul", 60, 10}}}}));
  EXPECT_EQ(trace.HostRow("a").allocated_bytes(), 500);
  EXPECT_EQ(trace.HostRow("a").peak_bytes(), 300);
  EXPECT_FALSE(trace.HostRow("b").has_allocated_bytes());
  ASSERT_EQ(trace.summary.allocators_size(), 1);
  EXPECT_EQ(trace.summary.allocators(0).max_peak_bytes(), 1300);
}

TEST(HostTest, RecordedShapesGiveFlopsUnlessAnAttributeWouldDecide) {
  const Imported trace(HostPlane(
      {{"python",
        {{"plain:MatMul", 0, 1, {{"shape", "(float[2,3];float[3,5])"}}},
         {"turned:MatMul", 2, 1, {{"shape", "(float[3,2];float[3,5])"}}},
         {"batch:BatchMatMulV2",
          4,
          1,
          {{"shape", "(half[7,2,3];half[1,3,5])"}}},
         {"sum:Einsum",
          6,
          1,
          {{"shape", "(float[7,2,3];float[3,5])"},
           {"equation", "(...ab,bc->...ac)"}}},
         {"add:AddV2", 8, 1, {{"shape", "(float[4,1];float[6])"}}},
         {"unclear:MatMul", 10, 1, {{"shape", "(float[2,3];float[3,2])"}}},
         {"conv:Conv2D",
          12,
          1,
          {{"shape", "(float[1,8,8,3];float[3,3,3,4])"}}}}}}));
  EXPECT_EQ(trace.HostRow("plain").flops(), 2 * 2 * 3 * 5);
  EXPECT_EQ(trace.HostRow("plain").bytes_accessed(), 4 * (6 + 15 + 10));
  EXPECT_EQ(trace.HostRow("turned").flops(), 2 * 2 * 3 * 5);
  EXPECT_EQ(trace.HostRow("batch").flops(), 7 * 2 * 2 * 3 * 5);
  EXPECT_EQ(trace.HostRow("sum").flops(), 7 * 2 * 2 * 3 * 5);
  EXPECT_EQ(trace.HostRow("add").flops(), 4 * 6);
  EXPECT_FALSE(trace.HostRow("unclear").has_flops());
  EXPECT_FALSE(trace.HostRow("conv").has_flops());
  EXPECT_EQ(NoteCount(trace.table.notes(), v1::NOTE_CODE_COST_UNKNOWN), 2);
}

TEST(HostTest, AnAllocatedOutputSettlesAConvolutionsStride) {
  const Imported trace(HostPlane(
      {{"python",
        {{"conv:Conv2D", 0, 9, {{"shape", "(float[1,8,8,3];float[3,3,3,4])"}}},
         {"MemoryAllocation",
          1,
          0,
          {{"allocation_bytes", 256},
           {"region_type", "output"},
           {"data_type", 1},
           {"shape", "[1,4,4,4]"}}}}}}));
  EXPECT_EQ(trace.HostRow("conv").flops(), 2 * (4 * 4 * 4) * (3 * 3 * 3));
}

TestEvent Thunk(const std::string& name, int64_t start_us, int64_t duration_us,
                int64_t run = 0, int64_t link = 0) {
  return {name,
          start_us,
          duration_us,
          {{"hlo_op", name}, {"program_id", 1}, {"run_id", run}, {"_p", link}}};
}

TEST(XlaOnCpuTest, WithoutItsProgramAnInstructionsNameGivesItsType) {
  const Imported trace(HostPlane(
      {{"pool", {Thunk("dot.1", 0, 10), Thunk("all-reduce.7", 10, 30)}}}));
  EXPECT_EQ(trace.HostRow("dot.1").type(), "dot");
  EXPECT_FALSE(trace.HostRow("dot.1").has_flops());
  EXPECT_EQ(trace.HostRow("all-reduce.7").kind(), v1::OP_KIND_COMMUNICATION);
}

TEST(XlaOnCpuTest, TheProgramGivesTheFlopsOfFusedDotsAndConvolutions) {
  const std::string program = ProgramPlane(
      {{TestInstruction(1, "p", "parameter", {2, 3}),
        TestInstruction(2, "q", "parameter", {3, 5}),
        TestInstruction(3, "dot.3", "dot", {2, 5}, {1, 2}) +
            BytesField(30, PackedField(1, {1}))},
       {TestInstruction(4, "x", "parameter", {2, 3}),
        TestInstruction(5, "y", "parameter", {3, 5}),
        TestInstruction(6, "fusion", "fusion", {2, 5}, {4, 5}) +
            PackedField(38, {1}),
        TestInstruction(7, "image", "parameter", {1, 8, 8, 3}),
        TestInstruction(8, "filter", "parameter", {3, 3, 3, 4}),
        TestInstruction(9, "conv.9", "convolution", {1, 4, 4, 4}, {7, 8}) +
            BytesField(16, IntegerField(4, 3))}});
  const Imported trace(
      HostPlane({{"pool", {Thunk("fusion", 0, 10), Thunk("conv.9", 10, 10)}}}) +
      program);
  EXPECT_EQ(trace.HostRow("fusion").type(), "dot");
  EXPECT_EQ(trace.HostRow("fusion").flops(), 2 * 2 * 3 * 5);
  EXPECT_EQ(trace.HostRow("fusion").bytes_accessed(), 4 * (6 + 15 + 10));
  EXPECT_EQ(trace.HostRow("conv.9").flops(), 2 * (4 * 4 * 4) * (3 * 3 * 3));
}

TEST(XlaOnCpuTest, ABrokenProgramLosesOnlyItsCosts) {
  const Imported trace(HostPlane({{"pool", {Thunk("dot.1", 0, 10)}}}) +
                       ProgramPlane({{"\x0f"}}));
  EXPECT_EQ(trace.HostRow("dot.1").self_time_us(), 10);
  EXPECT_EQ(NoteCount(trace.table.notes(), v1::NOTE_CODE_UNREADABLE_EVENT), 1);
}

TEST(XlaOnCpuTest, WorkLeftToThePoolLastsUntilItsSuccessorsStart) {
  const Imported trace(
      HostPlane({{"client", {Thunk("a", 0, 5, 0, 1), Thunk("b", 5, 5, 0, 2)}},
                 {"pool",
                  {{"ThunkExecutor::Execute", 40, 30},
                   Thunk("c", 41, 20, 0, 3),
                   {"end: c", 60, 1, {{"_c", 3}}},
                   {"end: a", 71, 1, {{"_c", 1}}},
                   {"end: b", 90, 1, {{"_c", 2}}}}}}));
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("a", "b", "c"));
  EXPECT_EQ(trace.HostRow("a").self_time_us(), 40);
  EXPECT_EQ(trace.HostRow("b").self_time_us(), 90 - 5);
  EXPECT_EQ(trace.kernels.rows_size(), 0);
  EXPECT_EQ(trace.HostRow("IDLE").self_time_us(), 0);
}

TEST(XlaOnCpuTest, TheFlopRateIsOverBothPartsOfAnOp) {
  const std::string program =
      ProgramPlane({{TestInstruction(1, "p", "parameter", {20, 30}),
                     TestInstruction(2, "q", "parameter", {30, 50}),
                     TestInstruction(3, "dot.3", "dot", {20, 50}, {1, 2}) +
                         BytesField(30, PackedField(1, {1}))}});
  const Imported trace(
      HostPlane({{"client",
                  {Thunk("dot.3", 0, 10, 0, 1), Thunk("dot.3", 50, 35, 0, 2)}},
                 {"pool",
                  {{"end: dot.3", 40, 1, {{"_c", 1}}},
                   {"end: dot.3", 90, 1, {{"_c", 2}}}}}}) +
      program);
  EXPECT_THAT(trace.Names(v1::SIDE_HOST), ElementsAre("dot.3"));
  const v1::OpRow& row = trace.HostRow("dot.3");
  EXPECT_EQ(row.occurrences(), 2);
  EXPECT_EQ(row.max_us(), 40);
  EXPECT_EQ(row.flops(), 2 * (2 * 20 * 30 * 50));
  EXPECT_DOUBLE_EQ(row.gflops_per_second(), 2 * 20 * 30 * 50 / 40e3);
}

TEST(XlaOnCpuTest, OnlyThePartOnItsThreadLeavesAParentsSelfTime) {
  const Imported trace(
      HostPlane({{"client", {Thunk("call", 0, 30), Thunk("a", 10, 15, 0, 1)}},
                 {"pool", {{"end: a", 90, 1, {{"_c", 1}}}}}}));
  EXPECT_EQ(trace.HostRow("call").self_time_us(), 30 - 15);
  EXPECT_EQ(trace.HostRow("a").self_time_us(), 90 - 10);
}

TestEvent Dispatch(int64_t start_us) {
  return {"CommonPjRtLoadedExecutable::ExecuteHelperOnSingleDevice", start_us,
          6};
}

// Three steps of 10 us, each of which asks for one run.
std::vector<TestEvent> UnblockedLoop() {
  return {StepEvent(0, 0, 10), Dispatch(2),          StepEvent(1, 10, 10),
          Dispatch(12),        StepEvent(2, 20, 10), Dispatch(22)};
}

TEST(XlaOnCpuTest, QueuedRunsFollowTheirDispatchesInOrder) {
  const Imported trace(
      HostPlane({{"python", UnblockedLoop()},
                 {"client",
                  {Thunk("a", 30, 70, 7), Thunk("a", 100, 100, 8),
                   Thunk("a", 200, 100, 9)}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 100, 100));
}

TEST(XlaOnCpuTest, AQueuedEvaluationIsInNoStep) {
  const Imported trace(
      HostPlane({{"python",
                  {StepEvent(0, 0, 10), Dispatch(2), Dispatch(12),
                   StepEvent(1, 20, 10), Dispatch(22)}},
                 {"client",
                  {Thunk("a", 30, 70, 7), Thunk("a", 100, 5000, 8),
                   Thunk("a", 5100, 100, 9)}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 100));
  EXPECT_EQ(trace.HostRow("a").self_time_us(), 70 + 100);
}

TEST(XlaOnCpuTest, RunsAskedForBeforeTheTraceJoinTheFirstStep) {
  const Imported trace(
      HostPlane({{"python", UnblockedLoop()},
                 {"client",
                  {Thunk("a", 30, 70, 6), Thunk("a", 100, 100, 7),
                   Thunk("a", 200, 100, 8), Thunk("a", 300, 100, 9)}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(200, 100, 100));
}

TEST(XlaOnCpuTest, WithoutIdsEachWaitEndsAQueuedRun) {
  const std::string wait = "ThunkExecutor::Execute (wait for completion)";
  std::vector<TestEvent> python = UnblockedLoop();
  // A small program overtakes the queue.
  python.insert(python.end(), {StepEvent(3, 50, 10),
                               Dispatch(52),
                               Thunk("small", 53, 1),
                               {wait, 55, 1}});
  const Imported trace(HostPlane({{"python", python},
                                  {"client",
                                   {Thunk("a", 30, 70),
                                    {wait, 100, 1},
                                    Thunk("a", 102, 98),
                                    {wait, 200, 1},
                                    Thunk("a", 202, 98),
                                    {wait, 300, 1}}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 100, 100, 0));
  EXPECT_EQ(trace.split.steps[3].spans.size(), 1);
}

TEST(XlaOnCpuTest, AnOpEndsWithItsRunThoughItsEndIsRecordedLater) {
  const std::string wait = "ThunkExecutor::Execute (wait for completion)";
  const Imported trace(HostPlane(
      {{"python",
        {StepEvent(0, 0, 10), Dispatch(2), StepEvent(1, 10, 10), Dispatch(12)}},
       {"client",
        {Thunk("a", 30, 10, 0, 1),
         {wait, 40, 60},
         Thunk("a", 101, 99, 0, 2),
         {wait, 200, 1}}},
       {"pool", {{"end: a", 190, 1, {{"_c", 1}}}}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 100));
  EXPECT_EQ(trace.HostRow("a").self_time_us(), (100 - 30) + 99);
}

TEST(XlaOnCpuTest, EachFunctionsRunsHaveTheirOwnOrder) {
  std::vector<TestEvent> python = UnblockedLoop();
  python.insert(python.end(), {{"PjitFunction(<lambda>)", 1, 8},
                               {"PjitFunction(lost)", 11, 8},
                               {"PjitFunction(<lambda>)", 21, 8}});
  std::vector<TestEvent> runs = {Thunk("a", 30, 70, 7),
                                 Thunk("a", 100, 100, 8)};
  for (TestEvent& run : runs)
    run.stats.emplace_back("hlo_module", "jit__lambda");
  const Imported trace(HostPlane({{"python", python}, {"client", runs}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 0, 100));
}

TEST(XlaOnCpuTest, ALinkNamesItsRun) {
  const auto launch = [](int64_t start_us, int64_t run) {
    return TestEvent{"Execute", start_us, 5, {{"_pt", 5}, {"_p", run}}};
  };
  const Imported trace(HostPlane(
      {{"python",
        {StepEvent(0, 0, 10), launch(2, 7), StepEvent(1, 10, 10),
         launch(12, 8)}},
       {"client", {Thunk("a", 30, 70, 7), Thunk("a", 100, 100, 8)}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(100, 100));
}

TEST(XlaOnCpuTest, WithoutADispatchARunStaysInTheStepInWhichItBegan) {
  const Imported trace(
      HostPlane({{"python", {StepEvent(0, 0, 20), StepEvent(1, 20, 100)}},
                 {"client",
                  {Thunk("a", 10, 20, 1), Thunk("b", 30, 20, 1),
                   Thunk("a", 50, 20, 2), Thunk("b", 70, 20, 2)}}}));
  EXPECT_THAT(trace.StepTimesUs(), ElementsAre(50, 70));
  EXPECT_EQ(trace.split.steps[0].spans.size(), 2);
}

}  // namespace
}  // namespace stepscope::xspace
