#include "service/rpc/messages.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "core/model/text.h"
#include "core/text/printable.h"
#include "service/rpc/inflate.h"

namespace stepscope {

void WithBytes(grpc::ByteBuffer& message, size_t max_bytes,
               absl::FunctionRef<void(absl::StatusOr<std::string_view>)> use) {
  thread_local MessageBuffer joined;
  thread_local MessageBuffer inflated;
  const size_t size = message.Length();
  char* const data = joined.Resize(size);
  {
    std::vector<grpc::Slice> slices;
    std::ignore = message.Dump(&slices);
    message.Clear();
    char* end = data;
    for (const grpc::Slice& slice : slices)
      end = std::copy_n(reinterpret_cast<const char*>(slice.begin()),
                        slice.size(), end);
  }
  use(Inflate({data, size}, max_bytes, inflated));
  joined.Trim();
  inflated.Trim();
}

absl::Status CheckSize(const grpc::ByteBuffer& message, size_t max_bytes) {
  if (message.Length() <= max_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the request passes this method's limit of ", max_bytes, " bytes"));
}

absl::Status Parse(grpc::ByteBuffer& message, size_t max_bytes,
                   google::protobuf::Message& request,
                   absl::FunctionRef<absl::Status(size_t)> admit) {
  absl::Status status = CheckSize(message, max_bytes);
  if (!status.ok()) return status;
  WithBytes(message, max_bytes, [&](absl::StatusOr<std::string_view> bytes) {
    if (bytes.ok()) {
      status = admit(bytes->size());
      if (!status.ok() || request.ParseFromString(*bytes)) return;
    }
    status = absl::InvalidArgumentError(
        absl::StrCat("the request is no valid ", request.GetTypeName(),
                     " of at most ", max_bytes, " bytes"));
  });
  return status;
}

grpc::Slice Serialize(const google::protobuf::Message& message) {
  grpc::Slice slice(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(
      const_cast<uint8_t*>(slice.begin()));
  return slice;
}

grpc::Status ToGrpc(const absl::Status& status) {
  // A status travels in a header, which clients cap at 8 KiB once it is
  // escaped.
  constexpr size_t kMaxMessageBytes = 2000;
  if (status.ok()) return grpc::Status::OK;
  // Clients print it, and it may quote anyone's names.
  const std::string message =
      Printable(status.message().substr(0, 2 * kMaxMessageBytes));
  return {static_cast<grpc::StatusCode>(status.code()),
          CleanUpName(message, kMaxMessageBytes).text};
}

}  // namespace stepscope
