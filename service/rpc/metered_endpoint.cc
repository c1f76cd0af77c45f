#include "service/rpc/metered_endpoint.h"

#include <netdb.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "grpc/event_engine/slice_buffer.h"

namespace stepscope {
namespace {

using grpc_event_engine::experimental::SliceBuffer;
using Address = EventEngine::ResolvedAddress;
using Callback = absl::AnyInvocable<void(absl::Status)>;
using Endpoint = EventEngine::Endpoint;

std::string HostOf(const Address& address) {
  std::array<char, NI_MAXHOST> host{};
  getnameinfo(address.address(), address.size(), host.data(), host.size(),
              nullptr, 0, NI_NUMERICHOST);
  return host.data();
}

Address AddressFor(uint64_t id) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  absl::StrCat(id).copy(address.sun_path, sizeof(address.sun_path) - 1);
  return {reinterpret_cast<const sockaddr*>(&address), sizeof(address)};
}

// What reads under way need, which may outlast the endpoint.
class MeteredSocket : public Socket,
                      public std::enable_shared_from_this<MeteredSocket> {
 public:
  MeteredSocket(std::unique_ptr<Endpoint> inner,
                std::shared_ptr<Connections> connections,
                std::shared_ptr<EventEngine> engine)
      : connections_(std::move(connections)),
        engine_(std::move(engine)),
        inner_(std::move(inner)) {}

  // Null if it is refused.
  const Connection* Open(std::string peer) {
    connection_ = connections_->Add(std::move(peer), *this);
    return connection_.get();
  }

  // As Endpoint's: true if done at once, and then without calling back.
  bool Read(Callback done, SliceBuffer* buffer, int64_t hint_bytes) {
    // A client's word is not enough to allocate more ahead of the data.
    constexpr int64_t kMaxHintBytes = 1 << 20;
    read_done_ = std::move(done);
    buffer_ = buffer;
    hint_bytes_ = std::clamp<int64_t>(hint_bytes, 1, kMaxHintBytes);
    if (!TryToRead()) return false;
    read_done_ = nullptr;
    return true;
  }

  bool Write(Callback done, SliceBuffer* data, Endpoint::WriteArgs args)
      ABSL_LOCKS_EXCLUDED(mutex_) {
    std::shared_ptr<Endpoint> inner;
    {
      const absl::MutexLock lock(mutex_);
      inner = inner_;
    }
    if (inner) return inner->Write(std::move(done), data, std::move(args));
    engine_->Run([done = std::move(done)]() mutable { done(Closed()); });
    return false;
  }

  void Resume(absl::Duration delay) override {
    engine_->RunAfter(absl::ToChronoNanoseconds(delay),
                      [self = shared_from_this()] {
                        if (self->TakePausedRead() && self->TryToRead())
                          self->EndRead(absl::OkStatus());
                      });
  }

  void Close() override {
    engine_->Run([self = shared_from_this()] { self->Shut(); });
  }

  // Fails whatever is under way.
  void Shut() ABSL_LOCKS_EXCLUDED(mutex_) {
    std::shared_ptr<Endpoint> inner;
    {
      const absl::MutexLock lock(mutex_);
      inner.swap(inner_);
    }
    connections_->Remove(*connection_);
    if (TakePausedRead()) FailRead();
  }

 private:
  static absl::Status Closed() {
    return absl::UnavailableError("the server closed the connection");
  }

  bool TryToRead() ABSL_LOCKS_EXCLUDED(mutex_) {
    std::shared_ptr<Endpoint> inner;
    {
      const absl::MutexLock lock(mutex_);
      inner = inner_;
      paused_ = inner && !connections_->MayRead(connection_, hint_bytes_);
      if (paused_) return false;
    }
    if (!inner) {
      FailRead();
      return false;
    }
    Endpoint::ReadArgs args;
    args.set_read_hint_bytes(hint_bytes_);
    const auto on_read = [self = shared_from_this()](absl::Status status) {
      self->Count();
      self->EndRead(std::move(status));
    };
    if (!inner->Read(on_read, buffer_, std::move(args))) return false;
    Count();
    return true;
  }

  bool TakePausedRead() ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::MutexLock lock(mutex_);
    return std::exchange(paused_, false);
  }

  void Count() { connections_->DidRead(*connection_, buffer_->Length()); }
  void EndRead(absl::Status status) {
    std::exchange(read_done_, nullptr)(std::move(status));
  }
  void FailRead() {
    engine_->Run([self = shared_from_this()] { self->EndRead(Closed()); });
  }

  const std::shared_ptr<Connections> connections_;
  const std::shared_ptr<EventEngine> engine_;
  std::shared_ptr<Connection> connection_;

  // Of the one read under way, and for whoever is carrying it on.
  Callback read_done_;
  SliceBuffer* buffer_ = nullptr;
  int64_t hint_bytes_ = 0;

  absl::Mutex mutex_;
  std::shared_ptr<Endpoint> inner_ ABSL_GUARDED_BY(mutex_);  // Until shut.
  bool paused_ ABSL_GUARDED_BY(mutex_) = false;
};

class MeteredEndpoint : public Endpoint {
 public:
  MeteredEndpoint(std::shared_ptr<MeteredSocket> socket, const Address& peer,
                  const Address& local, bool carries_tls)
      : socket_(std::move(socket)),
        peer_(peer),
        local_(local),
        carries_tls_(carries_tls) {}
  ~MeteredEndpoint() override { socket_->Shut(); }

  bool Read(Callback done, SliceBuffer* buffer, ReadArgs args) override {
    // A read waits for all of its hint, which is what HTTP/2 lacks. TLS may
    // hold some of that already, as part of a record, and it would never come.
    constexpr int64_t kHeldByTlsBytes = 36 << 10;
    return socket_->Read(
        std::move(done), buffer,
        args.read_hint_bytes() - (carries_tls_ ? kHeldByTlsBytes : 0));
  }
  bool Write(Callback done, SliceBuffer* data, WriteArgs args) override {
    return socket_->Write(std::move(done), data, std::move(args));
  }
  const Address& GetPeerAddress() const override { return peer_; }
  const Address& GetLocalAddress() const override { return local_; }
  std::shared_ptr<TelemetryInfo> GetTelemetryInfo() const override {
    return nullptr;
  }

 private:
  const std::shared_ptr<MeteredSocket> socket_;
  const Address peer_;
  const Address local_;
  const bool carries_tls_;
};

}  // namespace

std::unique_ptr<Endpoint> Meter(std::unique_ptr<Endpoint> endpoint,
                                bool carries_tls,
                                std::shared_ptr<Connections> connections,
                                std::shared_ptr<EventEngine> engine) {
  std::string peer = HostOf(endpoint->GetPeerAddress());
  const Address local = endpoint->GetLocalAddress();
  auto socket = std::make_shared<MeteredSocket>(
      std::move(endpoint), std::move(connections), std::move(engine));
  const Connection* connection = socket->Open(std::move(peer));
  if (connection == nullptr) return nullptr;
  return std::make_unique<MeteredEndpoint>(
      std::move(socket), AddressFor(connection->id()), local, carries_tls);
}

uint64_t ConnectionIdOf(std::string_view peer) {
  uint64_t id = 0;
  return absl::SimpleAtoi(absl::StripPrefix(peer, "unix:"), &id) ? id : 0;
}

}  // namespace stepscope
