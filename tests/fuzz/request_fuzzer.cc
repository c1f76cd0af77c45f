// The input is a PushRequest, perhaps compressed.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_join.h"
#include "client/cli/files/steps_file.h"
#include "core/analysis/launch_report.h"
#include "core/analysis/launch_state.h"
#include "core/analysis/run_status.h"
#include "core/model/text.h"
#include "service/base/options.h"
#include "service/ingest/envelope.h"
#include "service/ingest/profiles.h"
#include "service/ingest/scattered_request.h"
#include "service/ingest/timings.h"
#include "service/ingest/trace_payload.h"
#include "service/rpc/inflate.h"
#include "stepscope/v1/ingest.pb.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/pipeline.h"
#include "zlib.h"

namespace stepscope::fuzz {
namespace {

constexpr int64_t kNowUs = 1'800'000'000'000'000;
constexpr size_t kMaxUnpackedBytes = 64 << 10;

const Options& SmallOptions() {
  static const Options kOptions = {.max_trace_bytes = kMaxUnpackedBytes,
                                   .max_name_bytes = 32,
                                   .max_labels = 3,
                                   .import_limits = kLimits};
  return kOptions;
}

// Mutation seldom keeps a checksum right, so this packs the input itself.
void CheckInflating(std::string_view input) {
  uLongf size = compressBound(input.size());
  std::vector<Bytef> packed(size);
  CHECK_EQ(compress2(packed.data(), &size,
                     reinterpret_cast<const Bytef*>(input.data()), input.size(),
                     Z_BEST_SPEED),
           Z_OK);
  const std::string_view message(reinterpret_cast<char*>(packed.data()), size);
  MessageBuffer buffer;
  CHECK(absl::IsResourceExhausted(
      Inflate(message, input.size() - 1, buffer).status()));
  CHECK(Inflate(message, input.size(), buffer).value() == input);
}

auto FieldsOf(const Envelope& envelope) {
  return std::tie(envelope.model, envelope.run, envelope.worker,
                  envelope.labels, envelope.stream_id, envelope.sequence,
                  envelope.step, envelope.time_us, envelope.payload,
                  envelope.graph_parts, envelope.device_parts);
}

void CheckScattered(std::string_view request, const absl::Status& status,
                    const Envelope& whole) {
  const ScatteredBytes bytes(request);
  const auto scattered = ScatteredRequest::Split(bytes.pieces());
  if (!scattered) return;
  Envelope envelope;
  CHECK_EQ(
      ReadEnvelope(scattered->rest, SmallOptions(), {kNowUs}, envelope).code(),
      status.code());
  if (!status.ok()) return;
  CHECK(FieldsOf(envelope) == FieldsOf(whole));
  CHECK(absl::StrJoin(scattered->step_stats, "") ==
        absl::StrJoin(whole.payload_parts, ""));
}

int64_t TimeUs(const google::protobuf::Timestamp& time) {
  return time.seconds() * 1'000'000 + time.nanos() / 1000;
}

void CheckEnvelope(const Envelope& ours, const v1::PushRequest& theirs) {
  const v1::Source& source = theirs.source();
  CHECK_EQ(ours.model, source.model());
  CHECK_EQ(ours.run, source.run().empty() ? "default" : source.run());
  CHECK_EQ(ours.worker, source.worker().empty() ? "default" : source.worker());
  // Protobuf sets aside an entry that has other fields than key and value.
  if (source.unknown_fields().empty()) {
    CHECK_EQ(ours.labels.size(), source.labels().size());
    for (const auto& [key, value] : source.labels())
      CHECK_EQ(ours.labels.at(key), value);
  }
  CHECK_EQ(ours.stream_id, theirs.stream_id());
  CHECK_EQ(ours.sequence, theirs.sequence());
  CHECK_EQ(ours.step.has_value(), theirs.has_step());
  CHECK_EQ(ours.step.value_or(0), theirs.step());
  CHECK_EQ(ours.time_us, theirs.has_time() ? TimeUs(theirs.time()) : kNowUs);
  const int payload = static_cast<int>(ours.payload);
  CHECK_EQ(payload == 0 ? 0 : v1::PushRequest::kStepStats + payload - 1,
           theirs.payload_case());
  CHECK_EQ(!ours.graph_parts.empty(), theirs.has_graph());
  CHECK_EQ(!ours.device_parts.empty(), theirs.has_device());
}

// Two ranks say the same, and a third is well. Later all are silent.
void CheckStatus(const Heartbeat& beat) {
  Pulse well = beat.pulse;
  well.stall.reset();
  well.ending.reset();
  LaunchReport report = {
      .launch = {{0, 0, &beat.pulse}, {1, 0, &beat.pulse}, {2, 0, &well}},
      .names = {"a", "b", "c"}};
  report.stalls.resize(report.launch.size());
  report.endings.resize(report.launch.size());
  for (const size_t process : {0, 1}) {
    CHECK(report.stalls[process].ParseFromString(beat.stall));
    CHECK(report.endings[process].ParseFromString(beat.ending));
  }
  for (const int64_t now_us : {kNowUs, kNowUs + 4 * beat.pulse.period_us}) {
    report.now_us = now_us;
    report.state = LaunchState::Of(report.launch, now_us);
    v1::GetRunStatusResponse reply;
    DescribeLaunch(report, IncidentsOf(report), reply);
    CHECK(!reply.message().empty() && IsCleanText(reply.message()));
  }
}

// `expected` is null if protobuf refuses the request.
void CheckTimings(const Envelope& envelope, const v1::Timings* expected) {
  const auto timings = ReadTimings(envelope, SmallOptions(),
                                   SmallOptions().import_limits, {kNowUs});
  if (!timings.ok()) return CheckRefusal(timings.status());
  if (timings->heartbeat) CheckStatus(*timings->heartbeat);
  if (expected == nullptr) return;
  std::multiset<std::pair<int64_t, int64_t>> ours;  // Times and numbers.
  for (const Timing& timing : timings->by_time) {
    CHECK(timing.IsPossible());
    if (!timing.is_phase)
      ours.emplace(timing.time_us, timing.number.value_or(0));
  }
  std::multiset<std::pair<int64_t, int64_t>> theirs;
  for (const v1::StepTiming& step : expected->steps()) {
    theirs.emplace(step.has_time() ? TimeUs(step.time()) : envelope.time_us,
                   step.step());
  }
  CHECK(ours == theirs);
  CHECK_EQ(static_cast<int>(timings->by_time.size()),
           expected->steps_size() + expected->phases_size());
}

void CheckSteps(std::string_view request, const Envelope& envelope) {
  const Allowance allowance(SmallOptions(), Allowance::kMost);
  const absl::StatusOr<Profiles> profiles =
      Profiles::Read(envelope, SmallOptions(), allowance);
  if (!profiles.ok()) return CheckRefusal(profiles.status());
  Pipeline pipeline(request);
  const absl::Status status = profiles->ForEachStep(
      pipeline.cache(), pipeline.graph(), allowance.import_limits(),
      [&](std::optional<int64_t> /*number*/, Step& step) {
        pipeline.Add(step);
      });
  if (!status.ok()) return CheckRefusal(status);
  if (envelope.payload == Envelope::Payload::kSteps) {
    pipeline.AddSteps(
        cli::SplitSteps(absl::StrJoin(envelope.payload_parts, ""), kLimits)
            .value());
  }
  pipeline.SetDevice(absl::StrJoin(envelope.device_parts, ""));
  pipeline.Finish();
}

}  // namespace

void TestInput(std::string_view input) {
  if (input.size() % 16 == 2) CheckInflating(input);
  MessageBuffer buffer;
  const absl::StatusOr<std::string_view> request =
      Inflate(input, kMaxUnpackedBytes, buffer);
  CHECK_LE(buffer.capacity(), kMaxUnpackedBytes);
  if (!request.ok()) return CheckRefusal(request.status());
  std::ignore = WorkBytes(*request);

  Envelope envelope;
  const absl::Status status =
      ReadEnvelope(*request, SmallOptions(), {kNowUs}, envelope);
  // Even a refused request is noted under these.
  CHECK(IsCleanText(envelope.model) && IsCleanText(envelope.run));
  CheckScattered(*request, status, envelope);
  if (!status.ok()) return CheckRefusal(status);

  v1::PushRequest message;
  const bool is_valid = message.ParseFromString(*request);
  if (is_valid) CheckEnvelope(envelope, message);
  if (envelope.payload == Envelope::Payload::kTimings)
    CheckTimings(envelope, is_valid ? &message.timings() : nullptr);
  CheckSteps(*request, envelope);
}

}  // namespace stepscope::fuzz
