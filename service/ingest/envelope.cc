#include "service/ingest/envelope.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/import/wire_reader.h"
#include "core/model/text.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

struct WireTime {
  int64_t seconds = 0;
  int32_t nanos = 0;
};

void ReadTime(WireReader& reader, std::optional<WireTime>& time) {
  if (!time) time.emplace();
  reader.Message([&] {
    while (reader.Next()) {
      switch (reader.tag()) {
        case VarintTag(1):
          time->seconds = static_cast<int64_t>(reader.Varint());
          break;
        case VarintTag(2):
          time->nanos = static_cast<int32_t>(reader.Varint());
          break;
        default:
          reader.Skip();
      }
    }
  });
}

absl::StatusOr<int64_t> CheckTime(WireTime wire, const Options& options,
                                  Present now) {
  if (wire.seconds < 0 || wire.nanos < 0 || wire.nanos >= 1'000'000'000) {
    return absl::InvalidArgumentError(
        "the time is before 1970, or no valid timestamp");
  }
  const absl::Time time =
      absl::FromUnixSeconds(wire.seconds) + absl::Nanoseconds(wire.nanos);
  const auto refuse = [&](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the time ",
        absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", time, absl::UTCTimeZone()),
        why));
  };
  if (time > absl::FromUnixMicros(now.conceivable_us) + absl::Hours(1))
    return refuse(" is more than an hour ahead of the server's clock");
  if (options.retention &&
      absl::FromUnixMicros(now.earliest_us) - time > *options.retention) {
    return CausedBy("--retention", refuse(absl::StrCat(
                                       " is older than the retention of ",
                                       absl::FormatDuration(*options.retention),
                                       " (--retention)")));
  }
  return absl::ToUnixMicros(time);
}

void ReadLabel(WireReader& reader, const Options& options, Envelope& envelope) {
  std::string_view key;
  std::string_view value;
  while (reader.Next()) {
    switch (reader.tag()) {
      case BytesTag(1):
        key = reader.Bytes();
        break;
      case BytesTag(2):
        value = reader.Bytes();
        break;
      default:
        reader.Skip();
    }
  }
  // One too many is enough to refuse the request.
  if (envelope.labels.size() <= options.max_labels)
    envelope.labels[key] = value;
}

void ReadSource(WireReader& reader, const Options& options, Envelope& envelope,
                std::optional<WireTime>& start) {
  while (reader.Next()) {
    switch (reader.tag()) {
      case BytesTag(1):
        envelope.model = reader.Bytes();
        break;
      case BytesTag(2):
        envelope.run = reader.Bytes();
        break;
      case BytesTag(3):
        envelope.worker = reader.Bytes();
        break;
      case BytesTag(4):
        reader.Message([&] { ReadLabel(reader, options, envelope); });
        break;
      case BytesTag(5):
        ReadTime(reader, start);
        break;
      default:
        reader.Skip();
    }
  }
}

// Empty occurrences add nothing, and could otherwise outweigh the request.
void AddPart(std::string_view part, std::vector<std::string_view>& parts) {
  if (parts.empty() || !part.empty()) parts.push_back(part);
}

void AddPayload(Envelope::Payload payload, std::string_view part,
                Envelope& envelope) {
  if (envelope.payload != payload) envelope.payload_parts.clear();
  envelope.payload = payload;
  AddPart(part, envelope.payload_parts);
}

// Empties a name that it refuses.
absl::Status CheckName(std::string_view what, std::string_view& name,
                       const Options& options) {
  absl::Status status;
  if (name.size() > options.max_name_bytes) {
    status =
        LimitError(what, options.max_name_bytes, "bytes", "--max-name-bytes");
  } else if (!IsCleanText(name)) {
    status = absl::InvalidArgumentError(
        absl::StrCat(what, " holds invalid UTF-8 or a NUL"));
  }
  if (!status.ok()) name = "";
  return status;
}

