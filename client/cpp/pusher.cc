#include "client/cpp/pusher.h"

#include <algorithm>
#include <random>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/log/absl_log.h"
#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "client/cpp/channel.h"
#include "client/cpp/outbox.h"
#include "client/cpp/request.h"
#include "client/cpp/steady_clock.h"
#include "client/cpp/stream.h"
#include "stepscope/v1/device.pb.h"

namespace stepscope {
namespace {

using push_internal::Payload;
using push_internal::Request;
using push_internal::Secrets;
using push_internal::SteadyNow;
using push_internal::Stream;

// Keeps the workers that lost a server together from coming back together.
absl::Duration Jitter(absl::Duration backoff) {
  std::random_device random;
  return backoff * std::uniform_real_distribution(0.5, 1.0)(random);
}

absl::Status Validate(const PusherOptions& options) {
  if (options.model.empty()) {
    return absl::InvalidArgumentError("the model's name is empty");
  }
  if (options.max_in_flight == 0) {
    return absl::InvalidArgumentError("max_in_flight must be at least 1");
  }
  if (options.min_backoff <= absl::ZeroDuration() ||
      options.max_backoff < options.min_backoff) {
    return absl::InvalidArgumentError(
        "min_backoff must be positive and at most max_backoff");
  }
  if (options.ack_timeout <= absl::ZeroDuration()) {
    return absl::InvalidArgumentError("ack_timeout must be positive");
  }
  return Secrets::Read(options.credentials).status();
}

}  // namespace

// Straight from the system: forked workers would share a generator's state.
std::string RandomStreamId() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(),
                         random());
}

// The outbox, its lock, and the thread that empties it. The lock is never held
// while gRPC is called, so the network cannot hold up a producer.
class Pusher::Sender final : private push_internal::StreamListener {
 public:
  explicit Sender(PusherOptions options)
      : options_(std::move(options)),
        outbox_(options_),
        backoff_(options_.min_backoff),
        thread_([this] { Run(); }) {}

  ~Sender() override {
    {
      absl::MutexLock lock(mutex_);
      Drain();
      stopping_ = true;
      wake_.Signal();
    }
    thread_.join();
  }

  bool Add(Payload kind, std::string payload, const PushOptions& options,
           absl::Time wall_time = absl::Now()) {
    absl::MutexLock lock(mutex_);
    wake_.Signal();
    const absl::Time now = SteadyNow();
    return outbox_.Add(kind, std::move(payload), options, now, wall_time - now);
  }

  bool WaitForRoom(size_t payload_bytes, absl::Duration timeout) {
    const auto has_room = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return outbox_.HasRoom(payload_bytes);
    };
    absl::MutexLock lock(mutex_);
    return mutex_.AwaitWithTimeout(absl::Condition(&has_room), timeout);
  }

  absl::Status Flush(absl::Duration timeout) {
    absl::MutexLock lock(mutex_);
    const uint64_t newest = outbox_.Seal();
    wake_.Signal();
    const auto settled = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
      return outbox_.SettledThrough(newest);
    };
    if (mutex_.AwaitWithTimeout(absl::Condition(&settled), timeout)) {
      return absl::OkStatus();
    }
    const PusherStats& stats = outbox_.stats();
    return absl::DeadlineExceededError(absl::StrCat(
        stats.pending, " still unacknowledged by ", options_.server,
        stats.obstacle.ok() ? "" : ": ", stats.obstacle.message()));
  }

  PusherStats stats() {
    absl::MutexLock lock(mutex_);
    return outbox_.stats();
  }

  const PusherOptions& options() const { return options_; }

 private:
  enum class StreamState : uint8_t { kWritable, kWriting, kEnded, kStuck };

  // Waits for the queue to empty, for as long as it keeps shrinking.
  void Drain() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    outbox_.Seal();
    // A server that was away may be back.
    not_before_ = absl::InfinitePast();
    backoff_ = options_.min_backoff;
    wake_.Signal();
    while (const uint64_t pending = outbox_.stats().pending) {
      const auto shrank = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
        return outbox_.stats().pending < pending;
      };
      if (!mutex_.AwaitWithTimeout(absl::Condition(&shrank),
                                   options_.shutdown_timeout)) {
        return;
      }
    }
  }

  void Run() {
    bool was_refused = false;
    while (AwaitWork()) {
      const absl::Status status = RunStream();
      // Unlike an outage, this will not pass until somebody acts.
      const bool refused = push_internal::IsRefusal(status);
      if (refused && !was_refused) {
        ABSL_LOG(WARNING) << "stepscope: " << options_.server
                          << " refuses the token, so steps wait in a bounded "
                             "queue: "
                          << status.message();
      }
      was_refused = refused;
      EndStream(status);
    }
  }

  absl::Status RunStream() {
    const absl::StatusOr<Secrets> secrets = Secrets::Read(options_.credentials);
    if (!secrets.ok()) return secrets.status();
    const std::unique_ptr<Stream> stream =
        Stream::Open(options_.server, *secrets, options_.gzip, *this);
    while (const std::optional<Request> request = AwaitRequest()) {
      stream->Write(EncodeHeader(options_, *request), request->payload);
    }
    return stream->Close();
  }

  // Waits for a reason to open a stream. False when it is time to stop.
  bool AwaitWork() {
    absl::MutexLock lock(mutex_);
    state_ = StreamState::kWritable;
    while (!stopping_) {
      const absl::Time due = std::max(not_before_, outbox_.NextSendTime());
      const absl::Time now = SteadyNow();
      if (due <= now) return true;
      wake_.WaitWithTimeout(&mutex_, due - now);
    }
    return false;
  }

  // Waits for the next request to write. Nothing when the stream is over.
  std::optional<Request> AwaitRequest() {
    absl::MutexLock lock(mutex_);
    while (!stopping_ && state_ != StreamState::kEnded) {
      const absl::Time now = SteadyNow();
      if (outbox_.AckDeadline() <= now) {
        state_ = StreamState::kStuck;
        break;
      }
      const absl::Time due = state_ == StreamState::kWritable
                                 ? outbox_.NextSendTime()
                                 : absl::InfiniteFuture();
      if (due <= now) {
        state_ = StreamState::kWriting;
        return outbox_.TakeNext(now);
      }
      wake_.WaitWithTimeout(&mutex_,
                            std::min(due, outbox_.AckDeadline()) - now);
    }
    return std::nullopt;
  }

  void EndStream(absl::Status status) {
    absl::MutexLock lock(mutex_);
    if (state_ == StreamState::kStuck) {
      status = absl::DeadlineExceededError(absl::StrCat(
          "no answer for ", absl::FormatDuration(options_.ack_timeout)));
    }
    outbox_.EndStream(status);
    not_before_ = SteadyNow() + Jitter(backoff_);
    backoff_ = std::min(2 * backoff_, options_.max_backoff);
  }

  void OnWritten() override {
    absl::MutexLock lock(mutex_);
    if (state_ == StreamState::kWriting) state_ = StreamState::kWritable;
    wake_.Signal();
  }

  void OnResponse(const v1::PushResponse& response) override {
    absl::MutexLock lock(mutex_);
    outbox_.Acknowledge(response, SteadyNow());
    backoff_ = options_.min_backoff;
    wake_.Signal();
  }

  void OnEnded() override {
    absl::MutexLock lock(mutex_);
    if (state_ != StreamState::kStuck) state_ = StreamState::kEnded;
    wake_.Signal();
  }

  const PusherOptions options_;

  absl::Mutex mutex_;
  // Tells the thread that something it may be waiting for has changed.
  absl::CondVar wake_;
  push_internal::Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  absl::Duration backoff_ ABSL_GUARDED_BY(mutex_);
  // When the next stream may be opened.
  absl::Time not_before_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  StreamState state_ ABSL_GUARDED_BY(mutex_) = StreamState::kWritable;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::thread thread_;  // Last, as it uses all of the above.
};

