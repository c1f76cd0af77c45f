#include "service/rpc/inflate.h"

#include <cstddef>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/limit_error.h"
#include "service/ingest/decompress.h"

namespace stepscope {

absl::StatusOr<std::string_view> Inflate(std::string_view message,
                                         size_t max_bytes,
                                         MessageBuffer& buffer) {
  // As tags, these would be an invalid wire type and a reserved field.
  if (!IsGzip(message) && !message.starts_with('\x78')) return message;
  char* data = nullptr;
  const absl::StatusOr<size_t> size =
      Decompress(message, max_bytes,
                 [&](size_t room) { return data = buffer.Resize(room); });
  if (size.ok()) return std::string_view(data, *size);
  if (absl::IsResourceExhausted(size.status())) {
    return LimitError("the request, unpacked,", max_bytes, "bytes",
                      "--max-request-bytes");
  }
  return absl::InvalidArgumentError("the request's compressed data is damaged");
}

}  // namespace stepscope
