#include "service/ingest/trace_payload.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "core/base/limit_error.h"
#include "core/base/status_macros.h"
#include "core/import/json/recognise.h"
#include "core/import/other_profilers.h"
#include "core/import/wire_reader.h"
#include "core/model/op.h"
#include "service/ingest/decompress.h"
#include "service/tables/calendar.h"

namespace stepscope {
namespace {

// By v1::TraceFormat, from 1.
constexpr TraceFormat kFormats[] = {TraceFormat::kXSpace, TraceFormat::kKineto,
                                    TraceFormat::kTimeline,
                                    TraceFormat::kOnnxRuntime};

struct WireTrace {
  uint64_t format = 0;
  std::string_view data;
  double input_wait_us = 0;
};

void ReadFields(WireReader& reader, WireTrace& trace) {
  while (reader.Next()) {
    switch (reader.tag()) {
      case VarintTag(1):
        trace.format = reader.Varint();
        break;
      case BytesTag(2):
        trace.data = reader.Bytes();
        break;
      case WireTag(3, WireType::kFixed64):
        trace.input_wait_us = reader.Double();
        break;
      default:
        reader.Skip();
    }
  }
}

constexpr char kUnpackedTrace[] = "the trace, unpacked,";

absl::Status TooLarge(size_t max_bytes) {
  return LimitError(kUnpackedTrace, max_bytes, "bytes", "--max-trace-bytes");
}

bool IsPacked(std::string_view data) { return IsGzip(data) || IsZstd(data); }

absl::StatusOr<std::string> UnpackTrace(std::string_view data, size_t max_bytes,
                                        const Allowance& allowance) {
  const size_t room = std::min(max_bytes, allowance.trace_bytes());
  std::string bytes;
  const absl::StatusOr<size_t> size =
      Decompress(data, room, [&](size_t wanted) {
        std::string().swap(bytes);  // Or both would be held for a moment.
        bytes.resize(wanted);
        return bytes.data();
      });
  if (absl::IsResourceExhausted(size.status())) {
    return room == max_bytes ? TooLarge(max_bytes)
                             : allowance.Exceeded(kUnpackedTrace, room);
  }
  if (!size.ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the trace's ", IsGzip(data) ? "gzip" : "zstd",
                     " data is damaged or cut short"));
  }
  bytes.resize(*size);
  return bytes;
}

absl::Status CheckFields(const WireTrace& wire, size_t max_bytes) {
  if (wire.data.empty())
    return absl::InvalidArgumentError("trace.data is empty");
  if (wire.data.size() > max_bytes) return TooLarge(max_bytes);
  if (wire.format > std::size(kFormats)) {
    return absl::InvalidArgumentError(
        absl::StrCat("trace.format is ", static_cast<int32_t>(wire.format),
                     ", which this server does not know"));
  }
  // Written so that NaN fails too.
  if (wire.input_wait_us >= 0 && wire.input_wait_us <= kUsPerDay)
    return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "trace.input_wait_us is ", wire.input_wait_us, ", not from 0 to a day"));
}

}  // namespace

size_t WorkBytes(std::string_view request) {
  // An event of `steps` takes some ten bytes, where others take hundreds.
  constexpr size_t kStepsWeight = 8;
  WireReader reader(request, ImportLimits().max_nesting);
  WireTrace trace;
  size_t steps_bytes = 0;
  while (reader.Next()) {
    if (reader.tag() == BytesTag(8)) {
      reader.Message([&] { ReadFields(reader, trace); });
    } else if (reader.tag() == BytesTag(9)) {
      steps_bytes += reader.Bytes().size();
    } else {
      reader.Skip();
    }
  }
  const size_t trace_bytes = IsPacked(trace.data)
                                 ? GuessDecompressedBytes(trace.data)
                                 : trace.data.size();
  return std::max(request.size(), trace_bytes + kStepsWeight * steps_bytes);
}

absl::StatusOr<TracePayload> ReadTracePayload(
    std::span<const std::string_view> parts, const Options& options,
    const Allowance& allowance) {
  WireTrace wire;
  for (const std::string_view part : parts) {
    WireReader reader(part, options.import_limits.max_nesting);
    ReadFields(reader, wire);
    RETURN_IF_ERROR(reader.status("the trace"));
  }
  RETURN_IF_ERROR(CheckFields(wire, options.max_trace_bytes));
  TracePayload payload{.input_wait_ps =
                           std::llround(wire.input_wait_us * 1000) * kPsPerNs};
  if (IsPacked(wire.data)) {
    ASSIGN_OR_RETURN(
        payload.bytes,
        UnpackTrace(wire.data, options.max_trace_bytes, allowance));
  } else if (wire.data.size() > allowance.trace_bytes()) {
    return allowance.Exceeded(kUnpackedTrace, allowance.trace_bytes());
  } else {
    payload.bytes = wire.data;
  }
  const std::optional<TraceFormat> format = wire.format == 0
                                                ? RecogniseTrace(payload.bytes)
                                                : kFormats[wire.format - 1];
  if (!format) {
    const std::string_view other = OtherProfilerOf(
        std::string_view(payload.bytes).substr(0, kJsonTraceHeadBytes));
    if (!other.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("trace.data is ", RefusalOf(other)));
    }
    return absl::InvalidArgumentError(
        "trace.data is no XSpace, PyTorch, TensorFlow timeline or ONNX Runtime "
        "trace; with trace.format set, the error says where it differs");
  }
  payload.format = *format;
  // An XSpace is twice as dense as JSON.
  if (const size_t room = allowance.trace_bytes() / 2;
      payload.format == TraceFormat::kXSpace && payload.bytes.size() > room)
    return allowance.Exceeded(kUnpackedTrace, room);
  if (payload.format == TraceFormat::kTimeline && payload.input_wait_ps > 0) {
    return absl::InvalidArgumentError(
        "trace.input_wait_us does not apply to a timeline");
  }
  return payload;
}

}  // namespace stepscope
