#include "service/ingest/timings.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/import/wire_reader.h"
#include "core/model/op.h"
#include "core/model/text.h"
#include "service/tables/calendar.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {
namespace {

constexpr size_t kMaxLabelBytes = 200;

absl::StatusOr<int64_t> CheckDuration(std::string_view field, double time_us) {
  // Written so that NaN fails too.
  if (!(time_us >= 0 && time_us <= kUsPerDay)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "a timing's ", field, " is ", time_us, ", not from 0 to a day"));
  }
  // To the nanosecond: a double's further digits are noise, and costly to
  // store.
  return std::llround(time_us * 1000) * kPsPerNs;
}

absl::StatusOr<int64_t> CheckCount(std::string_view things, uint64_t count) {
  if (count <= uint64_t{INT64_MAX}) return static_cast<int64_t>(count);
  return absl::InvalidArgumentError(
      absl::StrCat("a timing has more than 2^63 ", things));
}

// Each minute of `timings`, which are sorted, becomes a record. A request must
// not make so many that its transaction could never finish in time.
absl::Status CheckMinutes(const std::vector<Timing>& timings) {
  constexpr size_t kMaxMinutes = 50'000;
  size_t minutes = 0;
  int64_t last_us = -1;
  for (const Timing& timing : timings) {
    const int64_t minute_us = WindowStart(Level::kMinute, timing.time_us);
    minutes += std::exchange(last_us, minute_us) != minute_us ? 1 : 0;
  }
  if (minutes <= kMaxMinutes) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "the timings fall in ", minutes, " different minutes; send at most ",
      kMaxMinutes, " in a request"));
}

// Parses one entry at a time, so that a request is refused at its limit.
class TimingsReader {
 public:
  TimingsReader(const Envelope& envelope, const Options& options,
                const ImportLimits& limits, Present now)
      : envelope_(envelope), options_(options), limits_(limits), now_(now) {}

  absl::StatusOr<Timings> Read() && {
    for (const std::string_view part : envelope_.payload_parts) {
      WireReader reader(part, limits_.max_nesting);
      while (reader.Next()) RETURN_IF_ERROR(ReadField(reader));
      RETURN_IF_ERROR(reader.status("the timings"));
    }
    std::ranges::stable_sort(timings_.by_time, {}, [](const Timing& timing) {
      return std::tie(timing.time_us, timing.is_phase, timing.number);
    });
    RETURN_IF_ERROR(CheckMinutes(timings_.by_time));
    return std::move(timings_);
  }

 private:
  absl::Status ReadField(WireReader& reader) {
    switch (reader.tag()) {
      case BytesTag(v1::Timings::kStepsFieldNumber):
        return Take(reader, step_);
      case BytesTag(v1::Timings::kPhasesFieldNumber):
        return Take(reader, v1::PhaseTiming());
      case BytesTag(v1::Timings::kLoopFieldNumber):
        return Take(reader, v1::LoopFacts());
      case BytesTag(v1::Timings::kPlanFieldNumber):
        return Take(reader, v1::TracePlan());
      case BytesTag(v1::Timings::kCaptureFieldNumber):
        return Take(reader, v1::CaptureAnswer());
      case BytesTag(v1::Timings::kHeartbeatFieldNumber):
        return TakeHeartbeat(reader);
      default:
        reader.Skip();
        return absl::OkStatus();
    }
  }

  absl::Status Take(WireReader& reader, auto&& message) {
    const std::string_view bytes = reader.Bytes();
    if (!reader.ok()) return absl::OkStatus();
    if (message.ParseFromString(bytes)) return Add(message);
    return absl::InvalidArgumentError(
        absl::StrCat("the timings hold no valid ", message.GetTypeName()));
  }

