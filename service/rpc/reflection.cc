#include "service/rpc/reflection.h"

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "core/base/status_macros.h"
#include "google/protobuf/descriptor.pb.h"
#include "google/protobuf/message.h"
#include "service/rpc/messages.h"

namespace stepscope {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::DescriptorPool;
using google::protobuf::FieldDescriptor;
using google::protobuf::FileDescriptor;
using google::protobuf::Message;

// gRPC installs no headers for these messages, so their fields go by name. That
// also serves both versions at once.
class Fields {
 public:
  explicit Fields(Message& message) : message_(message) {}

  Fields Mutable(std::string_view name) const {
    return Fields(*reflection_.MutableMessage(&message_, Find(name)));
  }
  Fields Add(std::string_view name) const {
    return Fields(*reflection_.AddMessage(&message_, Find(name)));
  }
  bool Has(std::string_view name) const {
    return reflection_.HasField(message_, Find(name));
  }
  std::string Text(std::string_view name) const {
    return reflection_.GetString(message_, Find(name));
  }
  void Set(std::string_view name, std::string text) const {
    reflection_.SetString(&message_, Find(name), std::move(text));
  }
  void Set(std::string_view name, int number) const {
    reflection_.SetInt32(&message_, Find(name), number);
  }
  void Append(std::string_view name, std::string text) const {
    reflection_.AddString(&message_, Find(name), std::move(text));
  }
  Message& message() const { return message_; }

 private:
  const FieldDescriptor* Find(std::string_view name) const {
    return message_.GetDescriptor()->FindFieldByName(name);
  }

  Message& message_;
  const google::protobuf::Reflection& reflection_ = *message_.GetReflection();
};

std::unique_ptr<Message> New(const Descriptor* type) {
  return std::unique_ptr<Message>(
      google::protobuf::MessageFactory::generated_factory()
          ->GetPrototype(type)
          ->New());
}

// The file, and then all that it imports.
absl::Status Describe(const FileDescriptor* file, const Fields& response) {
  if (file == nullptr) return absl::NotFoundError("no such file or symbol");
  const Fields reply = response.Mutable("file_descriptor_response");
  std::vector<const FileDescriptor*> files = {file};
  absl::flat_hash_set<const FileDescriptor*> seen = {file};
  for (size_t i = 0; i < files.size(); ++i) {
    google::protobuf::FileDescriptorProto description;
    files[i]->CopyTo(&description);
    reply.Append("file_descriptor_proto", description.SerializeAsString());
    for (int j = 0; j < files[i]->dependency_count(); ++j) {
      if (seen.insert(files[i]->dependency(j)).second)
        files.push_back(files[i]->dependency(j));
    }
  }
  return absl::OkStatus();
}

absl::Status Answer(const Fields& request,
                    std::span<const std::string_view> services,
                    const Fields& response) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  if (request.Has("list_services")) {
    const Fields list = response.Mutable("list_services_response");
    for (const std::string_view name : services)
      list.Add("service").Set("name", std::string(name));
    return absl::OkStatus();
  }
  if (request.Has("file_by_filename")) {
    return Describe(pool.FindFileByName(request.Text("file_by_filename")),
                    response);
  }
  if (request.Has("file_containing_symbol")) {
    return Describe(
        pool.FindFileContainingSymbol(request.Text("file_containing_symbol")),
        response);
  }
  // None of the API's messages has extensions.
  const std::string type = request.Text("all_extension_numbers_of_type");
  if (pool.FindMessageTypeByName(type) == nullptr)
    return absl::NotFoundError("no such type or extension");
  response.Mutable("all_extension_numbers_response")
      .Set("base_type_name", type);
  return absl::OkStatus();
}

class ReflectionCall : public RpcCall {
 public:
  ReflectionCall(const google::protobuf::MethodDescriptor& method,
                 std::span<const std::string_view> services)
      : RpcCall(Shape::kPipeline), method_(method), services_(services) {}

 private:
  void OnRequest(Request request) override {
    Reply(request.index, Respond(*request.message));
    TakeNext();
  }

  absl::StatusOr<grpc::Slice> Respond(grpc::ByteBuffer& message) const {
    constexpr size_t kMaxRequestBytes = 4096;
    const std::unique_ptr<Message> response = New(method_.output_type());
    const Fields fields(*response);
    const Fields request = fields.Mutable("original_request");
    RETURN_IF_ERROR(Parse(message, kMaxRequestBytes, request.message()));
    fields.Set("valid_host", request.Text("host"));
    if (const absl::Status status = Answer(request, services_, fields);
        !status.ok()) {
      const Fields error = fields.Mutable("error_response");
      error.Set("error_code", status.raw_code());
      error.Set("error_message", std::string(status.message()));
    }
    return Serialize(*response);
  }

  const google::protobuf::MethodDescriptor& method_;
  const std::span<const std::string_view> services_;
};

}  // namespace

std::shared_ptr<RpcCall> NewReflectionCall(
    const google::protobuf::MethodDescriptor& method,
    std::span<const std::string_view> services) {
  return std::make_shared<ReflectionCall>(method, services);
}

}  // namespace stepscope
