#include "client/cpp/request.h"

#include <algorithm>
#include <climits>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope::push_internal {
namespace {

constexpr uint32_t kLengthDelimited = 2;

uint32_t FieldNumber(Payload kind) {
  switch (kind) {
    case Payload::kStepStats:
      return v1::PushRequest::kStepStatsFieldNumber;
    case Payload::kRunMetadata:
      return v1::PushRequest::kRunMetadataFieldNumber;
    case Payload::kTrace:
      return v1::PushRequest::kTraceFieldNumber;
    case Payload::kSteps:
      return v1::PushRequest::kStepsFieldNumber;
    case Payload::kTimings:
      return v1::PushRequest::kTimingsFieldNumber;
    case Payload::kGraph:
      return v1::PushRequest::kGraphFieldNumber;
    case Payload::kDevice:
      return v1::PushRequest::kDeviceFieldNumber;
  }
  return 0;
}

// What precedes `size` bytes to make them the value of `field`.
std::string FieldPrefix(uint32_t field, size_t size) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream appender(&bytes);
    google::protobuf::io::CodedOutputStream out(&appender);
    out.WriteTag(field << 3 | kLengthDelimited);
    out.WriteVarint64(size);
  }
  return bytes;
}

void SetTime(absl::Time time, google::protobuf::Timestamp* timestamp) {
  const timespec parts = absl::ToTimespec(time);
  timestamp->set_seconds(parts.tv_sec);
  timestamp->set_nanos(static_cast<int32_t>(parts.tv_nsec));
}

v1::PushRequest Identify(const PusherOptions& options, bool with_labels) {
  v1::PushRequest header;
  v1::Source& source = *header.mutable_source();
  source.set_model(options.model);
  source.set_run(options.run);
  source.set_worker(options.worker);
  if (options.start_time)
    SetTime(*options.start_time, source.mutable_start_time());
  if (with_labels) {
    source.mutable_labels()->insert(options.labels.begin(),
                                    options.labels.end());
  }
  return header;
}

}  // namespace

GraphShare GraphShareOf(Payload kind, std::string_view payload) {
  using google::protobuf::internal::WireFormatLite;
  if (kind == Payload::kGraph) return GraphShare::kWhole;
  if (kind != Payload::kRunMetadata) return GraphShare::kNone;
  google::protobuf::io::CodedInputStream in(
      reinterpret_cast<const uint8_t*>(payload.data()),
      static_cast<int>(std::min<size_t>(payload.size(), INT_MAX)));
  while (const uint32_t tag = in.ReadTag()) {
    const int field = WireFormatLite::GetTagFieldNumber(tag);
    if (field == v1::RunMetadata::kPartitionGraphsFieldNumber ||
        field == v1::RunMetadata::kFunctionGraphsFieldNumber) {
      return GraphShare::kOfItsStep;
    }
    if (!WireFormatLite::SkipField(&in, tag)) break;
  }
  return GraphShare::kNone;
}

std::string EncodeHeader(const PusherOptions& options, const Request& request) {
  v1::PushRequest header = Identify(options, request.with_labels);
  header.set_stream_id(request.stream_id);
  header.set_sequence(request.sequence);
  if (request.step) header.set_step(*request.step);
  SetTime(request.time, header.mutable_time());

  // A trace's payload is only the `data` of its message.
  const size_t size = request.payload->size();
  const std::string inner = request.kind == Payload::kTrace
                                ? FieldPrefix(v1::Trace::kDataFieldNumber, size)
                                : "";
  return header.SerializeAsString() +
         FieldPrefix(FieldNumber(request.kind), inner.size() + size) + inner;
}

size_t MaxHeaderBytes(const PusherOptions& options) {
  // The sequence, step, time and three field prefixes, each at its longest.
  constexpr size_t kNumberBytes = 11 + 11 + 19 + 3 * 11;
  return Identify(options, /*with_labels=*/true).ByteSizeLong() + kNumberBytes;
}

std::string EncodeTiming(int64_t step, absl::Duration duration,
                         std::optional<uint64_t> examples, absl::Time time) {
  v1::Timings timings;
  v1::StepTiming& timing = *timings.add_steps();
  timing.set_step(step);
  timing.set_duration_us(absl::ToDoubleMicroseconds(duration));
  if (examples) timing.set_examples(*examples);
  SetTime(time, timing.mutable_time());
  return timings.SerializeAsString();
}

}  // namespace stepscope::push_internal
