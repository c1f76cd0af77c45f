#include "service/rpc/reflection.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/descriptor.pb.h"
#include "service/rpc/messages.h"
#include "service/rpc/reflection.pb.h"

namespace stepscope {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

// The file, and then all that it imports.
absl::Status Describe(const FileDescriptor* file,
                      ServerReflectionResponse& response) {
  if (file == nullptr) return absl::NotFoundError("no such file or symbol");
  auto& reply = *response.mutable_file_descriptor_response();
  std::vector<const FileDescriptor*> files = {file};
  absl::flat_hash_set<const FileDescriptor*> seen = {file};
  for (size_t i = 0; i < files.size(); ++i) {
    google::protobuf::FileDescriptorProto description;
    files[i]->CopyTo(&description);
    reply.add_file_descriptor_proto(description.SerializeAsString());
    for (int j = 0; j < files[i]->dependency_count(); ++j) {
      if (seen.insert(files[i]->dependency(j)).second)
        files.push_back(files[i]->dependency(j));
    }
  }
  return absl::OkStatus();
}

absl::Status Answer(const ServerReflectionRequest& request,
                    std::span<const std::string_view> services,
                    ServerReflectionResponse& response) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  if (request.has_list_services()) {
    for (const std::string_view name : services)
      response.mutable_list_services_response()->add_service()->set_name(name);
    return absl::OkStatus();
  }
  if (request.has_file_by_filename())
    return Describe(pool.FindFileByName(request.file_by_filename()), response);
  if (request.has_file_containing_symbol()) {
    return Describe(
        pool.FindFileContainingSymbol(request.file_containing_symbol()),
        response);
  }
  // None of the API's messages has extensions.
  const std::string& type = request.all_extension_numbers_of_type();
  if (pool.FindMessageTypeByName(type) == nullptr)
    return absl::NotFoundError("no such type or extension");
  response.mutable_all_extension_numbers_response()->set_base_type_name(type);
  return absl::OkStatus();
}

class ReflectionCall : public RpcCall {
 public:
  explicit ReflectionCall(std::span<const std::string_view> services)
      : RpcCall(Shape::kPipeline), services_(services) {}

 private:
  void OnRequest(Request request) override {
    Reply(request.index, Respond(*request.message));
    TakeNext();
  }

  absl::StatusOr<grpc::Slice> Respond(grpc::ByteBuffer& message) const {
    constexpr size_t kMaxRequestBytes = 4096;
    ServerReflectionResponse response;
    ServerReflectionRequest& request = *response.mutable_original_request();
    RETURN_IF_ERROR(Parse(message, kMaxRequestBytes, request));
    response.set_valid_host(request.host());
    if (const absl::Status status = Answer(request, services_, response);
        !status.ok()) {
      response.mutable_error_response()->set_error_code(status.raw_code());
      response.mutable_error_response()->set_error_message(status.message());
    }
    return Serialize(response);
  }

  const std::span<const std::string_view> services_;
};

}  // namespace

std::shared_ptr<RpcCall> NewReflectionCall(
    std::span<const std::string_view> services) {
  return std::make_shared<ReflectionCall>(services);
}

}  // namespace stepscope
