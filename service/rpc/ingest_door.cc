#include "service/rpc/ingest_door.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "service/ingest/scattered_request.h"
#include "service/ingest/trace_payload.h"
#include "service/rpc/messages.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {
namespace {

// A stream with this many requests unacknowledged is not read from, so a client
// that never reads holds little.
constexpr size_t kMaxUnacknowledged = 64;

v1::PushResponse ToResponse(const Ack& ack) {
  v1::PushResponse response;
  response.set_sequence(ack.sequence);
  if (ack.status.ok()) {
    response.set_outcome(ack.duplicate ? v1::OUTCOME_DUPLICATE
                                       : v1::OUTCOME_COMMITTED);
    if (!ack.plan.empty())
      std::ignore = response.mutable_plan()->ParseFromString(ack.plan);
    if (ack.heartbeat_period_s > 0)
      response.mutable_heartbeat_period()->set_seconds(ack.heartbeat_period_s);
    if (ack.capture) {
      v1::CaptureCommand& command = *response.mutable_capture();
      command.set_id(ack.capture->id);
      command.set_steps(ack.capture->steps);
      command.set_stack(ack.capture->stack);
      if (ack.capture->first_index)
        command.set_first_index(*ack.capture->first_index);
    }
    return response;
  }
  response.set_outcome(ack.rejected() ? v1::OUTCOME_REJECTED
                                      : v1::OUTCOME_RETRY);
  response.set_reason(ToGrpc(ack.status).error_message());
  if (ack.should_retry()) {
    const timespec delay = absl::ToTimespec(ack.retry_delay);
    response.mutable_retry_delay()->set_seconds(delay.tv_sec);
    response.mutable_retry_delay()->set_nanos(delay.tv_nsec);
  }
  return response;
}

double MonotonicSeconds() {
  return std::chrono::duration<double>(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

}  // namespace

// Decodes one request at a time, so that a worker's steps commit in order, but
// may have many waiting for their commit.
class IngestDoor::PushCall : public RpcCall {
 public:
  PushCall(IngestDoor& door, bool is_stream)
      : RpcCall(is_stream ? Shape::kPipeline : Shape::kUnary),
        door_(door),
        is_stream_(is_stream) {
    door_.streams_ += is_stream_ ? 1 : 0;
  }

 private:
  enum class Queue : bool { kOrdinary, kLarge };

  absl::Status Permit(const Caller& caller) const override {
    return caller.Permit(AccessScope::kPush);
  }
  size_t window() const override {
    return door_.ingestor_.budget().tight() ? 1 : kMaxUnacknowledged;
  }
  void OnEnded(const absl::Status& status, absl::Duration /*took*/) override {
    door_.streams_ -= is_stream_ ? 1 : 0;
    if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))
      CountPush(status, /*duplicate=*/false);
  }

  void OnRequest(Request request) override {
    if (model_.empty()) model_ = calls().connections().ModelOf(connection());
    admitted_ = false;
    work_bytes_ = request.message->Length();
    const bool large = work_bytes_ > kLargeRequestBytes;
    Enqueue(std::move(request), large ? Queue::kLarge : Queue::kOrdinary);
  }

  void Enqueue(Request request, Queue queue) {
    MemoryBudget& budget = door_.ingestor_.budget();
    WorkerPool& pool = queue == Queue::kLarge ? door_.large_pool_ : door_.pool_;
    if (queue == Queue::kLarge) {
      // It may wait for seconds, and must not keep the sockets from being read.
      request.receipt.reset();
      if (door_.large_requests_ > 0 &&
          budget.IsTightWith(request.message->Length())) {
        Acknowledge(request.index, {.status = door_.ingestor_.OutOfMemory()});
        return TakeNext();
      }
      ++door_.large_requests_;
    }
    MemoryBudget::Charge charge(budget, request.message->Length());
    pool.Run(model_, [self = Share(this), request = std::move(request), queue,
                      charge = std::move(charge)]() mutable {
      charge = {};
      if (queue == Queue::kLarge) {
        self->DecodeLarge(request);
      } else if (!self->Decode(request, self->SmallBytes())) {
        return self->Enqueue(std::move(request), Queue::kLarge);
      }
      request = {};
      self->TakeNext();
    });
  }

  size_t SmallBytes() const {
    return door_.context_.options.Memory().decode_thread_bytes;
  }

  void DecodeLarge(Request& request) {
    Context& context = door_.context_;
    LargeWork::Lease lease;
    size_t bytes = SmallBytes();
    do {
      bytes = Allowance::Next(context.options, bytes, work_bytes_);
      // Until a lease covers it, it is a request that waits.
      const MemoryBudget::Charge waiting(door_.ingestor_.budget(),
                                         request.message->Length());
      std::ignore = context.large_work.Cover(lease, bytes, absl::OkStatus);
    } while (!Decode(request, bytes));
    --door_.large_requests_;
  }

