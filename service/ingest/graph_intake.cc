#include "service/ingest/graph_intake.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "stepscope/v1/graph.pb.h"

namespace stepscope {
namespace {

// The same bytes mean something else in another field.
enum Field : uint8_t { kGraphField, kPartitionField, kFunctionField };

// Adds up what a request's graphs take once parsed.
class ParsedSize {
 public:
  explicit ParsedSize(const Allowance& allowance) : allowance_(allowance) {}

  absl::Status Add(GraphMessage message, std::string_view bytes) {
    // Most are too small to be worth a look.
    const size_t most_bytes = kMaxParsedRatio * bytes.size();
    bytes_ += bytes_ + most_bytes <= allowance_.graph_bytes() / 4
                  ? most_bytes
                  : ParsedBytes(message, bytes,
                                allowance_.import_limits().max_nesting);
    if (bytes_ <= allowance_.graph_bytes()) return absl::OkStatus();
    return allowance_.Exceeded("the graph, parsed,", allowance_.graph_bytes());
  }

 private:
  const Allowance& allowance_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<GraphIntake> TakeInGraphs(
    std::span<const std::string_view> defined, const RunMetadataParts& metadata,
    const LiveRun* live, const Options& options, const Allowance& allowance,
    Push& push) {
  const ImportLimits& limits = options.import_limits;
  ParsedSize size(allowance);
  std::array<v1::GraphDef, 2> offered;
  auto& [offered_defined, offered_executed] = offered;
  for (const auto& [field, parts] :
       {std::pair(kGraphField, defined),
        std::pair(kPartitionField,
                  std::span<const std::string_view>(metadata.partition_graphs)),
        std::pair(kFunctionField, std::span<const std::string_view>(
                                      metadata.function_graphs))}) {
    for (const std::string_view part : parts) {
      ASSIGN_OR_RETURN(uint64_t fingerprint,
                       field == kFunctionField
                           ? FunctionGraphsFingerprint(part, limits)
                           : GraphFingerprint(part, limits));
      fingerprint = HashMix(fingerprint, field);
      if (live != nullptr && live->packers.HasGraph(fingerprint)) continue;
      push.graph_fingerprints.push_back(fingerprint);
      RETURN_IF_ERROR(size.Add(field == kFunctionField
                                   ? GraphMessage::kFunctionGraphs
                                   : GraphMessage::kGraph,
                               part));
      RETURN_IF_ERROR(
          field == kFunctionField
              ? ParseFunctionGraphs(part, limits.max_nesting, offered_defined,
                                    offered_executed)
              : ParseGraph(
                    part, limits.max_nesting,
                    field == kGraphField ? offered_defined : offered_executed));
    }
  }

  // Only now, so that it holds every graph that was just skipped as stored.
  GraphIntake intake{live != nullptr ? live->dictionary.Peek()->graph
                                     : Graph()};
  if (!intake.graph.empty()) push.run_with_graph = live->id;
  for (const GraphOrigin origin :
       {GraphOrigin::kDefined, GraphOrigin::kExecuted}) {
    const auto index = static_cast<size_t>(origin);
    if (offered[index].node().empty()) continue;
    const CatalogLimits& most = options.catalog_limits;
    const bool full = intake.graph.memory_bytes() >= most.max_text_bytes;
    v1::GraphDef missing = intake.graph.Missing(
        origin, offered[index], full ? 0 : most.max_ops, intake.cut);
    if (missing.node().empty()) continue;
    push.nodes[index] = std::make_shared<v1::GraphDef>(std::move(missing));
    intake.new_bytes += push.nodes[index]->SpaceUsedLong();
    intake.graph = intake.graph.With(origin, push.nodes[index]);
  }

  if (!metadata.cost_graph.empty()) {
    push.cost_graph = absl::StrJoin(metadata.cost_graph, "");
    RETURN_IF_ERROR(size.Add(GraphMessage::kCostGraph, push.cost_graph));
    v1::CostGraphDef checked;
    RETURN_IF_ERROR(
        ParseCostGraph(push.cost_graph, limits.max_nesting, checked));
  }
  return intake;
}

}  // namespace stepscope
