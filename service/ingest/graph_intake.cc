#include "service/ingest/graph_intake.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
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
  ParsedSize(const Allowance& allowance, bool has_steps)
      : allowance_(allowance),
        may_leave_out_(has_steps && allowance.is_last()) {}

  uint64_t nodes_left_out() const { return nodes_left_out_; }

  // Whether to parse `bytes`.
  absl::StatusOr<bool> Admit(GraphMessage message, std::string_view bytes) {
    const size_t limit_bytes = allowance_.graph_bytes();
    // Most are too small to be worth a look.
    GraphSurvey survey{.parsed_bytes = kMaxParsedRatio * bytes.size()};
    if (bytes_ + survey.parsed_bytes > limit_bytes / 4) {
      survey =
          SurveyGraph(message, bytes, allowance_.import_limits().max_nesting);
    }
    if (bytes_ + survey.parsed_bytes <= limit_bytes) {
      bytes_ += survey.parsed_bytes;
      return true;
    }
    if (!may_leave_out_)
      return allowance_.Exceeded("the graph, parsed,", limit_bytes);
    nodes_left_out_ += std::max<size_t>(survey.nodes, 1);
    return false;
  }

 private:
  const Allowance& allowance_;
  const bool may_leave_out_;
  size_t bytes_ = 0;
  uint64_t nodes_left_out_ = 0;
};

}  // namespace

absl::StatusOr<GraphIntake> TakeInGraphs(
    std::span<const std::string_view> defined, const Profiles& profiles,
    const LiveRun* live, const Options& options, const Allowance& allowance,
    Push& push) {
  const ImportLimits& limits = options.import_limits;
  const RunMetadataParts& metadata = profiles.parts();
  ParsedSize size(allowance, profiles.has_steps());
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
      if (live != nullptr && live->imports.HasGraph(fingerprint)) continue;
      push.graph_fingerprints.push_back(fingerprint);
      const GraphMessage message = field == kFunctionField
                                       ? GraphMessage::kFunctionGraphs
                                       : GraphMessage::kGraph;
      ASSIGN_OR_RETURN(const bool fits, size.Admit(message, part));
      if (!fits) continue;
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
  if (!intake.graph.empty()) push.run_with_graph = live->identity;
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
    std::string bytes = absl::StrJoin(metadata.cost_graph, "");
    ASSIGN_OR_RETURN(const bool fits,
                     size.Admit(GraphMessage::kCostGraph, bytes));
    if (fits) {
      v1::CostGraphDef checked;
      RETURN_IF_ERROR(ParseCostGraph(bytes, limits.max_nesting, checked));
      push.cost_graph = std::move(bytes);
    }
  }
  intake.cut += size.nodes_left_out();
  return intake;
}

}  // namespace stepscope
