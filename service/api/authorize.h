// What each request needs of its caller.
#ifndef STEPSCOPE_SERVICE_API_AUTHORIZE_H_
#define STEPSCOPE_SERVICE_API_AUTHORIZE_H_

#include "absl/status/status.h"
#include "google/protobuf/message.h"
#include "service/access/guard.h"

namespace stepscope {

// Whether `caller` has `scope`, and may see every model that `request` names:
// each string field called `model`, at any depth, so that a new method is
// guarded without anyone's thinking of it. An empty one names none.
absl::Status Authorize(const Caller& caller, AccessScope scope,
                       const google::protobuf::Message& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_AUTHORIZE_H_
