// The unary methods but Push, free of any transport.
#ifndef STEPSCOPE_SERVICE_API_METHODS_H_
#define STEPSCOPE_SERVICE_API_METHODS_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "google/protobuf/message.h"
#include "service/access/token.h"
#include "service/registry/context.h"

namespace stepscope {

struct Method {
  using Reply = absl::StatusOr<std::unique_ptr<google::protobuf::Message>>;

  const google::protobuf::Message* request_prototype;
  AccessScope scope;
  // Blocks, and checks no access: doors go through the Dispatcher. `request` is
  // of the prototype's type.
  Reply (*call)(Context& context, const google::protobuf::Message& request);
};

// The method whose requests are of this type, or null: each has its own.
const Method* FindMethod(const google::protobuf::Descriptor& request_type);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_METHODS_H_
