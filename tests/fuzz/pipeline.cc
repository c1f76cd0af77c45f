#include "tests/fuzz/pipeline.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/numeric/int128.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/analysis/collective_table.h"
#include "core/analysis/matched_step.h"
#include "core/base/bytes.h"
#include "core/base/status_macros.h"
#include "core/import/steps/steps_reader.h"
#include "core/import/steps/steps_writer.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/timeline/timeline.h"
#include "core/import/trace/assemble.h"
#include "core/import/trace/step_marker.h"
#include "core/model/text.h"
#include "core/record/measure.h"
#include "core/record/step_collectives.h"
#include "core/views/chrome_json.h"
#include "core/views/kernel_table.h"
#include "core/views/op_in_depth.h"
#include "core/views/op_table.h"
#include "core/views/outputs.h"
#include "core/views/report.h"
#include "core/views/summary.h"
#include "core/views/tensor_sizes.h"
#include "core/views/tf_stats.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/message.h"
#include "google/protobuf/struct.pb.h"
#include "service/tables/rows.h"
#include "stepscope/v1/device.pb.h"
#include "tests/fuzz/fuzzer.h"

namespace stepscope::fuzz {
namespace {

using google::protobuf::FieldDescriptor;

constexpr CatalogLimits kSmallCatalog = {
    .max_ops = 3, .max_outputs_per_op = 1, .max_variants_per_op = 1};

void CheckReply(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_repeated()) {
      if (field->message_type() == nullptr) continue;
      for (int i = 0; i < reflection.FieldSize(message, field); ++i)
        CheckReply(reflection.GetRepeatedMessage(message, field, i));
    } else if (field->message_type() != nullptr) {
      CheckReply(reflection.GetMessage(message, field));
    } else if (field->type() == FieldDescriptor::TYPE_DOUBLE) {
      CHECK(std::isfinite(reflection.GetDouble(message, field)))
          << field->full_name();
    } else if (field->type() == FieldDescriptor::TYPE_STRING) {
      std::string text = reflection.GetString(message, field);
      std::erase(text, '\0');  // A device's description may hold one.
      CHECK(IsCleanText(text)) << field->full_name();
    }
  }
}

void CheckFigures(const StepRecord& record) {
  CHECK_GE(record.figures.idle_ps(), 0);
  for (const int64_t part_ps : record.figures.busy_ps) CHECK_GE(part_ps, 0);
  for (const Int128 idle_ps : record.figures.summed_idle_ps)
    CHECK(idle_ps >= 0);
  for (const Sample& sample : record.samples) {
    CHECK(sample.nested_ps == 0 ||
          (0 < sample.nested_ps && sample.nested_ps <= sample.duration_ps));
  }
}

// The neutral form shortens such gaps, which only a broken clock makes.
bool SpansDays(const Trace& trace, const TraceStep& step) {
  std::vector<absl::int128> times_ps;
  if (step.bounds) times_ps = {step.bounds->begin_ps, step.bounds->end_ps};
  for (const auto* spans : {&step.spans, &step.borrowed}) {
    for (const uint32_t i : *spans) times_ps.push_back(trace.spans[i].start_ps);
  }
  if (times_ps.empty()) return false;
  const auto [first_ps, last_ps] = std::ranges::minmax(times_ps);
  return last_ps - first_ps > 3 * kPsPerDay;
}

}  // namespace

Pipeline::Pipeline(std::string_view input)
    : draws_views_(input.size() % 4 == 0),
      builder_(input.size() % 5 == 0 ? kSmallCatalog : CatalogLimits()) {}

void Pipeline::SetDevice(std::string_view bytes) {
  auto device = std::make_shared<v1::DeviceProperties>();
  if (device->ParseFromString(bytes)) aggregate_.device = std::move(device);
}

std::string Pipeline::Add(const Step& step) {
  const StepRecord record = builder_.Bind(cache_.sites.sites(), Measure(step));
  CheckFigures(record);
  if (const std::optional<std::string> chunk = builder_.TakeChunk())
    CHECK_OK(loaded_.Load(*chunk));

  rows::StepFigures row;
  ToRow(record.figures, row);
  const std::string figures = BlockOf(row);
  const std::string events = record.EncodeEvents();
  ByteReader reader(figures);
  reader.Message(row);
  StepRecord decoded{.figures = FromRow(row, reader)};
  CHECK_OK(reader.Finish("the figures"));
  CHECK_OK(decoded.DecodeEvents(events, loaded_.catalog()));
  CHECK_EQ(decoded.samples.size(), record.samples.size());
  for (size_t i = 0; i < record.samples.size(); ++i) {
    const Sample& ours = record.samples[i];
    const Sample& theirs = decoded.samples[i];
    CHECK(ours.variant == theirs.variant && ours.start_ps == theirs.start_ps &&
          ours.duration_ps == theirs.duration_ps &&
          ours.nested_ps == theirs.nested_ps);
  }
  CHECK(decoded.EncodeEvents() == events);
  if (draws_views_) CHECK_OK(CheckTimeline(decoded, loaded_.catalog()));

  ++steps_;
  aggregate_.stats.Add({.time_us = steps_, .number = steps_}, decoded,
                       loaded_.catalog());
  return figures + events;
}

