#include "service/rpc/call.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "service/access/refusals.h"
#include "service/base/counters.h"
#include "service/rpc/messages.h"
#include "service/rpc/metered_endpoint.h"

namespace stepscope {
namespace {

absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down");
}

// Clients take "larger than" to mean that sending it again is of no use.
absl::Status FarTooLarge(const Options& options) {
  return absl::ResourceExhaustedError(absl::StrCat(
      "what was sent is no whole request, or is far larger than the limit of ",
      options.max_request_bytes, " bytes (--max-request-bytes)"));
}

std::string_view AuthorizationOf(const grpc::CallbackServerContext& context) {
  const auto found = context.client_metadata().find("authorization");
  if (found == context.client_metadata().end()) return "";
  return {found->second.data(), found->second.size()};
}

}  // namespace

void RpcCall::Stop(absl::Status why) {
  const absl::MutexLock lock(mutex_);
  if (!end_) end_ = std::move(why);
  Advance();
}

void RpcCall::Reply(uint64_t index, absl::StatusOr<grpc::Slice> reply) {
  const absl::MutexLock lock(mutex_);
  if (finished_ || cancelled_) return;
  if (reply.ok()) {
    replies_[index - first_index_] = *std::move(reply);
  } else {
    replies_.pop_back();
    end_ = std::move(reply).status();
  }
  Advance();
}

void RpcCall::TakeNext() {
  const absl::MutexLock lock(mutex_);
  wants_request_ = true;
  Advance();
}

void RpcCall::Send(grpc::Slice reply) {
  const absl::MutexLock lock(mutex_);
  if (!end_ && IsPermitted()) replies_.emplace_back(std::move(reply));
  Advance();
}

void RpcCall::Start(absl::StatusOr<Caller> caller) {
  const absl::MutexLock lock(mutex_);
  if (caller.ok()) {
    caller_ = *std::move(caller);
    wants_request_ = IsPermitted();
  } else if (!end_) {
    end_ = std::move(caller).status();
  }
  Advance();
}

void RpcCall::OnReadDone(bool ok) {
  // Once the lock is free, the call may end before OnRequest does.
  const std::shared_ptr<RpcCall> self = shared_from_this();
  Request request;
  if (ok) {
    request.message = std::make_unique<grpc::ByteBuffer>();
    request.message->Swap(&request_);
    request.receipt =
        calls_->connections().Claim(*connection_, request.message->Length());
  }
  {
    const absl::MutexLock lock(mutex_);
    reading_ = false;
    waited_for_client_ = absl::ZeroDuration();
    if (!ok && !end_) {
      // gRPC shows a message past its own limit as the end of the stream.
      end_ = shape_ == Shape::kPipeline ? absl::OkStatus()
                                        : FarTooLarge(calls_->options_);
    }
    if (end_ || !IsPermitted()) return Advance();
    request.index = first_index_ + replies_.size();
    request.caller = caller_;
    if (shape_ == Shape::kUnary || shape_ == Shape::kPipeline)
      replies_.emplace_back();
    if (shape_ == Shape::kUnary) end_ = absl::OkStatus();
  }
  OnRequest(std::move(request));
}

void RpcCall::OnWriteDone(bool ok) {
  const std::shared_ptr<RpcCall> self = shared_from_this();
  {
    const absl::MutexLock lock(mutex_);
    writing_ = false;
    SetUnsentBytes(0);
    response_.Clear();
    if (!ok) cancelled_ = true;
    Advance();
    if (end_) return;
  }
  OnSent();
}

void RpcCall::OnCancel() {
  const absl::MutexLock lock(mutex_);
  cancelled_ = true;
  Advance();
}

void RpcCall::OnDone() {
  const std::shared_ptr<RpcCall> self = shared_from_this();
  absl::Status status;
  {
    const absl::MutexLock lock(mutex_);
    context_ = nullptr;
    SetUnsentBytes(0);
    status = *end_;
  }
  OnEnded(status, absl::Now() - start_time_);
  calls_->End(self, status);
}

void RpcCall::OnEnded(const absl::Status& status, absl::Duration took) {
  CountRequest("grpc", method_, status.code(), took);
}

void RpcCall::Recheck() {
  const absl::MutexLock lock(mutex_);
  if (!end_ && !IsPermitted()) Advance();
}

void RpcCall::Sweep(absl::Duration elapsed) {
  const Options& options = calls_->options_;
  Connections& connections = calls_->connections();
  const absl::MutexLock lock(mutex_);
  if (context_ == nullptr || connection_ == nullptr) return;
  if (writing_) {
    const absl::Duration patience =
        calls_->unsent_replies_pile_up()
            ? std::min(options.stall_timeout, Connections::kPatienceWhenFull)
            : options.stall_timeout;
    waited_for_client_ += elapsed;
    // A status would wait behind the reply that is not being read.
    if (waited_for_client_ > patience) context_->TryCancel();
  } else if (!reading_) {
    if (shape_ != Shape::kWatch) connections.Excuse(*connection_);
  } else if (!end_ && connections.Overflows(*connection_)) {
    end_ = FarTooLarge(options);
  } else if (!end_ && shape_ != Shape::kPipeline) {
    waited_for_client_ += elapsed;
    // A large request may take longer, as long as it keeps coming.
    const absl::Duration quiet =
        IsPublic()
            ? waited_for_client_
            : std::min(waited_for_client_, connections.QuietFor(*connection_));
    if (quiet > options.stall_timeout) {
      end_ = absl::DeadlineExceededError(absl::StrCat(
          "the request stalled past the limit of ",
          absl::FormatDuration(options.stall_timeout), " (--stall-timeout)"));
    }
  }
  Advance();
}

