// The input is a RunMetadata: its StepStats, graphs and cost graph.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "core/base/status_macros.h"
#include "core/cost/graph.h"
#include "core/cost/op_performance.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/stepstats/step_stats.h"
#include "stepscope/v1/compat.pb.h"
#include "stepscope/v1/step_stats.pb.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"

namespace stepscope::fuzz {
namespace {

using Mode = StepStatsImporter::Mode;

void AddNodes(GraphOrigin origin, const v1::GraphDef& offered, Graph& graph) {
  constexpr size_t kMaxNodes = 30;
  uint64_t cut = 0;
  graph = graph.With(origin, std::make_shared<v1::GraphDef>(graph.Missing(
                                 origin, offered, kMaxNodes, cut)));
  CHECK(graph.Missing(origin, offered, kMaxNodes, cut).node().empty());
}

absl::Status AddGraphs(const RunMetadataParts& parts, Graph& graph) {
  v1::GraphDef defined;
  v1::GraphDef executed;
  for (const std::string_view part : parts.partition_graphs) {
    RETURN_IF_ERROR(GraphFingerprint(part).status());
    RETURN_IF_ERROR(ParseGraph(part, kLimits.max_nesting, executed));
  }
  for (const std::string_view part : parts.function_graphs) {
    RETURN_IF_ERROR(FunctionGraphsFingerprint(part).status());
    RETURN_IF_ERROR(
        ParseFunctionGraphs(part, kLimits.max_nesting, defined, executed));
  }
  AddNodes(GraphOrigin::kDefined, defined, graph);
  AddNodes(GraphOrigin::kExecuted, executed, graph);

  v1::CostGraphDef costs;
  for (const std::string_view part : parts.cost_graph)
    RETURN_IF_ERROR(ParseCostGraph(part, kLimits.max_nesting, costs));
  const WorkerCosts workers[] = {{.costs = &costs}};
  const OpPerformanceList list(graph, workers);
  CHECK_LE(list.size(), graph.defined_count());
  for (size_t i = 0; i < list.size(); ++i)
    CHECK(graph.Find(list.Entry(i).node()) != nullptr);
  return absl::OkStatus();
}

void CheckSame(const absl::StatusOr<std::string>& expected,
               const absl::StatusOr<std::string>& actual, const char* path) {
  CHECK_EQ(expected.ok(), actual.ok())
      << path << ": " << expected.status() << " but " << actual.status();
  CHECK(!expected.ok() || *expected == *actual) << path;
}

}  // namespace

void TestInput(std::string_view input) {
  v1::RunMetadata message;
  const bool is_valid = message.ParseFromString(input);
  RunMetadataParts parts;
  if (const absl::Status status = SplitRunMetadata(input, parts);
      !status.ok()) {
    CHECK(!is_valid || absl::IsResourceExhausted(status)) << status;
    return CheckRefusal(status);
  }
  Pipeline pipeline(input);
  if (const absl::Status status = AddGraphs(parts, pipeline.graph());
      !status.ok()) {
    CheckRefusal(status);
  }

  const auto store =
      [&](const absl::StatusOr<Step>& step) -> absl::StatusOr<std::string> {
    if (!step.ok()) return step.status();
    return pipeline.Add(*step);
  };
  const Graph& graph = pipeline.graph();
  StepStatsImporter decoding(pipeline.cache().sites, Mode::kDecodeAll);
  const auto stored = store(decoding.Import(parts.step_stats, graph, kLimits));
  if (!stored.ok()) CheckRefusal(stored.status());
  if (is_valid && !absl::IsResourceExhausted(stored.status())) {
    CHECK_OK(stored.status());
    message.mutable_step_stats()->DiscardUnknownFields();
    const std::string canonical = message.step_stats().SerializeAsString();
    if (canonical != absl::StrJoin(parts.step_stats, "")) {
      CheckSame(stored, store(decoding.Import({{canonical}}, graph, kLimits)),
                "as protobuf reads it");
    }
  }
  StepStatsImporter skimming(pipeline.cache().sites);
  CheckSame(stored, store(skimming.Import(parts.step_stats, graph, kLimits)),
            "skimmed");
  // This time it knows the nodes by their digests.
  if (parts.step_stats.size() == 1) {
    const ScatteredBytes scattered(parts.step_stats[0]);
    CheckSame(
        stored,
        store(skimming.ImportScattered(scattered.pieces(), graph, kLimits)),
        "scattered");
  }
  pipeline.Finish();
}

}  // namespace stepscope::fuzz