void Pipeline::AddSteps(const SplitTrace& split) {
  SetDevice(split.trace.origin.device);
  const std::string bytes = WriteSteps(split.trace, split.steps);
  StepAssembler assembler(split.trace, cache_.sites);
  size_t index = 0;
  const auto compare = [&](std::optional<int64_t> number, Step& neutral) {
    const TraceStep& step = split.steps.at(index++);
    CHECK(number == step.number);
    const std::string stored =
        Add(assembler.Assemble(split.trace, step).value());
    CHECK(Add(neutral) == stored || SpansDays(split.trace, step))
        << "the neutral form differs in step " << index - 1;
  };
  CHECK_OK(
      StepsReader::Open({{bytes}}, {}).value().Import(cache_.sites, compare));
  CHECK_EQ(index, split.steps.size());
}

void Pipeline::AddTrace(TraceFormat format, std::string_view bytes) {
  if (format != TraceFormat::kTimeline) {
    static const StepMarker kMarker = StepMarker::Parse("train|mm").value();
    const TraceOptions options = {
        .input_wait_ps = bytes.size() % 3 == 0 ? kPsPerUs : 0,
        .step_marker = bytes.size() % 7 == 0 ? kMarker : StepMarker()};
    const absl::StatusOr<std::vector<SplitTrace>> workers =
        ReadTraces(format, std::string(bytes), kLimits, options);
    if (!workers.ok()) return CheckRefusal(workers.status());
    for (const SplitTrace& split : *workers) AddSteps(split);
    return;
  }
  const absl::StatusOr<std::vector<std::string>> steps =
      TimelineToStepStats(std::string(bytes), kLimits);
  if (!steps.ok()) return CheckRefusal(steps.status());
  for (const std::string& step_stats : *steps)
    Add(cache_.step_stats.Import({{step_stats}}).value());
}

void Pipeline::Finish() {
  if (steps_ == 0) return;
  aggregate_.catalog = loaded_.catalog();
  CHECK_EQ(aggregate_.catalog.variant_count(),
           builder_.catalog().variant_count());
  CheckCalculator(aggregate_);
  if (draws_views_) CheckViews(aggregate_);
}

bool SameButForOrder(std::string a, std::string b) {
  if (a == b) return true;
  constexpr size_t kChecksumBytes = 4;
  for (std::string* block : {&a, &b}) {
    block->resize(block->size() - kChecksumBytes);
    std::ranges::sort(*block);
  }
  return a == b;
}

void CheckCalculator(const Aggregate& aggregate) {
  const std::string block = aggregate.stats.Encode(aggregate.catalog);
  absl::StatusOr<StatsCalculator> decoded =
      StatsCalculator::Decode(block, aggregate.catalog);
  CHECK_OK(decoded.status());
  CHECK(SameButForOrder(decoded->Encode(aggregate.catalog), block));

  CatalogBuilder other;
  StatsCalculator merged;
  merged.Merge(*decoded, aggregate.catalog, other.Absorb(aggregate.catalog));
  merged.Merge(StatsCalculator(merged));
  CHECK_EQ(merged.summary().traced_steps(),
           2 * aggregate.stats.summary().traced_steps());
}

absl::Status CheckTimeline(const StepRecord& record, const Catalog& catalog) {
  std::string json = ChromeHead("model", "run", 1);
  ChromeCursor cursor;
  RETURN_IF_ERROR(AppendChromeItems("worker", record, catalog, Graph(),
                                    /*start_ns=*/0, SIZE_MAX, cursor, json));
  json += kChromeTail;
  google::protobuf::Value parsed;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(json, &parsed));

  ASSIGN_OR_RETURN(const StepCollectives own,
                   StepCollectives::Unpack(record.layout.collectives));
  CheckCollectives(record.figures, own);
  return absl::OkStatus();
}

void CheckCollectives(const StepFigures& figures, const StepCollectives& own) {
  // A second rank has lost the first collective.
  std::vector<RankStep> ranks = {{0, figures, own}, {1, figures, own}};
  if (!own.calls.empty())
    ranks[1].collectives.calls.erase(ranks[1].collectives.calls.begin());
  const MatchedStep matched = MatchedStep::Of(ranks, {});
  const std::string_view names[] = {"a", "b"};
  CHECK_GE(TabulateCollectives({&matched, 1}, names).waiting_per_step_us(), 0);
}

void CheckViews(const Aggregate& aggregate) {
  const auto workers = [&](WorkerVisitor visit) {
    visit("run", "worker", aggregate);
    return absl::OkStatus();
  };
  const v1::GetOpTableResponse table = OpTable({}, aggregate, workers).value();
  CheckReply(table);
  for (const v1::GroupBy by :
       {v1::GROUP_BY_NAME_SCOPE, v1::GROUP_BY_SHAPE, v1::GROUP_BY_SOURCE,
        v1::GROUP_BY_PASS, v1::GROUP_BY_SCOPE_AND_OP}) {
    v1::GetOpTableRequest request;
    request.set_group_by(by);
    request.set_fold_layers(true);
    CheckReply(OpTable(request, aggregate, workers).value());
  }
  CheckReply(Summary(aggregate));
  CheckReply(TfStats(aggregate));
  CheckReply(Report({}, aggregate));
  CheckReply(TensorSizes({}, aggregate));
  CheckReply(KernelTable({}, aggregate).value());
  CheckReply(ListOutputs({}, aggregate).value());
  for (const v1::OpRow& row : table.rows()) {
    if (row.occurrences() == 0) continue;
    v1::GetOpRequest request;
    request.set_name(row.name());
    if (const auto op = OpInDepth(request, aggregate, workers); op.ok())
      CheckReply(*op);
    break;
  }
}

void CheckRefusal(const absl::Status& status) {
  CHECK(absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status))
      << status;
  CHECK(!status.message().empty());
}

}  // namespace stepscope::fuzz
