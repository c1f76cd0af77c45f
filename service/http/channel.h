// A connection's bytes, through TLS or not. Each request and each response has
// one deadline, so that a trickle cannot stretch it.
#ifndef STEPSCOPE_SERVICE_HTTP_CHANNEL_H_
#define STEPSCOPE_SERVICE_HTTP_CHANNEL_H_

#include <openssl/types.h>
#include <sys/types.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "absl/time/time.h"
#include "service/http/connections.h"

namespace stepscope {

class HttpChannel {
 public:
  // `tls` may be null, and need not outlive the call.
  HttpChannel(HttpConnections::Connection& connection, SSL_CTX* tls,
              absl::Duration timeout);
  // Closes so that the client gets to read the last response.
  ~HttpChannel();

  // False if no other request comes. Of one that does, at most `max_bytes` will
  // be read.
  bool AwaitRequest(size_t max_bytes);
  // As read(2).
  ssize_t Read(std::span<char> buffer);
  // The request takes this much memory, if that is more than has been read.
  void Hold(size_t bytes) {
    wait_.held_bytes = std::max(wait_.held_bytes, bytes);
  }
  // Nothing more is read of this request.
  void EndRequest() { allowed_bytes_ = 0; }
  bool Write(std::string_view bytes);

  bool has_unread() const { return !unread_.empty(); }
  // Whether a read or a write has failed.
  bool broken() const { return broken_; }
  // Any thread may call it.
  bool ClientHasLeft() const;

 private:
  void StartWait(size_t held_bytes, bool is_idle);
  bool Fill();
  // After a transfer gave `result`, which is not positive, waits until it is
  // worth another try. `events` is what a plain socket then waits for.
  bool AwaitRetry(ssize_t result, int events);

  HttpConnections::Connection& connection_;
  const absl::Duration timeout_;
  std::unique_ptr<SSL, void (*)(SSL*)> tls_;
  ClientWait wait_;
  std::array<char, 16 << 10> buffer_;
  std::string_view unread_;  // Part of `buffer_`.
  size_t allowed_bytes_ = 0;
  bool broken_ = false;
  bool was_idle_ = true;
};

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_CHANNEL_H_
