// One PushStream call on a connection of its own.
#ifndef STEPSCOPE_CLIENT_CPP_STREAM_H_
#define STEPSCOPE_CLIENT_CPP_STREAM_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/channel.h"

namespace stepscope {
namespace v1 {
class PushResponse;
}  // namespace v1

namespace push_internal {

// Called from gRPC's threads, until Stream::Close returns.
class StreamListener {
 public:
  virtual ~StreamListener() = default;

  // The stream can take another write.
  virtual void OnWritten() = 0;
  virtual void OnResponse(const v1::PushResponse& response) = 0;
  // No more responses will come.
  virtual void OnEnded() = 0;
};

// For use by one thread, which must hold no lock that the listener takes.
class Stream {
 public:
  // Does not wait: a failure to connect ends the stream.
  static std::unique_ptr<Stream> Open(const std::string& server,
                                      const Secrets& secrets, bool gzip,
                                      StreamListener& listener);

  virtual ~Stream() = default;

  // Starts to send the two as one message. The next write must await OnWritten.
  virtual void Write(const std::string& header,
                     std::shared_ptr<const std::string> payload) = 0;

  // Cancels the call unless it has ended, and returns its status. Needs nothing
  // from the server. Must be called, once.
  virtual absl::Status Close() = 0;
};

}  // namespace push_internal
}  // namespace stepscope

#endif  // STEPSCOPE_CLIENT_CPP_STREAM_H_
