#include "client/cpp/stream.h"

#include <array>
#include <atomic>
#include <utility>

#include "absl/base/call_once.h"
#include "absl/synchronization/notification.h"
#include "grpc/grpc.h"
#include "grpcpp/channel.h"
#include "grpcpp/generic/generic_stub_callback.h"
#include "grpcpp/support/channel_arguments.h"
#include "grpcpp/support/proto_buffer_reader.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope::push_internal {
namespace {

constexpr char kMethod[] = "/stepscope.v1.IngestService/PushStream";

std::shared_ptr<grpc::Channel> FreshChannel(const std::string& server,
                                            const Secrets& secrets) {
  // Or gRPC would stop and start its threads between one channel and the next.
  static absl::once_flag once;
  absl::call_once(once, grpc_init);

  grpc::ChannelArguments arguments;
  // Nothing is shared with the last attempt, so this one resolves the name
  // anew, may reach another replica, and is spared gRPC's own backoff.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  return NewChannel(server, secrets, arguments);
}

// A slice that keeps `bytes` alive instead of copying them.
grpc::Slice Share(std::shared_ptr<const std::string> bytes) {
  using Owner = std::shared_ptr<const std::string>;
  auto* owner = new Owner(std::move(bytes));
  return {const_cast<char*>((*owner)->data()), (*owner)->size(),
          [](void* held) { delete static_cast<Owner*>(held); }, owner};
}

class GrpcStream final
    : public Stream,
      private grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  GrpcStream(const std::string& server, const Secrets& secrets, bool gzip,
             StreamListener& listener)
      : listener_(listener), stub_(FreshChannel(server, secrets)) {
    secrets.AddTo(context_);
    if (gzip) context_.set_compression_algorithm(GRPC_COMPRESS_GZIP);
    stub_.PrepareBidiStreamingCall(&context_, kMethod, {}, this);
    // Writes start outside reactions, so the call must last until Close.
    AddHold();
    StartRead(&incoming_);
    StartCall();
  }

  void Write(const std::string& header,
             std::shared_ptr<const std::string> payload) override {
    const std::array slices = {grpc::Slice(header), Share(std::move(payload))};
    outgoing_ = grpc::ByteBuffer(slices.data(), slices.size());
    StartWrite(&outgoing_);
  }

  absl::Status Close() override {
    if (!ended_) context_.TryCancel();
    RemoveHold();
    done_.WaitForNotification();
    return status_;
  }

 private:
  void OnWriteDone(bool ok) override {
    outgoing_.Clear();
    // After a failed write, the read that is pending fails too.
    if (ok) listener_.OnWritten();
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      ended_ = true;
      listener_.OnEnded();
      return;
    }
    if (v1::PushResponse response; Parse(response)) {
      listener_.OnResponse(response);
      StartRead(&incoming_);
    } else {
      listener_.OnEnded();
    }
  }

  void OnDone(const grpc::Status& status) override {
    status_ = absl::Status(static_cast<absl::StatusCode>(status.error_code()),
                           status.error_message());
    done_.Notify();
  }

  bool Parse(v1::PushResponse& response) {
    grpc::ProtoBufferReader reader(&incoming_);
    return response.ParseFromZeroCopyStream(&reader);
  }

  StreamListener& listener_;
  grpc::GenericStubCallback stub_;
  grpc::ClientContext context_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  std::atomic<bool> ended_ = false;
  absl::Status status_;  // Set before `done_`.
  absl::Notification done_;
};

}  // namespace

std::unique_ptr<Stream> Stream::Open(const std::string& server,
                                     const Secrets& secrets, bool gzip,
                                     StreamListener& listener) {
  return std::make_unique<GrpcStream>(server, secrets, gzip, listener);
}

}  // namespace stepscope::push_internal
