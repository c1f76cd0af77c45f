#include "service/http/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "absl/time/clock.h"

namespace stepscope {

HttpChannel::HttpChannel(HttpConnections::Connection& connection, SSL_CTX* tls,
                         absl::Duration timeout)
    : connection_(connection),
      timeout_(timeout),
      tls_(tls == nullptr ? nullptr : SSL_new(tls), &SSL_free) {
  if (tls == nullptr) return;
  broken_ = !tls_ || SSL_set_fd(tls_.get(), connection.socket()) != 1;
  // The first read then does the handshake.
  if (!broken_) SSL_set_accept_state(tls_.get());
}

HttpChannel::~HttpChannel() {
  if (tls_ && !broken_) SSL_shutdown(tls_.get());
  if (was_idle_) return;
  // To close with bytes unread would reset the connection, and a client that is
  // still sending would never learn why it was refused.
  constexpr absl::Duration kLinger = absl::Seconds(1);
  shutdown(connection_.socket(), SHUT_WR);
  const absl::Time now = absl::Now();
  while (connection_.Await(POLLIN, {now, now + kLinger}) &&
         recv(connection_.socket(), buffer_.data(), buffer_.size(), 0) > 0) {
  }
}

void HttpChannel::StartWait(size_t held_bytes, bool is_idle) {
  const absl::Time now = absl::Now();
  wait_ = {now, now + timeout_, held_bytes, is_idle};
}

bool HttpChannel::AwaitRequest(size_t max_bytes) {
  StartWait(0, /*is_idle=*/true);
  was_idle_ = unread_.empty() && !Fill();
  if (was_idle_) return false;
  StartWait(0, /*is_idle=*/false);
  allowed_bytes_ = max_bytes;
  return true;
}

ssize_t HttpChannel::Read(std::span<char> buffer) {
  if (allowed_bytes_ == 0 || (unread_.empty() && !Fill())) return -1;
  const size_t bytes =
      unread_.copy(buffer.data(), std::min(buffer.size(), allowed_bytes_));
  unread_.remove_prefix(bytes);
  allowed_bytes_ -= bytes;
  wait_.held_bytes += bytes;
  return static_cast<ssize_t>(bytes);
}

bool HttpChannel::Fill() {
  while (!broken_) {
    ERR_clear_error();
    const ssize_t bytes =
        tls_ ? SSL_read(tls_.get(), buffer_.data(), buffer_.size())
             : recv(connection_.socket(), buffer_.data(), buffer_.size(), 0);
    if (bytes > 0) {
      unread_ = {buffer_.data(), static_cast<size_t>(bytes)};
      return true;
    }
    broken_ = !AwaitRetry(bytes, POLLIN);
  }
  return false;
}

bool HttpChannel::Write(std::string_view bytes) {
  StartWait(bytes.size(), /*is_idle=*/false);
  while (!broken_ && !bytes.empty()) {
    ERR_clear_error();
    const int size = static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX));
    const ssize_t sent =
        tls_ ? SSL_write(tls_.get(), bytes.data(), size)
             : send(connection_.socket(), bytes.data(), size, MSG_NOSIGNAL);
    if (sent > 0) {
      bytes.remove_prefix(sent);
    } else {
      broken_ = !AwaitRetry(sent, POLLOUT);
    }
  }
  return !broken_;
}

bool HttpChannel::AwaitRetry(ssize_t result, int events) {
  if (!tls_)
    return result < 0 && errno == EAGAIN && connection_.Await(events, wait_);
  switch (SSL_get_error(tls_.get(), static_cast<int>(result))) {
    case SSL_ERROR_WANT_READ:
      return connection_.Await(POLLIN, wait_);
    case SSL_ERROR_WANT_WRITE:
      return connection_.Await(POLLOUT, wait_);
    default:
      return false;
  }
}

bool HttpChannel::ClientHasLeft() const {
  pollfd closed = {.fd = connection_.socket(), .events = POLLRDHUP};
  return poll(&closed, 1, 0) > 0;
}

}  // namespace stepscope
