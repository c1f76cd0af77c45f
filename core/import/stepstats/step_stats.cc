#include "core/import/stepstats/step_stats.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "core/import/stepstats/decoder.h"
#include "core/import/stepstats/executors.h"
#include "core/import/stepstats/host_threads.h"
#include "core/import/stepstats/lane_name.h"
#include "core/import/stepstats/node.h"
#include "core/import/stepstats/report_events.h"
#include "core/import/stepstats/tracer_lanes.h"
#include "core/model/anomalies.h"
#include "core/model/op.h"

namespace stepscope {
namespace {

using stepstats::Decoder;
using stepstats::EncodedLane;
using stepstats::LaneRole;
using stepstats::Node;

// Gives `step` a lane for each of `encoded` that is not the host's threads.
// Returns which of them only launch work that tracers time.
std::vector<bool> AddLanes(std::span<const EncodedLane> encoded,
                           SiteTable& sites, stepstats::TracerLanes& tracers,
                           Step& step) {
  const bool has_streams = std::ranges::any_of(encoded, [](const auto& lane) {
    return TimesDeviceWork(lane.name.role);
  });
  std::vector<bool> launches(encoded.size());
  for (const EncodedLane& source : encoded) {
    const stepstats::LaneName& name = source.name;
    if (name.role == LaneRole::kHostThreads) continue;
    const auto i = static_cast<uint32_t>(step.lanes.size());
    Lane& lane = step.lanes.emplace_back();
    lane.name = sites.InternName(name.text);
    if (name.role != LaneRole::kExecutor) {
      lane.side = Side::kDevice;
      tracers.AddTracer(name, i);
      continue;
    }
    lane.device = sites.InternName(name.text);
    lane.task = sites.InternName(name.task);
    if (!name.IsAccelerator()) continue;
    tracers.AddExecutor(name, i);
    launches[i] = has_streams;
    if (!has_streams) {
      lane.side = Side::kDevice;
      step.anomalies[Anomaly::kLaunchTimesAsDevice] = 1;
    }
  }
  tracers.NameLanes(step);
  return launches;
}

}  // namespace

StepStatsImporter::StepStatsImporter(SiteTable& sites, Mode mode)
    : sites_(sites), mode_(mode) {}

StepStatsImporter::~StepStatsImporter() = default;

absl::StatusOr<Step> StepStatsImporter::Import(
    std::span<const std::string_view> parts, const Graph& graph,
    const ImportLimits& limits) {
  Decoder decoder(limits);
  RETURN_IF_ERROR(decoder.ListLanes(parts));
  return ImportLanes(decoder, graph);
}

absl::StatusOr<Step> StepStatsImporter::ImportScattered(
    Pieces pieces, const Graph& graph, const ImportLimits& limits) {
  if (Decoder decoder(limits); decoder.ListScatteredLanes(pieces)) {
    absl::StatusOr<Step> step = ImportLanes(decoder, graph);
    if (step.ok()) return step;
  }
  // Only a reading in one piece can tell a fault or a limit from an odd layout.
  // A table whose allowance is spent stays so, and Finish reports that again.
  const std::string joined = PieceReader(pieces).Join();
  return Import({{joined}}, graph, limits);
}

absl::StatusOr<Step> StepStatsImporter::ImportLanes(Decoder& decoder,
                                                    const Graph& graph) {
  if (!executors_ || executors_->graph().node_count() != graph.node_count())
    executors_ = std::make_unique<stepstats::Executors>(sites_, graph);
  executors_->StartStep(/*skims=*/mode_ == Mode::kSkim);
  Step step;
  step.events.reserve(last_events_);
  stepstats::HostThreads host_threads(sites_);
  stepstats::TracerLanes tracers(sites_);
  const std::vector<EncodedLane>& lanes = decoder.lanes();
  const std::vector<bool> launches = AddLanes(lanes, sites_, tracers, step);
  // They have the same ops as the host's threads, in full.
  const bool has_executors = std::ranges::any_of(lanes, [](const auto& lane) {
    return lane.name.role == LaneRole::kExecutor;
  });

  uint32_t lane = 0;
  for (const EncodedLane& source : lanes) {
    const stepstats::LaneName& name = source.name;
    const stepstats::ReportEvents report(sites_, name.text, lane);
    decoder.allocators().SetTask(sites_.InternName(name.task));
    const auto add = [&](std::string_view part, std::string_view bytes) {
      Node node;
      RETURN_IF_ERROR(decoder.Decode(part, bytes, decoder.allocators(), node));
      step.anomalies[Anomaly::kBadOutput] += node.negative_sizes;
      if (name.role == LaneRole::kHostThreads) {
        if (!has_executors) host_threads.Add(name, node);
        return absl::OkStatus();
      }
      report.Add(node, step);
      if (TimesDeviceWork(name.role)) tracers.Add(name, lane, node);
      if (name.role == LaneRole::kSync)
        ++step.anomalies[Anomaly::kRuntimeEventsSkipped];
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(
        name.role == LaneRole::kExecutor
            ? executors_->AddLane(decoder, source, lane, report, step)
            : decoder.ForEachNode(source, add));
    if (name.role != LaneRole::kHostThreads) ++lane;
  }
  host_threads.Finish(step);
  // Ids mean nothing once the allowance is spent, which Finish will report.
  if (!sites_.spent()) tracers.Finish(launches, step);
  if (!sites_.spent()) executors_->AddCosts(launches, step);
  step.allocator_peaks = decoder.allocators().Peaks(sites_);
  last_events_ = step.events.size();
  RETURN_IF_ERROR(sites_.Finish(step));
  return step;
}

}  // namespace stepscope
