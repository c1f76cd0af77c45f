// A PushRequest whose payload stays serialized.
#ifndef STEPSCOPE_CLIENT_CPP_REQUEST_H_
#define STEPSCOPE_CLIENT_CPP_REQUEST_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "client/cpp/pusher.h"

namespace stepscope::push_internal {

enum class Payload : uint8_t {
  kStepStats,
  kRunMetadata,
  kTrace,
  kSteps,
  kTimings,
  kGraph,
  kDevice
};

// How much of the run's graph a request brings. The server counts FLOPs as a
// step arrives, so no request may overtake one that brings more than itself.
enum class GraphShare : uint8_t { kNone, kOfItsStep, kWhole };

GraphShare GraphShareOf(Payload kind, std::string_view payload);

struct Request {
  Payload kind = Payload::kStepStats;
  // Shared with the transport, which may hold it past the acknowledgement.
  std::shared_ptr<std::string> payload;
  std::string stream_id;
  uint64_t sequence = 0;
  std::optional<int64_t> step;
  absl::Time time;
  bool with_labels = false;
};

// The bytes that, followed by the payload, make the PushRequest.
std::string EncodeHeader(const PusherOptions& options, const Request& request);

// An upper bound on the size of any header under `options`, less the bytes of
// its stream's id.
size_t MaxHeaderBytes(const PusherOptions& options);

// A Timings message with one step. Joined, these make one with many.
std::string EncodeTiming(int64_t step, absl::Duration duration,
                         std::optional<uint64_t> examples, absl::Time time);

}  // namespace stepscope::push_internal

#endif  // STEPSCOPE_CLIENT_CPP_REQUEST_H_
