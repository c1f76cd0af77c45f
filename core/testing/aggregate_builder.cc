#include "core/testing/aggregate_builder.h"

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "core/import/steps/steps_reader.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/trace/assemble.h"
#include "core/record/measure.h"
#include "core/testing/testdata.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/text_format.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {

AggregateBuilder& AggregateBuilder::AddStepStats(std::string_view bytes,
                                                 std::string_view worker) {
  return Add(importer_->Import({{bytes}}, graph_).value(), worker);
}

AggregateBuilder& AggregateBuilder::AddRunMetadata(std::string_view bytes,
                                                   std::string_view worker) {
  RunMetadataParts parts;
  CHECK_OK(SplitRunMetadata(bytes, parts));
  for (const std::string_view graph : parts.partition_graphs) {
    AddGraph(graph, GraphOrigin::kExecuted);
  }
  return Add(importer_->Import(parts.step_stats, graph_).value(), worker);
}

AggregateBuilder& AggregateBuilder::AddGraph(std::string_view bytes,
                                             GraphOrigin origin) {
  auto nodes = std::make_shared<v1::GraphDef>();
  CHECK_OK(ParseGraph(bytes, ImportLimits().max_nesting, *nodes));
  graph_ = graph_.With(origin, std::move(nodes));
  return *this;
}

AggregateBuilder& AggregateBuilder::AddText(std::string_view text,
                                            std::string_view worker) {
  v1::StepStats stats;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &stats));
  return AddStepStats(stats.SerializeAsString(), worker);
}

AggregateBuilder& AggregateBuilder::AddRecorded(std::string_view name) {
  for (const std::string& bytes : ReadRecordedSteps(name))
    AddRunMetadata(bytes);
  return *this;
}

AggregateBuilder& AggregateBuilder::AddGpuExample() {
  v1::StepStats stats;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(
      ReadTestdata("gpu_step.json"), &stats));
  return AddStepStats(stats.SerializeAsString());
}

AggregateBuilder& AggregateBuilder::AddTrace(Trace trace,
                                             std::string_view worker) {
  return AddSteps(Split(std::move(trace), {}).value(), worker);
}

AggregateBuilder& AggregateBuilder::AddSteps(const SplitTrace& split,
                                             std::string_view worker) {
  StepAssembler assembler(split.trace, *sites_);
  for (const TraceStep& step : split.steps)
    Add(assembler.Assemble(split.trace, step).value(), worker);
  return *this;
}

absl::Status AggregateBuilder::AddNeutralSteps(std::string_view bytes,
                                               const ImportLimits& limits) {
  ASSIGN_OR_RETURN(const StepsReader reader,
                   StepsReader::Open({{bytes}}, limits));
  return reader.Import(*sites_, [&](std::optional<int64_t> /*number*/,
                                    Step& step) { Add(step, "default"); });
}

AggregateBuilder& AggregateBuilder::AddStep(const NamedStep& step,
                                            std::string_view worker) {
  return Add(step.In(*sites_), worker);
}

AggregateBuilder& AggregateBuilder::Add(const Step& step,
                                        std::string_view worker) {
  const StepKey key{.time_us = steps_ * 1'000'000,
                    .number = steps_,
                    .worker = std::string(worker)};
  ++steps_;
  const StepRecord record = catalog_.Bind(sites_->sites(), Measure(step));
  Worker& held = workers_[key.worker];
  if (held.warmup_step_ps.empty())
    held.warmup_step_ps.Add(record.figures.duration_ps);
  held.stats.Add(key, record, catalog_.catalog());
  return *this;
}

Aggregate AggregateBuilder::Build() const {
  Aggregate aggregate{.catalog = catalog_.catalog(), .graph = graph_};
  for (const auto& [name, worker] : workers_) {
    aggregate.stats.Merge(worker.stats);
    aggregate.warmup_step_ps.Merge(worker.warmup_step_ps);
  }
  return aggregate;
}

absl::Status AggregateBuilder::operator()(WorkerVisitor visit) const {
  for (const auto& [name, worker] : workers_) {
    visit("default", name,
          {.catalog = catalog_.catalog(),
           .stats = worker.stats,
           .graph = graph_,
           .warmup_step_ps = worker.warmup_step_ps});
  }
  return absl::OkStatus();
}

}  // namespace stepscope
