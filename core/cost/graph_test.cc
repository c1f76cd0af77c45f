#include "core/cost/graph.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/cost/op_performance.h"
#include "core/model/op.h"
#include "core/testing/testdata.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "google/protobuf/util/message_differencer.h"
#include "gtest/gtest.h"
#include "stepscope/v1/compat.pb.h"
#include "stepscope/v1/device.pb.h"
#include "stepscope/v1/graph.pb.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using ::testing::HasSubstr;
using Refs = std::vector<TensorRef>;

constexpr GraphOrigin kDefined = GraphOrigin::kDefined;
constexpr GraphOrigin kExecuted = GraphOrigin::kExecuted;

template <typename Message>
Message FromText(std::string_view text) {
  Message message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

Graph Grow(const Graph& graph, GraphOrigin origin, std::string_view text) {
  return graph.With(
      origin, std::make_shared<v1::GraphDef>(FromText<v1::GraphDef>(text)));
}

TEST(GraphTest, GrowsWithoutChangingEarlierValues) {
  const Graph first = Grow({}, kExecuted, R"(
      node { name: "b" op: "_FusedMatMul" device: "first" })");
  const Graph second = Grow(Grow(first, kDefined, R"(
      node { name: "a" op: "Const" } node { name: "b" op: "BiasAdd" })"),
                            kExecuted, R"(
      node { name: "b" op: "_FusedMatMul" device: "second" })");

  EXPECT_TRUE(Graph().empty());
  EXPECT_EQ(first.Find("a"), nullptr);
  EXPECT_EQ(first.Position("b"), 0);
  EXPECT_EQ(second.node_count(), 3);
  EXPECT_EQ(second.defined_count(), 2);
  EXPECT_EQ(second.Position("b"), 1);
  EXPECT_EQ(second.TypeOf("b"), "_FusedMatMul");
  EXPECT_EQ(second.Find("b")->device(), "first");
  EXPECT_EQ(second.Find("b", "BiasAdd")->op(), "BiasAdd");
  EXPECT_EQ(second.Find("b", "Relu"), nullptr);
  EXPECT_GT(second.memory_bytes(), first.memory_bytes());
}

TEST(GraphTest, KeepsOrderAcrossManyPieces) {
  Graph graph;
  for (int i = 0; i < 100; ++i) {
    graph = Grow(
        graph, kDefined,
        absl::StrCat("node { name: '", i / 2, "' } node { name: '", i, "' }"));
  }
  int next = 0;
  graph.ForEachDefined([&](const v1::NodeDef& node) {
    EXPECT_EQ(node.name(), absl::StrCat(next));
    EXPECT_EQ(graph.Position(node.name()), next++);
  });
  EXPECT_EQ(next, 100);
}

TEST(GraphTest, MissingSkipsRepeatsAndCutsWhatIsTooLarge) {
  const Graph graph = Grow({}, kDefined, "node { name: 'a' op: 'Relu' }");
  auto offered = FromText<v1::GraphDef>(R"(
      node { name: "a" op: "Relu" }
      node { name: "big" op: "Const" attr { key: "value" value { tensor {
        dtype: DT_FLOAT tensor_shape { dim { size: 20000 } } } } } }
      node { name: "big" op: "Const" }
      node { name: "a" op: "Tanh" }
      node { name: "late" op: "Relu" })");
  (*offered.mutable_node(1)->mutable_attr())["value"]
      .mutable_tensor()
      ->set_tensor_content(std::string(80000, 'x'));

  uint64_t cut = 0;
  const auto missing = std::make_shared<v1::GraphDef>(
      graph.Missing(kDefined, offered, /*max_nodes=*/3, cut));
  ASSERT_EQ(missing->node_size(), 2);
  EXPECT_EQ(missing->node(1).op(), "Tanh");
  EXPECT_EQ(cut, 2);
  EXPECT_LT(missing->SpaceUsedLong(), 10000);
  EXPECT_EQ(graph.With(kDefined, missing).StaticShape({"big"}),
            (Shape{.dtype = v1::DT_FLOAT, .dims = {20000}}));
}

TEST(GraphTest, ReadsListedInputsWithoutAGraph) {
  EXPECT_EQ(Graph().DataInputs("n", "Add", "x, y:1, ^z"),
            (Refs{{"x", 0}, {"y", 1}}));
  EXPECT_EQ(Graph().DataInputs("n", "Add", "x:y, x:-1, x:9999999999, , x:"),
            Refs(5, {"", -1}));
  EXPECT_EQ(Graph().DataInputs("n", "Add", ""), Refs());
}

TEST(GraphTest, StopsAtALongListOfControlInputs) {
  for (const int controls : {32, 33}) {
    std::string inputs = "x";
    for (int i = 0; i < controls; ++i) inputs += ",^c";
    inputs += ",y";
    EXPECT_EQ(Graph().DataInputs("n", "Add", inputs).size(),
              controls == 32 ? 2 : 1);
  }
}

TEST(GraphTest, ForeseesTheMemoryOfAParsedGraph) {
  v1::GraphDef empty_nodes;
  v1::GraphDef inputs;
  v1::GraphDef integers;
  inputs.add_node();
  auto& list = *(*integers.add_node()->mutable_attr())["ksize"].mutable_list();
  for (int i = 0; i < 1000; ++i) {
    empty_nodes.add_node();
    inputs.mutable_node(0)->add_input("x");
    list.add_i(1);
  }
  for (const v1::GraphDef* graph : {&empty_nodes, &inputs, &integers}) {
    const std::string bytes = graph->SerializeAsString();
    const size_t foreseen =
        SurveyGraph(GraphMessage::kGraph, bytes, 64).parsed_bytes;
    EXPECT_GT(2 * foreseen, graph->SpaceUsedLong());
    EXPECT_LT(foreseen, 2 * graph->SpaceUsedLong());
    EXPECT_LE(foreseen, kMaxParsedRatio * bytes.size());
  }
}

TEST(GraphTest, FollowsInputsAcrossDevices) {
  const Graph graph = Grow({}, kExecuted, R"(
      node { name: "sum" op: "AddN" input: ["in", "fed", "loop", "^in"] }
      node { name: "in" op: "_HostRecv"
             attr { key: "tensor_name" value { s: "edge_1" } } }
      node { name: "out" op: "_Send" input: "split:2"
             attr { key: "tensor_name" value { s: "edge_1" } } }
      node { name: "fed" op: "_Recv"
             attr { key: "tensor_name" value { s: "x:0" } }
             attr { key: "client_terminated" value { b: true } } }
      node { name: "loop" op: "_Recv"
             attr { key: "tensor_name" value { s: "edge_2" } } }
      node { name: "back" op: "_Send" input: ["loop", "loop:bad"]
             attr { key: "tensor_name" value { s: "edge_2" } } })");
  EXPECT_EQ(graph.DataInputs("sum", "AddN", ""),
            (Refs{{"split", 2}, {"x", 0}, {"", -1}}));
  EXPECT_EQ(graph.DataInputs("sum", "AddN", "in"), (Refs{{"split", 2}}));
  EXPECT_EQ(graph.DanglingInputs(), 2);  // `split` and the bad port.
}

TEST(GraphTest, KnowsOnlyFullyFixedShapes) {
  const Graph graph = Grow({}, kDefined, R"(
      node { name: "fixed" op: "Placeholder"
             attr { key: "dtype" value { type: DT_HALF } }
             attr { key: "shape" value { shape { dim { size: 4 } } } } }
      node { name: "batch" op: "Placeholder"
             attr { key: "shape" value { shape { dim { size: -1 } } } } })");
  EXPECT_EQ(graph.StaticShape({"fixed"}),
            (Shape{.dtype = v1::DT_HALF, .dims = {4}}));
  EXPECT_EQ(graph.StaticShape({"fixed", 1}), std::nullopt);
  EXPECT_EQ(graph.StaticShape({"batch"}), std::nullopt);
}

TEST(ParseGraphTest, DropsTheLibraryAndRefusesATruncatedGraph) {
  const std::string bytes = ReadTestdata("rnn_loop/graph.pb.gz");
  v1::GraphDef whole;
  ASSERT_TRUE(whole.ParseFromString(bytes));
  v1::GraphDef graph;
  ASSERT_TRUE(ParseGraph(bytes, 64, graph).ok());
  EXPECT_LT(graph.ByteSizeLong(), bytes.size());

  const absl::Status status = ParseGraph(bytes.substr(0, 1001), 64, graph);
  EXPECT_EQ(status.code(), absl::StatusCode::kInvalidArgument);
  EXPECT_THAT(status.message(), HasSubstr("not a valid GraphDef"));
  EXPECT_EQ(graph.node_size(), whole.node_size());
}

TEST(ParseGraphTest, NamesTheNestingLimit) {
  // Node, then twice over: map entry, value, function.
  const std::string bytes = FromText<v1::GraphDef>(R"(
      node { attr { key: "f" value { func {
             attr { key: "g" value { func { name: "h" } } } } } } })")
                                .SerializeAsString();
  v1::GraphDef graph;
  EXPECT_TRUE(ParseGraph(bytes, 7, graph).ok());
  EXPECT_THAT(ParseGraph(bytes, 6, graph).message(),
              HasSubstr("6 levels of nesting (--max-nesting)"));
}

TEST(ParseGraphTest, SortsFunctionGraphsByOrigin) {
  const auto graphs = FromText<v1::RunMetadata::FunctionGraphs>(R"(
      partition_graphs { node { name: "part" } }
      pre_optimization_graph { node { name: "pre" } }
      post_optimization_graph { node { name: "post" } })");
  v1::GraphDef defined;
  v1::GraphDef executed;
  ASSERT_TRUE(
      ParseFunctionGraphs(graphs.SerializeAsString(), 64, defined, executed)
          .ok());
  ASSERT_EQ(defined.node_size(), 1);
  EXPECT_EQ(defined.node(0).name(), "pre");
  ASSERT_EQ(executed.node_size(), 2);
  EXPECT_EQ(executed.node(0).name(), "part");
}

TEST(OpPerformanceTest, EqualsTensorFlows) {
  const auto nodes = std::make_shared<v1::GraphDef>();
  ASSERT_TRUE(ParseGraph(ReadTestdata("convnet/graph.pb.gz"), 64, *nodes).ok());
  v1::RunMetadata last;
  ASSERT_TRUE(last.ParseFromString(ReadRecordedSteps("convnet").back()));
  v1::CostGraphDef costs;
  ASSERT_TRUE(
      ParseCostGraph(last.cost_graph().SerializeAsString(), 64, costs).ok());
  const auto expected = FromText<v1::GetOpPerformanceResponse>(
      ReadTestdata("convnet/expected.op_performance.pbtxt.gz"));

  const WorkerCosts worker{&costs, &expected.op_performance(0).op().device()};
  const OpPerformanceList list(Graph().With(kDefined, nodes), {&worker, 1});
  v1::GetOpPerformanceResponse actual;
  for (size_t i = 0; i < list.size(); ++i) {
    *actual.add_op_performance() = list.Entry(i);
  }
  std::string differences;
  google::protobuf::util::MessageDifferencer differencer;
  differencer.ReportDifferencesToString(&differences);
  EXPECT_TRUE(differencer.Compare(expected, actual)) << differences;
  EXPECT_EQ(list.broken_inputs(), 0);
}

TEST(OpPerformanceTest, TakesEachNodeFromItsNewestWorker) {
  const Graph graph = Grow({}, kDefined, R"(
      node { name: "queue" op: "FIFOQueueV2" }
      node { name: "take" op: "QueueDequeueV2"
             input: ["queue", "queue:1", "gone", "", "^queue"] })");
  const auto newer = FromText<v1::CostGraphDef>(R"(
      node { name: "take" compute_cost: 1 }
      node { name: "take" device: "/gpu:0" compute_cost: 2
             memory_time: 9223372036854775807 })");
  const auto older = FromText<v1::CostGraphDef>(R"(
      node { name: "take" compute_cost: 3 }
      node { name: "queue" device: "/cpu:0"
             output_info { dtype: DT_RESOURCE } })");
  const auto gpu = FromText<v1::DeviceProperties>("type: 'GPU' model: 'T4'");
  const WorkerCosts workers[] = {{&newer, &gpu}, {&older, &gpu}};

  const OpPerformanceList list(graph, workers);
  ASSERT_EQ(list.size(), 2);
  EXPECT_EQ(list.Entry(0).op().device().type(), "CPU");
  EXPECT_EQ(list.Entry(0).op().device().model(), "");
  const v1::OpPerformance take = list.Entry(1);
  EXPECT_EQ(take.compute_cost(), 2000);
  EXPECT_EQ(take.memory_time(), 0);
  EXPECT_EQ(take.op().device().model(), "T4");
  EXPECT_EQ(take.op().attr().at("parent_0_op").s(), "FIFOQueueV2");
  ASSERT_EQ(take.op().inputs_size(), 4);
  EXPECT_EQ(take.op().inputs(0).dtype(), v1::DT_RESOURCE);
  EXPECT_TRUE(take.op().inputs(1).shape().unknown_rank());
  EXPECT_EQ(list.broken_inputs(), 3);
}

TEST(OpPerformanceTest, BoundsAnEntryThatRepeatsAConstant) {
  const auto nodes = std::make_shared<v1::GraphDef>(FromText<v1::GraphDef>(
      "node { name: 'c' op: 'Const' } node { name: 'sum' op: 'AddN' }"));
  (*nodes->mutable_node(0)->mutable_attr())["value"]
      .mutable_tensor()
      ->set_tensor_content(std::string(60000, 'x'));
  for (int i = 0; i < 1000; ++i) nodes->mutable_node(1)->add_input("c");
  const auto costs = FromText<v1::CostGraphDef>("node { name: 'sum' }");
  const WorkerCosts worker{&costs};

  const v1::OpPerformance entry =
      OpPerformanceList(Graph().With(kDefined, nodes), {&worker, 1}).Entry(0);
  EXPECT_EQ(entry.op().inputs_size(), 1000);
  EXPECT_LT(entry.ByteSizeLong(), 2 << 20);
}

TEST(OpDescriptionTest, HasTensorFlowsLayout) {
  const std::optional<Shape> inputs[] = {Shape{.dims = {2, -1}}, Shape{},
                                         std::nullopt};
  EXPECT_EQ(OpDescription("Foo", inputs),
            "[Op=Foo, input_shapes=[[2,?][]<unknown>]");
}

}  // namespace
}  // namespace stepscope
