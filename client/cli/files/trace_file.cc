#include "client/cli/files/trace_file.h"

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "client/cli/files/file_names.h"
#include "client/cli/files/steps_file.h"
#include "client/cli/render/text.h"
#include "core/base/hash.h"
#include "core/base/status_macros.h"
#include "core/import/formats/formats.h"
#include "core/import/limits.h"
#include "core/import/steps/steps_writer.h"
#include "core/import/timeline/timeline.h"

namespace stepscope::cli {
namespace {

// The size of the file bounds the work here, and the server holds each step to
// its own limits. These only keep indexes within 32 bits.
constexpr ImportLimits kLimits = {.max_step_events = INT32_MAX,
                                  .max_trace_events = INT32_MAX,
                                  .max_trace_steps = INT32_MAX};

absl::StatusOr<std::vector<SplitTrace>> SplitFile(
    ProfileFile file, const StepMarker& step_marker) {
  if (file.content != Content::kSteps)
    return SplitProfilerFile(std::move(file), {.step_marker = step_marker});
  std::vector<SplitTrace> splits(1);
  ASSIGN_OR_RETURN(splits.front(), SplitSteps(file.payload, kLimits));
  return splits;
}

// A request for each step. The server reads a timeline of one step that it can
// take as it is, because a StepStats cannot say that the text was repaired.
absl::StatusOr<std::vector<ProfileFile>> SplitTimeline(
    ProfileFile file, size_t max_request_bytes) {
  std::vector<ProfileFile> steps;
  if (file.payload.size() <= max_request_bytes / 2) {
    Anomalies repairs;
    ASSIGN_OR_RETURN(const std::vector<std::string> all,
                     TimelineToStepStats(file.payload, kLimits, &repairs));
    if (all.size() == 1) {
      steps.push_back(std::move(file));
      return steps;
    }
  }
  ASSIGN_OR_RETURN(std::vector<std::string> all,
                   TimelineToStepStats(std::move(file.payload), kLimits));
  for (std::string& step_stats : all)
    steps.push_back({Content::kStepStats, std::move(step_stats)});
  return steps;
}

// Ranks come first, since many share a host.
std::string WorkerOf(const TraceOrigin& origin, std::string_view file_name) {
  if (const auto rank = origin.rank ? origin.rank : RankIn(file_name)) {
    return absl::StrCat("rank-", *rank);
  }
  return Printable(origin.host.empty() ? WorkerIn(file_name) : origin.host);
}

// Whatever else the file holds. WriteSteps leaves out when the step began.
uint64_t DigestOf(const Trace& trace, const TraceStep& step) {
  absl::int128 start_ps = 0;
  if (step.bounds) {
    start_ps = step.bounds->begin_ps;
  } else if (!step.spans.empty()) {
    start_ps = trace.spans[step.spans.front()].start_ps;
  }
  return HashMix(HashBytes(WriteSteps(trace, {&step, 1})),
                 absl::Int128Low64(start_ps));
}

}  // namespace

absl::StatusOr<std::vector<SplitTrace>> SplitProfilerFile(
    ProfileFile file, TraceOptions options) {
  const auto read =
      [&](TraceFormat format) -> absl::StatusOr<std::vector<SplitTrace>> {
    if (file.rest)
      options.more.read = std::bind_front(&StreamedFile::Read, file.rest);
    auto traces = ReadTraces(format, std::move(file.payload), kLimits, options);
    // A fault of the file is the cause of any in its text.
    if (file.rest) RETURN_IF_ERROR(file.rest->Finish());
    return traces;
  };
  switch (file.content) {
    case Content::kXSpace:
      return read(TraceFormat::kXSpace);
    case Content::kKineto:
      return read(TraceFormat::kKineto);
    case Content::kOnnxRuntime:
      return read(TraceFormat::kOnnxRuntime);
    default:
      return absl::InvalidArgumentError(
          "it is no XSpace, and no trace of PyTorch or ONNX Runtime");
  }
}

absl::StatusOr<std::vector<TraceFile>> TraceFile::Parse(
    const std::string& path, ProfileFile file, const StepMarker& step_marker,
    size_t max_request_bytes) {
  const Content content = file.content;
  uint64_t digest = HashBytes(file.payload);
  const std::shared_ptr<StreamedFile> rest = file.rest;
  if (!step_marker.empty() && content != Content::kKineto &&
      content != Content::kXSpace) {
    return InFile(path, absl::InvalidArgumentError(
                            "--step-marker takes only PyTorch's traces and "
                            "XSpaces; this file sets its own steps"));
  }
  std::vector<TraceFile> traces;
  if (content == Content::kTimeline) {
    auto timeline = SplitTimeline(std::move(file), max_request_bytes);
    if (!timeline.ok()) return InFile(path, timeline.status());
    traces.emplace_back().split_.steps.resize(timeline->size());
    traces.back().timeline_ = *std::move(timeline);
  } else {
    auto splits = SplitFile(std::move(file), step_marker);
    if (!splits.ok()) return InFile(path, splits.status());
    for (SplitTrace& split : *splits)
      traces.emplace_back().split_ = std::move(split);
  }
  if (rest) digest = rest->digest();
  // Another marker makes other steps.
  if (!step_marker.empty())
    digest = HashMix(digest, HashBytes(step_marker.pattern()));
  const std::string name = std::filesystem::path(path).filename();
  for (TraceFile& trace : traces) {
    trace.digest_ = digest;
    trace.number_in_name_ = StepNumberIn(name);
    trace.worker_ =
        WorkerOf(trace.split_.trace.origin, traces.size() == 1 ? name : "");
    if (content == Content::kSteps) {
      trace.IdentifyNeutralSteps();
    } else {
      for (size_t index = 0; index < trace.steps(); ++index)
        trace.ids_.push_back({digest, index + 1});
    }
  }
  return traces;
}

// A merger may reorder events, move them in time and drop Python's frames.
uint64_t TraceFile::Fingerprint() const {
  const Trace& trace = split_.trace;
  std::vector<uint64_t> names(trace.strings.size());
  for (StringId id = 0; id < names.size(); ++id)
    names[id] = HashBytes(trace.strings[id]);
  uint64_t sum = 0;
  for (const Span& span : trace.spans) {
    const TraceOp& op = trace.ops[span.op];
    if (op.role == OpRole::kWork)
      sum += HashMix(names[op.name], span.duration_ps);
  }
  return sum;
}

// A profiler writes its file once, but a program may add to its file of neutral
// steps. So each of those is known by itself. They need no clock, so two may
// well be written alike: then their numbers tell them apart, or else the steps
// before them.
void TraceFile::IdentifyNeutralSteps() {
  absl::flat_hash_map<uint64_t, uint64_t> alike;
  digest_ = 0;
  for (size_t index = 0; index < steps(); ++index) {
    const TraceStep& step = split_.steps[index];
    uint64_t digest = DigestOf(split_.trace, step);
    if (!step.number) {
      digest = HashMix(
          digest, number_in_name_ ? *number_in_name_ + index + 1 : digest_);
    }
    ids_.push_back({digest, ++alike[digest]});
    digest_ = HashMix(digest_, digest);
  }
}

int64_t TraceFile::NumberOf(size_t index, int64_t first) const {
  return split_.steps[index].number.value_or(number_in_name_.value_or(first) +
                                             static_cast<int64_t>(index));
}

ProfileFile TraceFile::TakeStep(size_t index) {
  if (!timeline_.empty()) return std::move(timeline_[index]);
  return {Content::kSteps, WriteSteps(split_.trace, {&split_.steps[index], 1})};
}

}  // namespace stepscope::cli
