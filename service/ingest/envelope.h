// Reads a PushRequest in place. Generated code would spend longer on its
// payload than all the rest of the server does.
#ifndef STEPSCOPE_SERVICE_INGEST_ENVELOPE_H_
#define STEPSCOPE_SERVICE_INGEST_ENVELOPE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/timestamp.pb.h"
#include "service/base/options.h"
#include "service/base/present.h"

namespace stepscope {

// Views of the request's bytes. A message field is the list of its occurrences,
// which protobuf would merge.
struct Envelope {
  enum class Payload : uint8_t {
    kNone,
    kStepStats,
    kRunMetadata,
    kTrace,
    kSteps,
    kTimings
  };

  std::string_view model;
  std::string_view run;
  std::string_view worker;
  std::map<std::string_view, std::string_view> labels;
  std::optional<int64_t> start_us;
  std::string_view stream_id;
  uint64_t sequence = 0;
  std::optional<int64_t> step;
  int64_t time_us = 0;
  uint64_t capture_id = 0;

  Payload payload = Payload::kNone;
  std::vector<std::string_view> payload_parts;
  // In place of those, a step_stats in pieces: see ScatteredRequest.
  std::span<const std::string_view> scattered_step_stats;
  std::vector<std::string_view> graph_parts;
  std::vector<std::string_view> device_parts;
};

// Checks names and times against `options`, and fills in the defaults. After an
// error `envelope` has what could be read, with names that are safe to keep.
absl::Status ReadEnvelope(std::string_view request, const Options& options,
                          Present now, Envelope& envelope);

// Microseconds since the epoch, if a step may have that time.
absl::StatusOr<int64_t> CheckTime(const google::protobuf::Timestamp& time,
                                  const Options& options, Present now);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_ENVELOPE_H_