absl::Status CheckNames(const Options& options, Envelope& envelope) {
  if (envelope.run.empty()) envelope.run = "default";
  if (envelope.worker.empty()) envelope.worker = "default";
  absl::Status status;
  if (envelope.model.empty())
    status = absl::InvalidArgumentError("source.model is required");
  status.Update(CheckName("the model's name", envelope.model, options));
  status.Update(CheckName("the run's name", envelope.run, options));
  status.Update(CheckName("the worker's name", envelope.worker, options));
  status.Update(CheckName("the stream's id", envelope.stream_id, options));
  if (envelope.labels.size() > options.max_labels) {
    status.Update(LimitError("the request", options.max_labels, "labels",
                             "--max-labels"));
  }
  for (const auto& label : envelope.labels) {
    auto [key, value] = std::pair<std::string_view, std::string_view>(label);
    if (key.empty())
      status.Update(absl::InvalidArgumentError("a label has an empty key"));
    status.Update(CheckName("a label's key", key, options));
    status.Update(CheckName("a label's value", value, options));
  }
  return status;
}

}  // namespace

absl::Status ReadEnvelope(std::string_view request, const Options& options,
                          Present now, Envelope& envelope) {
  using Payload = Envelope::Payload;
  WireReader reader(request, options.import_limits.max_nesting);
  std::optional<WireTime> time;
  std::optional<WireTime> start;
  while (reader.Next()) {
    switch (reader.tag()) {
      case BytesTag(1):
        reader.Message([&] { ReadSource(reader, options, envelope, start); });
        break;
      case BytesTag(2):
        envelope.stream_id = reader.Bytes();
        break;
      case VarintTag(3):
        envelope.sequence = reader.Varint();
        break;
      case VarintTag(4):
        envelope.step = static_cast<int64_t>(reader.Varint());
        break;
      case BytesTag(5):
        ReadTime(reader, time);
        break;
      case BytesTag(6):
        AddPayload(Payload::kStepStats, reader.Bytes(), envelope);
        break;
      case BytesTag(7):
        AddPayload(Payload::kRunMetadata, reader.Bytes(), envelope);
        break;
      case BytesTag(8):
        AddPayload(Payload::kTrace, reader.Bytes(), envelope);
        break;
      case BytesTag(9):
        AddPayload(Payload::kSteps, reader.Bytes(), envelope);
        break;
      case BytesTag(10):
        AddPayload(Payload::kTimings, reader.Bytes(), envelope);
        break;
      case BytesTag(11):
        AddPart(reader.Bytes(), envelope.graph_parts);
        break;
      case BytesTag(12):
        AddPart(reader.Bytes(), envelope.device_parts);
        break;
      case VarintTag(13):
        envelope.capture_id = reader.Varint();
        break;
      default:
        reader.Skip();
    }
  }
  absl::Status status = reader.status("the request");
  status.Update(CheckNames(options, envelope));
  RETURN_IF_ERROR(status);
  if (envelope.payload == Payload::kNone && envelope.graph_parts.empty() &&
      envelope.device_parts.empty()) {
    return absl::InvalidArgumentError(
        "the request has no step_stats, run_metadata, trace, steps, timings, "
        "graph or device");
  }
  envelope.time_us = now.latest_us;
  if (time) {
    ASSIGN_OR_RETURN(envelope.time_us, CheckTime(*time, options, now));
  }
  // A process may have outlived the retention, or started under a wrong clock.
  if (start) {
    envelope.start_us =
        std::clamp<int64_t>(start->seconds, 0, kEndOfTimeUs / kUsPerSecond) *
            kUsPerSecond +
        std::max(start->nanos, 0) / 1000;
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CheckTime(const google::protobuf::Timestamp& time,
                                  const Options& options, Present now) {
  return CheckTime(WireTime{time.seconds(), time.nanos()}, options, now);
}

}  // namespace stepscope
