#include "service/ingest/profiles.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/status_macros.h"
#include "core/import/formats/formats.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/timeline/timeline.h"
#include "core/import/trace/assemble.h"
#include "service/ingest/trace_payload.h"

namespace stepscope {

absl::StatusOr<Profiles> Profiles::Read(const Envelope& envelope,
                                        const Options& options,
                                        const Allowance& allowance) {
  const ImportLimits& limits = allowance.import_limits();
  Profiles profiles;
  switch (envelope.payload) {
    case Envelope::Payload::kStepStats:
      profiles.parts_.step_stats = envelope.payload_parts;
      profiles.scattered_step_stats_ = envelope.scattered_step_stats;
      break;
    case Envelope::Payload::kRunMetadata:
      for (const std::string_view part : envelope.payload_parts)
        RETURN_IF_ERROR(SplitRunMetadata(part, profiles.parts_, limits));
      if (profiles.empty()) {
        return absl::InvalidArgumentError(
            "the run_metadata is empty: run the step with trace_level = "
            "FULL_TRACE");
      }
      break;
    case Envelope::Payload::kTrace:
      RETURN_IF_ERROR(profiles.ReadTraceField(envelope, options, allowance));
      break;
    case Envelope::Payload::kSteps: {
      ASSIGN_OR_RETURN(profiles.steps_,
                       StepsReader::Open(envelope.payload_parts, limits));
      break;
    }
    case Envelope::Payload::kNone:
    case Envelope::Payload::kTimings:
      break;
  }
  return profiles;
}

absl::Status Profiles::ReadTraceField(const Envelope& envelope,
                                      const Options& options,
                                      const Allowance& allowance) {
  ASSIGN_OR_RETURN(TracePayload trace, ReadTracePayload(envelope.payload_parts,
                                                        options, allowance));
  if (trace.format == TraceFormat::kTimeline) {
    ASSIGN_OR_RETURN(
        timeline_step_stats_,
        TimelineToStepStats(std::move(trace.bytes), allowance.import_limits(),
                            &timeline_repairs_));
  } else {
    ASSIGN_OR_RETURN(
        std::vector<SplitTrace> workers,
        ReadTraces(trace.format, std::move(trace.bytes),
                   allowance.import_limits(), {trace.input_wait_ps}));
    if (workers.size() > 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the trace merges ", workers.size(),
          " ranks, and a request is one worker's; send each rank's own trace, "
          "or give the file to `stepscope push`"));
    }
    split_ = std::move(workers.front());
  }
  return absl::OkStatus();
}

bool Profiles::has_steps() const {
  return !parts_.step_stats.empty() || !timeline_step_stats_.empty() ||
         split_ || steps_;
}

bool Profiles::empty() const {
  return !has_steps() && parts_.cost_graph.empty() &&
         parts_.partition_graphs.empty() && parts_.function_graphs.empty();
}

std::string_view Profiles::device() const {
  if (steps_) return steps_->origin().device;
  if (!split_) return "";
  return split_->trace.origin.device;
}

std::string_view Profiles::peer_group() const {
  if (steps_) return steps_->origin().peer_group;
  if (!split_) return "";
  return split_->trace.origin.peer_group;
}

absl::Status Profiles::ForEachStep(SiteCache& cache, const Graph& graph,
                                   const ImportLimits& limits,
                                   Visitor visit) const {
  if (steps_) return steps_->Import(cache.sites, visit);
  if (split_) {
    StepAssembler assembler(split_->trace, cache.sites);
    for (const TraceStep& part : split_->steps) {
      ASSIGN_OR_RETURN(Step step, assembler.Assemble(split_->trace, part));
      visit(part.number, step);
    }
    return absl::OkStatus();
  }
  StepStatsImporter& importer = cache.step_stats;
  for (const std::string& step_stats : timeline_step_stats_) {
    ASSIGN_OR_RETURN(Step step, importer.Import({{step_stats}}, graph, limits));
    if (&step_stats == &timeline_step_stats_.back())
      step.anomalies.Merge(timeline_repairs_);
    visit(std::nullopt, step);
  }
  if (parts_.step_stats.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      Step step,
      scattered_step_stats_.empty()
          ? importer.Import(parts_.step_stats, graph, limits)
          : importer.ImportScattered(scattered_step_stats_, graph, limits));
  visit(std::nullopt, step);
  return absl::OkStatus();
}

}  // namespace stepscope