  absl::Status TakeHeartbeat(WireReader& reader) {
    // Parsed, it takes many times its size.
    constexpr size_t kMaxBytes = 4 << 20;
    if (!envelope_.start_us)
      return absl::InvalidArgumentError("a heartbeat needs source.start_time");
    const std::string_view bytes = reader.Bytes();
    if (!reader.ok()) return absl::OkStatus();
    v1::Heartbeat message;
    if (bytes.size() > kMaxBytes || !message.ParseFromString(bytes)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the timings hold no valid heartbeat of up to ",
                       kMaxBytes, " bytes"));
    }
    ASSIGN_OR_RETURN(timings_.heartbeat,
                     Heartbeat::Read(std::move(message), now_.latest_us));
    return absl::OkStatus();
  }

  // What a step and a phase have in common.
  absl::StatusOr<Timing*> Begin(const auto& entry) {
    if (timings_.by_time.size() >= limits_.max_step_events) {
      return LimitError("the request", limits_.max_step_events, "timings",
                        "--max-step-events");
    }
    Timing& timing = timings_.by_time.emplace_back();
    ASSIGN_OR_RETURN(timing.duration_ps,
                     CheckDuration("duration_us", entry.duration_us()));
    timing.time_us = envelope_.time_us;
    if (entry.has_time()) {
      ASSIGN_OR_RETURN(timing.time_us, CheckTime(entry.time(), options_, now_));
    }
    return &timing;
  }

  absl::Status Add(const v1::StepTiming& step) {
    ASSIGN_OR_RETURN(Timing* const timing, Begin(step));
    if (step.has_step()) timing->number = step.step();
    if (step.has_examples()) {
      ASSIGN_OR_RETURN(timing->examples,
                       CheckCount("examples", step.examples()));
    }
    if (step.has_tokens()) {
      ASSIGN_OR_RETURN(timing->tokens, CheckCount("tokens", step.tokens()));
    }
    if (step.has_input_us()) {
      ASSIGN_OR_RETURN(timing->input_ps,
                       CheckDuration("input_us", step.input_us()));
    }
    for (const auto& [part, field, time_us] :
         {std::tuple(Timing::kBetween, "between_steps_us",
                     step.between_steps_us()),
          {Timing::kCollection, "garbage_collection_us",
           step.garbage_collection_us()},
          {Timing::kCompilation, "compilation_us", step.compilation_us()},
          {Timing::kShared, "shared_us", step.shared_us()}}) {
      ASSIGN_OR_RETURN(timing->parts_ps[part], CheckDuration(field, time_us));
    }
    timing->ran_optimizer = step.ran_optimizer();
    timing->label = CleanUpName(step.location(), kMaxLabelBytes).text;
    if (timing->IsPossible()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "a part of a timing is longer than its duration_us");
  }

  absl::Status Add(const v1::PhaseTiming& phase) {
    if (phase.name().empty())
      return absl::InvalidArgumentError("a phase has no name");
    ASSIGN_OR_RETURN(Timing* const timing, Begin(phase));
    timing->is_phase = true;
    timing->label = CleanUpName(phase.name(), kMaxLabelBytes).text;
    return absl::OkStatus();
  }

  absl::Status Add(const v1::LoopFacts& facts) {
    // Far above any real figure, and no product of them overflows.
    constexpr double kMost = 1e18;
    for (const double figure : {facts.early_phases_us(),
                                facts.flops_per_token(), facts.peak_tflops()}) {
      if (!(figure >= 0 && figure <= kMost)) {
        return absl::InvalidArgumentError(
            absl::StrCat("the loop's facts have a figure of ", figure));
      }
    }
    LoopFacts& loop = timings_.loop.emplace(
        LoopFacts{.early_phases_us = std::llround(facts.early_phases_us()),
                  .has_own_numbers = facts.has_own_numbers(),
                  .flops_per_token = facts.flops_per_token(),
                  .peak_tflops = facts.peak_tflops(),
                  .devices = facts.devices()});
    if (facts.has_end_time()) {
      ASSIGN_OR_RETURN(loop.end_us,
                       CheckTime(facts.end_time(), options_, now_));
    }
    return absl::OkStatus();
  }

  absl::Status Add(v1::TracePlan plan) {
    // The run's row is rewritten at every commit, so it must stay small.
    plan.DiscardUnknownFields();
    timings_.plan = plan.SerializeAsString();
    return absl::OkStatus();
  }

  absl::Status Add(const v1::CaptureAnswer& answer) {
    constexpr size_t kMaxReasonBytes = 400;
    CaptureAnswer& own = timings_.capture.emplace(
        answer.id(), answer.steps(),
        CleanUpName(answer.reason(), kMaxReasonBytes).text);
    if (answer.has_first_index()) own.first_index = answer.first_index();
    return absl::OkStatus();
  }

  const Envelope& envelope_;
  const Options& options_;
  const ImportLimits& limits_;
  const Present now_;
  v1::StepTiming step_;  // Its memory is reused.
  Timings timings_;
};

}  // namespace

absl::StatusOr<Timings> ReadTimings(const Envelope& envelope,
                                    const Options& options,
                                    const ImportLimits& limits, Present now) {
  return TimingsReader(envelope, options, limits, now).Read();
}

}  // namespace stepscope
