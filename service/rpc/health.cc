#include "service/rpc/health.h"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "service/rpc/health.pb.h"
#include "service/rpc/messages.h"

namespace stepscope {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

grpc::Slice Answer(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return Serialize(response);
}

grpc::Slice Answer(bool serving) {
  return Answer(serving ? HealthCheckResponse::SERVING
                        : HealthCheckResponse::NOT_SERVING);
}

}  // namespace

class Health::HealthCall : public RpcCall {
 public:
  HealthCall(Health& health, bool watches)
      : RpcCall(watches ? Shape::kWatch : Shape::kUnary),
        health_(health),
        watches_(watches) {}

  using RpcCall::Send;

 private:
  bool IsPublic() const override { return true; }

  void OnRequest(Request request) override {
    constexpr size_t kMaxRequestBytes = 4096;
    HealthCheckRequest check;
    const absl::Status status =
        Parse(*request.message, kMaxRequestBytes, check);
    if (!status.ok()) return watches_ ? Stop(status) : Reply(0, status);
    if (!check.service().empty() &&
        std::ranges::count(health_.services_, check.service()) == 0) {
      return watches_ ? Send(Answer(HealthCheckResponse::SERVICE_UNKNOWN))
                      : Reply(0, absl::NotFoundError("no such service"));
    }
    const absl::MutexLock lock(health_.mutex_);
    if (!watches_) return Reply(0, Answer(health_.serving_));
    if (!ended_) health_.watchers_[this] = Share(this);
    Send(Answer(health_.serving_));
  }

  void OnEnded(const absl::Status& status, absl::Duration took) override {
    RpcCall::OnEnded(status, took);
    const absl::MutexLock lock(health_.mutex_);
    ended_ = true;
    health_.watchers_.erase(this);
  }

  Health& health_;
  const bool watches_;
  bool ended_ ABSL_GUARDED_BY(health_.mutex_) = false;
};

void Health::Set(bool serving) {
  const absl::MutexLock lock(mutex_);
  if (std::exchange(serving_, serving) == serving) return;
  for (const auto& [key, watcher] : watchers_) watcher->Send(Answer(serving));
}

std::shared_ptr<RpcCall> Health::Check() {
  return std::make_shared<HealthCall>(*this, /*watches=*/false);
}

std::shared_ptr<RpcCall> Health::Watch() {
  return std::make_shared<HealthCall>(*this, /*watches=*/true);
}

}  // namespace stepscope
