#include "service/rpc/query_door.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "service/api/admin.h"
#include "service/base/log.h"
#include "service/rpc/messages.h"

namespace stepscope {
namespace {

class QueryCall : public RpcCall {
 public:
  QueryCall(Dispatcher& dispatcher, const Method& method)
      : RpcCall(Shape::kUnary), dispatcher_(dispatcher), method_(method) {}

 private:
  void OnRequest(Request request) override {
    request.receipt.reset();
    const size_t bytes = request.message->Length();
    absl::Status status =
        CheckSize(*request.message, Dispatcher::kMaxRequestBytes);
    if (status.ok()) {
      auto call = std::make_unique<Call>(request.caller, deadline(),
                                         [this] { return cancelled(); });
      status = dispatcher_.Post(
          {std::move(call), bytes,
           [this, request = std::move(request)](Call& call) {
             ASSIGN_OR_RETURN(reply_, Answer(call, *request.message));
             return absl::OkStatus();
           },
           [self = Share(this)](const absl::Status& outcome) {
             if (!outcome.ok()) return self->Reply(0, outcome);
             self->Reply(0, std::move(self->reply_));
           }});
    }
    if (!status.ok()) Reply(0, status);
  }

  // Parsing empties `message`, which is a copy that shares the bytes.
  absl::StatusOr<grpc::Slice> Answer(Call& call, grpc::ByteBuffer message) {
    if (calls().unsent_replies_pile_up() && connection().unsent_bytes > 0) {
      return absl::UnavailableError(
          "replies that were not read fill their share of --memory-limit, and "
          "this connection has some");
    }
    const std::unique_ptr<google::protobuf::Message> parsed(
        method_.request_prototype->New());
    RETURN_IF_ERROR(Parse(message, Dispatcher::kMaxRequestBytes, *parsed,
                          [&](size_t bytes) {
                            return dispatcher_.AwaitRoomToParse(call, bytes);
                          }));
    ASSIGN_OR_RETURN(const auto reply,
                     dispatcher_.Answer(call, method_, *parsed));
    // No more than its connection costs anyway.
    constexpr size_t kSmallReplyBytes = 16 << 10;
    if (calls().unsent_replies_overflow() &&
        reply->ByteSizeLong() > kSmallReplyBytes) {
      return absl::UnavailableError(
          "replies that others have not read fill their share of "
          "--memory-limit");
    }
    return Serialize(*reply);
  }

  Dispatcher& dispatcher_;
  const Method& method_;
  grpc::Slice reply_;
};

class BackupCall : public RpcCall {
 public:
  BackupCall(Context& context, WorkerPool& pool)
      : RpcCall(Shape::kDownload), context_(context), pool_(pool) {}

 private:
  absl::Status Permit(const Caller& caller) const override {
    RETURN_IF_ERROR(caller.Permit(AccessScope::kAdmin));
    return caller.PermitEveryModel();
  }

  void OnRequest(Request request) override {
    Log(LogLevel::kInfo, "asked for a backup",
        {{"token", request.caller.name()}, {"peer", connection().peer()}});
    OnSent();
  }

  void OnSent() override {
    pool_.Run([self = Share(this)] {
      if (self->cancelled()) return;
      const absl::Status status = self->SendNext();
      if (!status.ok()) self->Stop(status);
    });
  }

  absl::Status SendNext() {
    if (!backup_) {
      ASSIGN_OR_RETURN(Backup backup, Backup::Start(context_));
      backup_.emplace(std::move(backup));
    }
    if (backup_->done()) {
      Stop(absl::OkStatus());
    } else {
      ASSIGN_OR_RETURN(const v1::BackupResponse piece, backup_->Next());
      Send(Serialize(piece));
    }
    return absl::OkStatus();
  }

  Context& context_;
  WorkerPool& pool_;
  std::optional<Backup> backup_;
};

}  // namespace

std::shared_ptr<RpcCall> NewQueryCall(Dispatcher& dispatcher,
                                      const Method& method) {
  return std::make_shared<QueryCall>(dispatcher, method);
}

std::shared_ptr<RpcCall> NewBackupCall(Context& context, WorkerPool& pool) {
  return std::make_shared<BackupCall>(context, pool);
}

}  // namespace stepscope