bool RpcCall::IsPermitted() {
  absl::Status status = caller_.Renew();
  if (status.ok()) status = Permit(caller_);
  if (!status.ok() && !end_) end_ = status;
  return status.ok();
}

void RpcCall::Advance() {
  if (finished_) return;
  if (cancelled_) {
    end_ = absl::CancelledError("the call was cancelled");
    replies_.clear();
  }
  if (!writing_ && !replies_.empty() && replies_.front()) {
    response_ = grpc::ByteBuffer(&*replies_.front(), 1);
    SetUnsentBytes(replies_.front()->size());
    replies_.pop_front();
    ++first_index_;
    writing_ = true;
    waited_for_client_ = absl::ZeroDuration();
    if (shape_ == Shape::kUnary) {
      finished_ = true;
      return StartWriteAndFinish(&response_, {}, grpc::Status::OK);
    }
    StartWrite(&response_);
  }
  if (!end_ && wants_request_ && replies_.size() < window()) {
    wants_request_ = false;
    reading_ = true;
    StartRead(&request_);
  }
  if (end_ && !writing_ && replies_.empty()) {
    finished_ = true;
    Finish(ToGrpc(*end_));
  }
}

void RpcCall::SetUnsentBytes(size_t bytes) {
  const size_t change = bytes - std::exchange(unsent_bytes_, bytes);
  if (change == 0) return;
  calls_->unsent_bytes_ += change;
  connection_->unsent_bytes += change;
}

Reactor* Calls::Start(std::string_view method,
                      grpc::CallbackServerContext& context,
                      const std::shared_ptr<RpcCall>& call) {
  call->calls_ = shared_from_this();
  call->method_ = method;
  call->connection_ = connections_->StartCall(ConnectionIdOf(context.peer()));
  call->deadline_ = absl::FromChrono(context.deadline());
  call->start_time_ = absl::Now();
  {
    const absl::MutexLock lock(call->mutex_);
    call->context_ = &context;
  }
  absl::StatusOr<Caller> caller =
      call->IsPublic() ? Caller()
                       : guard_.Authenticate(AuthorizationOf(context));
  if (call->connection_ == nullptr)
    caller = absl::UnavailableError("the connection is closed");
  {
    const absl::MutexLock lock(mutex_);
    // Counted apart, so that those without a token cannot crowd out the rest.
    const size_t alike =
        call->IsPublic() ? public_calls_ : open_.size() - public_calls_;
    const auto limit = static_cast<size_t>(options_.max_connections);
    constexpr size_t kCallsPerConnection = 4;
    if (caller.ok() && alike >= kCallsPerConnection * limit) {
      caller = absl::UnavailableError(absl::StrCat(
          "calls under way pass the limit of ", kCallsPerConnection,
          " for each of ", limit, " connections (--max-connections)"));
    }
    if (caller.ok() && draining_ && call->endless()) caller = ShuttingDown();
    open_.insert(call);
    public_calls_ += call->IsPublic() ? 1 : 0;
    endless_calls_ += call->endless() ? 1 : 0;
  }
  call->Start(std::move(caller));
  return call.get();
}

void Calls::Recheck() {
  for (const auto& call : Snapshot()) call->Recheck();
}

void Calls::Sweep(absl::Duration elapsed) {
  for (const auto& call : Snapshot()) call->Sweep(elapsed);
  connections_->Sweep(elapsed);
}

void Calls::Drain(absl::Time deadline) {
  {
    const absl::MutexLock lock(mutex_);
    draining_ = true;
  }
  for (const auto& call : Snapshot()) {
    if (call->endless()) call->Stop(ShuttingDown());
  }
  const auto all_ended = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return endless_calls_ == 0;
  };
  const absl::MutexLock lock(mutex_);
  mutex_.AwaitWithDeadline(absl::Condition(&all_ended), deadline);
}

size_t Calls::UnsentShareBytes() const {
  // They overflow at twice this.
  return options_.Memory().grpc_replies_bytes / 2;
}

std::vector<std::shared_ptr<RpcCall>> Calls::Snapshot() {
  const absl::MutexLock lock(mutex_);
  return {open_.begin(), open_.end()};
}

void Calls::End(const std::shared_ptr<RpcCall>& call,
                const absl::Status& status) {
  if (call->connection_ != nullptr) {
    connections_->EndCall(*call->connection_);
    LogIfRefused(status, call->method_, call->connection_->peer());
  }
  const absl::MutexLock lock(mutex_);
  open_.erase(call);
  public_calls_ -= call->IsPublic() ? 1 : 0;
  endless_calls_ -= call->endless() ? 1 : 0;
}

}  // namespace stepscope
