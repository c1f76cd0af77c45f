// gRPC would inflate a message before it checks its size, so a few kilobytes
// could take gigabytes. The server takes messages as they were sent instead,
// and inflates them here, under a cap.
#ifndef STEPSCOPE_SERVICE_RPC_INFLATE_H_
#define STEPSCOPE_SERVICE_RPC_INFLATE_H_

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"

namespace stepscope {

// Memory that is reused from one message to the next, and not initialised.
class MessageBuffer {
 public:
  // Its earlier contents are lost.
  char* Resize(size_t bytes) {
    if (bytes > capacity_) {
      data_.reset();  // Or both would be held for a moment.
      data_ = std::make_unique_for_overwrite<char[]>(bytes);
      capacity_ = bytes;
    }
    return data_.get();
  }
  size_t capacity() const { return capacity_; }

  // Lets go of the memory of an unusually large message.
  void Trim() {
    constexpr size_t kKeptBytes = 8 << 20;
    if (capacity_ > kKeptBytes) *this = {};
  }

 private:
  std::unique_ptr<char[]> data_;
  size_t capacity_ = 0;
};

// `message` itself, or what it unpacks to in `buffer` if it is gzip or deflate.
// No request can start as those do. Refuses more than `max_bytes`.
absl::StatusOr<std::string_view> Inflate(std::string_view message,
                                         size_t max_bytes,
                                         MessageBuffer& buffer);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_INFLATE_H_
