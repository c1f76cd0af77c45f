#include "core/import/stepstats/executors.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "core/base/fingerprint.h"
#include "core/base/status_macros.h"
#include "core/import/op_kind.h"
#include "core/import/stepstats/skim.h"
#include "core/import/tf_labels.h"
#include "core/model/anomalies.h"
#include "core/step/sites.h"

namespace stepscope::stepstats {
namespace {

bool IsTransfer(const Node& node) {
  return node.name == tf::kRecvTensor &&
         tf::ParseExecutorLabel(node.label).type.empty();
}

// Whether StatSummarizer sees an admitted node otherwise than the tables do.
bool ReportDiffers(const Node& node) {
  return node.from_nanos || IsTransfer(node);
}

SiteOutputs OutputsOf(const Node& node, std::string_view type) {
  const size_t count = node.outputs.size();
  SiteOutputs outputs = {std::vector(count, Shape{.unknown_rank = true}),
                         node.allocated_bytes};
  std::vector<bool> filled(count);
  for (const auto& [slot, shape] : node.outputs) {
    const auto index =
        static_cast<size_t>(count == 1 ? OutputIndex(type, slot) : slot);
    if (index >= count || filled[index]) {
      ++outputs.misplaced;
    } else {
      filled[index] = true;
      outputs.shapes[index] = shape;
    }
  }
  return outputs;
}

}  // namespace

// Its site and kind are still to come.
[[gnu::always_inline]] inline void Executors::AddEvent(absl::int128 start_ps,
                                                       int64_t duration_ps,
                                                       uint32_t lane,
                                                       Step& step) {
  runs_.push_back({.event = static_cast<uint32_t>(step.events.size())});
  // Filled in place: copying a temporary would wait for its stores.
  [[clang::always_inline]] step.events.emplace_back();
  Event& event = step.events.back();
  event.start_ps = start_ps;
  event.duration_ps = duration_ps;
  event.lane = lane;
}

inline void Executors::Describe(Known known, Costing::Run& run, Step& step) {
  run.node = known.node;
  step.events[run.event].site = known.site;
  step.events[run.event].kind = known.kind;
}

absl::Status Executors::AddLane(Decoder& decoder, const EncodedLane& source,
                                uint32_t lane, const ReportEvents& report,
                                Step& step) {
  const Lane& own = step.lanes[lane];
  const uint64_t lane_hash = Fingerprint(own.device, own.side);
  AllocatorTracker& allocators = decoder.allocators();
  // Digests are looked up afterwards, so that their cache misses overlap.
  struct Unknown {
    uint64_t digest;
    std::string_view part;
    std::string_view bytes;
    size_t run;
  };
  std::vector<Unknown> unknown;
  unknown.reserve(
      std::min(source.nodes, step.events.capacity() - step.events.size()));
  const auto decode = [&](std::string_view part, std::string_view bytes) {
    Node node;
    RETURN_IF_ERROR(decoder.Decode(part, bytes, allocators, node));
    step.anomalies[Anomaly::kBadOutput] += node.negative_sizes;
    const bool is_admitted = AdmitDuration(node.duration_ps, step.anomalies);
    if (!is_admitted || ReportDiffers(node)) report.Add(node, step);
    if (is_admitted) {
      AddEvent(node.start_ps, static_cast<int64_t>(node.duration_ps), lane,
               step);
      Describe(Learn(node, own), runs_.back(), step);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(decoder.ForEachNode(
      source, [&](std::string_view part, std::string_view bytes) {
        const size_t changes = allocators.change_count();
        const std::optional<Skimmed> skimmed =
            skims_ ? Skim(part, bytes, allocators) : std::nullopt;
        if (!skimmed) [[unlikely]] {
          allocators.Rewind(changes);
          return decode(part, bytes);
        }
        const uint64_t digest = skimmed->digest + lane_hash;
        by_digest_.prefetch(digest);
        unknown.emplace_back(digest, part, bytes, runs_.size());
        AddEvent(absl::int128{skimmed->start_us} * kPsPerUs,
                 skimmed->duration_us * kPsPerUs, lane, step);
        return absl::OkStatus();
      }));

  for (const auto& [digest, part, bytes, run] : unknown) {
    if (const auto found = by_digest_.find(digest); found != by_digest_.end())
        [[likely]] {
      Describe(found->second, runs_[run], step);
      continue;
    }
    Node node;
    AllocatorTracker told_already;
    RETURN_IF_ERROR(decoder.Decode(part, bytes, told_already, node));
    const Known known = Learn(node, own);
    Describe(known, runs_[run], step);
    // Only decoding finds that fault, and it must be counted each time.
    step.anomalies[Anomaly::kBadOutput] += node.negative_sizes;
    if (node.negative_sizes == 0 && !sites_.spent()) {
      by_digest_[digest] = known;
      sites_.Keep(SiteTable::kIndexBytes + sizeof(known));
    }
  }
  return absl::OkStatus();
}

Executors::Known Executors::Learn(const Node& node, const Lane& lane) {
  tf::ExecutorLabel label = tf::ParseExecutorLabel(node.label);
  SiteOp op = {.shown_in = ReportDiffers(node) ? ShownIn::kTables
                                               : ShownIn::kTablesAndReport,
               .side = lane.side,
               .kind = KindOfOpType(label.type),
               .device = lane.device,
               .name = sites_.InternName(node.name),
               .inputs = sites_.InternInputs(label.inputs)};
  Site site = {.memory = node.memory};
  if (IsTransfer(node)) {
    const auto [source, bytes] = tf::ParseTransferLabel(node.label);
    label.type = tf::kRecvTensor;
    op.kind = OpKind::kCommunication;
    op.source_device = sites_.InternName(source.empty() ? "unknown" : source);
    site.transfer_bytes =
        node.requested_bytes > 0 ? node.requested_bytes : bytes;
  }
  op.type = sites_.InternName(label.type);
  site.op = sites_.InternOp(op);
  site.outputs = sites_.InternOutputs(OutputsOf(node, label.type));
  const SiteId id = sites_.InternSite(site);
  return {id, costing_.Learn(node, label, id), op.kind};
}

}  // namespace stepscope::stepstats
