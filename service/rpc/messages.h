// Between gRPC's bytes and statuses, and ours.
#ifndef STEPSCOPE_SERVICE_RPC_MESSAGES_H_
#define STEPSCOPE_SERVICE_RPC_MESSAGES_H_

#include <cstddef>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"
#include "grpcpp/support/status.h"

namespace stepscope {

// Empties `message`, and calls `use` with its bytes in one piece, unpacked, or
// with why they cannot be. They last only for the call.
void WithBytes(grpc::ByteBuffer& message, size_t max_bytes,
               absl::FunctionRef<void(absl::StatusOr<std::string_view>)> use);

// For any request but a push, whose limit is no flag. Parse empties `message`,
// and first asks `admit` with its unpacked size.
absl::Status CheckSize(const grpc::ByteBuffer& message, size_t max_bytes);
absl::Status Parse(
    grpc::ByteBuffer& message, size_t max_bytes,
    google::protobuf::Message& request,
    absl::FunctionRef<absl::Status(size_t)> admit = [](size_t) {
      return absl::OkStatus();
    });

grpc::Slice Serialize(const google::protobuf::Message& message);

grpc::Status ToGrpc(const absl::Status& status);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_RPC_MESSAGES_H_
