// The Parse functions of graph.h.
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/cost/graph.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/message.h"
#include "stepscope/v1/graph.pb.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kBytes = 2,
  kStartGroup = 3,
  kFixed32 = 5
};

CodedInputStream StreamOf(std::string_view bytes) {
  return CodedInputStream(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
}

size_t FieldBytes(const FieldDescriptor* field, size_t size) {
  constexpr size_t kStringBytes = 48;
  const bool holds_varints = field != nullptr && field->is_packable() &&
                             field->type() != FieldDescriptor::TYPE_FLOAT &&
                             field->type() != FieldDescriptor::TYPE_DOUBLE;
  return kStringBytes + size * (holds_varints ? sizeof(int64_t) : 1);
}

// Adds `bytes`, a `type` that may hold messages `levels` deep.
void Add(std::string_view bytes, const Descriptor& type, int levels,
         GraphSurvey& survey) {
  constexpr size_t kMessageBytes = 2 * kMaxParsedRatio;
  constexpr size_t kNumberBytes = 16;
  survey.too_deep |= levels < 0;
  if (survey.too_deep) return;
  CodedInputStream input = StreamOf(bytes);
  while (const uint32_t tag = input.ReadTag()) {
    const uint32_t wire_type = tag & 7;
    uint64_t value = 0;
    int size = 0;
    if ((wire_type == kVarint && input.ReadVarint64(&value)) ||
        (wire_type == kFixed64 && input.Skip(8)) ||
        (wire_type == kFixed32 && input.Skip(4))) {
      survey.parsed_bytes += kNumberBytes;
      continue;
    }
    if (wire_type == kStartGroup) {
      // No graph has one, but protobuf would read on.
      survey.parsed_bytes +=
          (bytes.size() - input.CurrentPosition()) * kMaxParsedRatio;
      return;
    }
    if (wire_type != kBytes || !input.ReadVarintSizeAsInt(&size)) return;
    // Protobuf parses what there is of a field that is cut short.
    const std::string_view payload =
        bytes.substr(input.CurrentPosition(), size);
    const FieldDescriptor* field =
        type.FindFieldByNumber(static_cast<int>(tag >> 3));
    if (field != nullptr && field->message_type() != nullptr) {
      survey.parsed_bytes += kMessageBytes;
      survey.nodes += field->name() == "node" ? 1 : 0;
      Add(payload, *field->message_type(), levels - 1, survey);
    } else {
      survey.parsed_bytes += FieldBytes(field, payload.size());
    }
    if (!input.Skip(size)) return;
  }
}

GraphSurvey SurveyOf(std::string_view bytes, const Descriptor& type,
                     int max_nesting) {
  GraphSurvey survey;
  Add(bytes, type, max_nesting, survey);
  return survey;
}

absl::Status Parse(std::string_view bytes, int max_nesting,
                   std::string_view subject,
                   google::protobuf::Message& message) {
  if (bytes.size() > std::numeric_limits<int>::max()) {
    return absl::InvalidArgumentError(
        absl::StrCat(subject, " is over protobuf's limit of 2 GiB"));
  }
  CodedInputStream input = StreamOf(bytes);
  input.SetRecursionLimit(max_nesting);
  if (message.ParseFromCodedStream(&input) && input.ConsumedEntireMessage()) {
    message.DiscardUnknownFields();
    return absl::OkStatus();
  }
  const Descriptor& type = *message.GetDescriptor();
  // Protobuf does not say why a parse failed.
  if (SurveyOf(bytes, type, max_nesting).too_deep) {
    return LimitError(subject, max_nesting, "levels of nesting",
                      "--max-nesting");
  }
  return absl::InvalidArgumentError(
      absl::StrCat(subject, " is not a valid ", type.name(),
                   ": it is truncated or corrupt, or a name is not UTF-8"));
}

// MergeFrom, without a copy of the nodes.
template <typename Message>
void MoveInto(Message& from, Message& to) {
  for (auto& node : *from.mutable_node()) *to.add_node() = std::move(node);
  from.clear_node();
  to.MergeFrom(from);
}

}  // namespace

GraphSurvey SurveyGraph(GraphMessage message, std::string_view bytes,
                        int max_nesting) {
  const Descriptor* const types[] = {
      v1::GraphDef::descriptor(), v1::RunMetadata::FunctionGraphs::descriptor(),
      v1::CostGraphDef::descriptor()};
  return SurveyOf(bytes, *types[static_cast<size_t>(message)], max_nesting);
}

absl::Status ParseGraph(std::string_view bytes, int max_nesting,
                        v1::GraphDef& merge_into) {
  v1::GraphDef graph;
  RETURN_IF_ERROR(Parse(bytes, max_nesting, "the graph", graph));
  MoveInto(graph, merge_into);
  return absl::OkStatus();
}

absl::Status ParseFunctionGraphs(std::string_view bytes, int max_nesting,
                                 v1::GraphDef& defined,
                                 v1::GraphDef& executed) {
  v1::RunMetadata::FunctionGraphs graphs;
  RETURN_IF_ERROR(Parse(bytes, max_nesting, "a function graph", graphs));
  MoveInto(*graphs.mutable_pre_optimization_graph(), defined);
  for (v1::GraphDef& partition : *graphs.mutable_partition_graphs()) {
    MoveInto(partition, executed);
  }
  MoveInto(*graphs.mutable_post_optimization_graph(), executed);
  return absl::OkStatus();
}

absl::Status ParseCostGraph(std::string_view bytes, int max_nesting,
                            v1::CostGraphDef& merge_into) {
  v1::CostGraphDef graph;
  RETURN_IF_ERROR(Parse(bytes, max_nesting, "the cost graph", graph));
  MoveInto(graph, merge_into);
  return absl::OkStatus();
}

}  // namespace stepscope
