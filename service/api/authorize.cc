#include "service/api/authorize.h"

#include <vector>

#include "absl/status/status.h"
#include "core/base/status_macros.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"

namespace stepscope {
namespace {

using google::protobuf::FieldDescriptor;

absl::Status PermitModels(const Caller& caller,
                          const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> set_fields;
  reflection.ListFields(message, &set_fields);
  for (const FieldDescriptor* field : set_fields) {
    const bool nested = field->cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
    if (!nested && field->name() != "model") continue;
    const bool many = field->is_repeated();
    for (int i = 0; i < (many ? reflection.FieldSize(message, field) : 1);
         ++i) {
      if (nested) {
        RETURN_IF_ERROR(PermitModels(
            caller, many ? reflection.GetRepeatedMessage(message, field, i)
                         : reflection.GetMessage(message, field)));
      } else {
        RETURN_IF_ERROR(caller.PermitModel(
            many ? reflection.GetRepeatedString(message, field, i)
                 : reflection.GetString(message, field)));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Authorize(const Caller& caller, AccessScope scope,
                       const google::protobuf::Message& request) {
  RETURN_IF_ERROR(caller.Permit(scope));
  return caller.MaySeeEveryModel() ? absl::OkStatus()
                                   : PermitModels(caller, request);
}

}  // namespace stepscope