  // False if the request needs a larger allowance.
  bool Decode(Request& request, size_t allowance_bytes) {
    const Allowance allowance(door_.context_.options, allowance_bytes);
    const bool is_last = allowance.is_last();
    AckCallback done = [self = Share(this), index = request.index](
                           const Ack& ack) { self->Acknowledge(index, ack); };
    const auto ingest = [&](const Ingestor::Arrival& arrival) {
      return door_.ingestor_.TryToIngest(
          arrival,
          [&](std::string_view model, size_t request_bytes) {
            return Admit(request.caller, model, request_bytes);
          },
          done);
    };

    if (!allowance.large()) {
      std::vector<grpc::Slice> slices;
      std::ignore = request.message->Dump(&slices);
      std::vector<std::string_view> pieces;
      pieces.reserve(slices.size());
      for (const grpc::Slice& slice : slices) {
        pieces.emplace_back(reinterpret_cast<const char*>(slice.begin()),
                            slice.size());
      }
      if (const auto scattered = ScatteredRequest::Split(pieces))
        return ingest({scattered->rest, scattered->step_stats,
                       request.message->Length(), allowance_bytes});
    }

    const size_t max_bytes = door_.context_.options.max_request_bytes;
    const size_t room =
        is_last ? max_bytes : std::min(max_bytes, allowance.trace_bytes());
    if (!is_last && request.message->Length() > room && room < max_bytes)
      return false;
    // Reading empties a buffer, and the next try would need it again.
    grpc::ByteBuffer message(*request.message);
    if (is_last) request.message->Clear();
    bool decoded = true;
    WithBytes(message, room, [&](absl::StatusOr<std::string_view> bytes) {
      if (bytes.ok()) {
        work_bytes_ = WorkBytes(*bytes);
        decoded =
            (is_last || work_bytes_ <= allowance.trace_bytes()) &&
            ingest({.request = *bytes, .allowance_bytes = allowance_bytes});
      } else if (absl::IsResourceExhausted(bytes.status()) &&
                 room < max_bytes) {
        decoded = false;
      } else {
        std::move(done)({.status = bytes.status()});
      }
    });
    return decoded;
  }

  Ack Admit(const Caller& caller, std::string_view model, size_t bytes) {
    // On its way from one queue to the other, a request pays once.
    if (std::exchange(admitted_, true)) return {};
    if (absl::Status status = caller.PermitModel(model); !status.ok())
      return {.status = std::move(status)};
    if (model != model_) {
      model_ = model;
      calls().connections().SetModel(connection(), model);
    }
    return door_.rates_.Admit(model, bytes, MonotonicSeconds());
  }

  void Acknowledge(uint64_t index, const Ack& ack) {
    // The token is at fault, not the request, which its client should keep.
    if (absl::IsPermissionDenied(ack.status)) return Reply(index, ack.status);
    CountPush(ack.status, ack.duplicate);
    if (!is_stream_ && !ack.status.ok()) return Reply(index, ack.status);
    Reply(index, Serialize(ToResponse(ack)));
  }

  IngestDoor& door_;
  const bool is_stream_;
  // These pass from thread to thread with the one request being decoded.
  std::string model_;  // The latest, for taking turns.
  bool admitted_ = false;
  size_t work_bytes_ = 0;  // As far as is known: see WorkBytes.
};

IngestDoor::IngestDoor(Context& context, Ingestor& ingestor)
    : context_(context),
      ingestor_(ingestor),
      large_pool_("decode-large", context.options.Memory().decode_threads,
                  Urgency::kBackground),
      pool_("decode", context.options.Memory().decode_threads,
            Urgency::kBackground),
      gauges_{
          {Gauge::kQueueLength, "decode", [this] { return pool_.queued(); }},
          {Gauge::kQueueLength, "decode-large",
           [this] { return large_pool_.queued(); }},
          {Gauge::kMemoryBytes, "requests",
           [this] { return ingestor_.budget().used_bytes(); }},
          {Gauge::kConnections, "push_stream",
           [this] { return streams_.load(); }}} {}

std::shared_ptr<RpcCall> IngestDoor::Push() {
  return std::make_shared<PushCall>(*this, /*is_stream=*/false);
}

std::shared_ptr<RpcCall> IngestDoor::PushStream() {
  return std::make_shared<PushCall>(*this, /*is_stream=*/true);
}

}  // namespace stepscope