absl::StatusOr<std::unique_ptr<Pusher>> Pusher::Create(PusherOptions options) {
  if (absl::Status valid = Validate(options); !valid.ok()) return valid;
  absl::StatusOr<std::string> server =
      push_internal::FindServer(std::move(options.server));
  if (!server.ok()) return server.status();
  options.server = *std::move(server);
  if (options.stream_id.empty()) options.stream_id = RandomStreamId();
  return absl::WrapUnique(
      new Pusher(std::make_unique<Sender>(std::move(options))));
}

Pusher::Pusher(std::unique_ptr<Sender> sender) : sender_(std::move(sender)) {}

Pusher::~Pusher() = default;

bool Pusher::PushStepStats(std::string serialized, const PushOptions& options) {
  return sender_->Add(Payload::kStepStats, std::move(serialized), options);
}

bool Pusher::PushRunMetadata(std::string serialized,
                             const PushOptions& options) {
  return sender_->Add(Payload::kRunMetadata, std::move(serialized), options);
}

bool Pusher::PushTrace(std::string file, const PushOptions& options) {
  return sender_->Add(Payload::kTrace, std::move(file), options);
}

bool Pusher::PushSteps(std::string serialized, const PushOptions& options) {
  return sender_->Add(Payload::kSteps, std::move(serialized), options);
}

bool Pusher::PushTiming(int64_t step, absl::Duration duration,
                        std::optional<uint64_t> examples) {
  // A clock that was set back must not cost the timings that share a request.
  duration = std::max(duration, absl::ZeroDuration());
  const absl::Time time = absl::Now();
  return sender_->Add(
      Payload::kTimings,
      push_internal::EncodeTiming(step, duration, examples, time), {}, time);
}

bool Pusher::SetGraph(std::string serialized_graph_def,
                      const PushOptions& options) {
  return sender_->Add(Payload::kGraph, std::move(serialized_graph_def),
                      options);
}

bool Pusher::SetDevice(const v1::DeviceProperties& device,
                       const PushOptions& options) {
  return sender_->Add(Payload::kDevice, device.SerializeAsString(), options);
}

bool Pusher::WaitForRoom(size_t payload_bytes, absl::Duration timeout) {
  return sender_->WaitForRoom(payload_bytes, timeout);
}

absl::Status Pusher::Flush(absl::Duration timeout) {
  return sender_->Flush(timeout);
}

PusherStats Pusher::stats() const { return sender_->stats(); }

const std::string& Pusher::stream_id() const {
  return sender_->options().stream_id;
}

}  // namespace stepscope
