// Sends a training job's steps to a Stepscope server, from the background.
#ifndef STEPSCOPE_CLIENT_CPP_PUSHER_H_
#define STEPSCOPE_CLIENT_CPP_PUSHER_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/credentials.h"

namespace stepscope {
namespace v1 {
class DeviceProperties;  // In "stepscope/v1/device.pb.h".
}  // namespace v1

struct PusherOptions {
  // HOST:PORT. When empty, $STEPSCOPE_SERVER, else 127.0.0.1:7420.
  std::string server;
  Credentials credentials;

  // Required.
  std::string model;
  // These two are `default` when empty.
  std::string run;
  std::string worker;
  std::map<std::string, std::string> labels;
  // When the process started. With it the server tells the run's attempts
  // apart, and says where the wall time went.
  std::optional<absl::Time> start_time;

  // The server counts each sequence number of a stream once. Leave this empty,
  // for a fresh random id, unless the job sends the same steps again under the
  // same numbers.
  std::string stream_id;

  // Bounds on what is not yet acknowledged. A push beyond them is dropped,
  // though an empty queue takes a request of any size.
  size_t max_queued_requests = 1024;
  size_t max_queued_bytes = size_t{256} << 20;
  // How many requests may be on their way at once.
  size_t max_in_flight = 64;
  // A larger request is rejected here, unsent. Match the server's limit.
  size_t max_request_bytes = size_t{64} << 20;
  bool gzip = false;

  // The pause between attempts to connect doubles from one to the other.
  absl::Duration min_backoff = absl::Milliseconds(100);
  absl::Duration max_backoff = absl::Seconds(5);
  // A connection that acknowledges nothing for this long is replaced.
  absl::Duration ack_timeout = absl::Minutes(2);
  // How long timings wait, so that many share one request.
  absl::Duration timings_delay = absl::Seconds(1);
  // How long the destructor waits for each next acknowledgement.
  absl::Duration shutdown_timeout = absl::Seconds(2);
};

struct PushOptions {
  // The training step's number. The steps of PushTrace and PushSteps keep their
  // own, and those without count on from this.
  std::optional<int64_t> step;
  // When the step ran; the time of the call when unset.
  std::optional<absl::Time> time;
  // Requests are numbered from 1 in the order queued. With a `stream_id` of
  // your own, you may number all of them yourself instead.
  std::optional<uint64_t> sequence;
  // Counts this request in another stream than the Pusher's. Give a `sequence`
  // with it.
  std::string stream_id;
};

// Each call that pushes or sets something is in exactly one of the five counts.
struct PusherStats {
  struct Rejection {
    uint64_t sequence = 0;
    std::string reason;
    std::string stream_id;
  };

  // Not yet acknowledged.
  uint64_t pending = 0;
  uint64_t committed = 0;
  // Stored too: an earlier copy had been committed.
  uint64_t duplicate = 0;
  // Refused for good, by the server or for its size.
  uint64_t rejected = 0;
  // Never sent, because the queue was full.
  uint64_t dropped = 0;

  // The newest 32, oldest first.
  std::vector<Rejection> rejections;
  // What holds delivery up: a failed connection, a refused token
  // (UNAUTHENTICATED or PERMISSION_DENIED) or the server's reason to retry. OK
  // again once something is acknowledged for good.
  absl::Status obstacle;
};

// What an empty PusherOptions::stream_id becomes.
std::string RandomStreamId();

// Every method is thread-safe. Only WaitForRoom, Flush and the destructor wait;
// the others never touch the network, and return whether the request was
// queued. What is queued is sent until the server has committed or rejected it,
// and counts once. A Pusher does not survive fork(): create it in the child.
class Pusher {
 public:
  // Fails only for bad options, or credentials that cannot be read. The server
  // need not be up.
  static absl::StatusOr<std::unique_ptr<Pusher>> Create(PusherOptions options);

  // Sends what is queued. It abandons the rest once the server has settled
  // nothing for `shutdown_timeout`.
  ~Pusher();

  // These take a serialized `tensorflow.StepStats` or `tensorflow.RunMetadata`.
  // Move it in: it is sent from that buffer, neither parsed nor copied.
  bool PushStepStats(std::string serialized, const PushOptions& options = {});
  bool PushRunMetadata(std::string serialized, const PushOptions& options = {});

  // Takes the bytes of a profiler's file, plain, gzip or zstd: an XSpace, or
  // the JSON of PyTorch, ONNX Runtime or a TensorFlow timeline. The server
  // recognises the format and splits the trace into steps.
  bool PushTrace(std::string file, const PushOptions& options = {});
  // Takes a serialized `stepscope.v1.Steps`, the form for any other framework.
  bool PushSteps(std::string serialized, const PushOptions& options = {});

  // Reports how long a step took. Cheap enough for every step, traced or not.
  bool PushTiming(int64_t step, absl::Duration duration,
                  std::optional<uint64_t> examples = std::nullopt);

  // Describe the run; once is enough. Each travels in a request of its own, and
  // a full queue still takes one graph and one device. What is queued after a
  // graph waits until that is stored, since FLOPs are counted on arrival.
  bool SetGraph(std::string serialized_graph_def,
                const PushOptions& options = {});
  bool SetDevice(const v1::DeviceProperties& device,
                 const PushOptions& options = {});

  // Waits until the queue can take `payload_bytes` more, and says whether it
  // can. For a single producer that would sooner wait than drop.
  bool WaitForRoom(size_t payload_bytes, absl::Duration timeout);

  // Waits until all that was queued before this call is acknowledged, else
  // gives DEADLINE_EXCEEDED with the cause. See stats() for rejections.
  absl::Status Flush(absl::Duration timeout);

  PusherStats stats() const;
  const std::string& stream_id() const;

 private:
  class Sender;

  explicit Pusher(std::unique_ptr<Sender> sender);

  const std::unique_ptr<Sender> sender_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CLIENT_CPP_PUSHER_H_
