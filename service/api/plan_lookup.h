// The one query that needs only the scope `push`. The ranks of a Python job
// trace the same steps by reading the label `stepscope.plan` of their rank 0.
#ifndef STEPSCOPE_SERVICE_API_PLAN_LOOKUP_H_
#define STEPSCOPE_SERVICE_API_PLAN_LOOKUP_H_

#include "google/protobuf/message.h"
#include "service/api/methods.h"

namespace stepscope {

// Whether it is a ListWorkers of one run's workers with the label rank=0.
bool IsPlanLookup(const google::protobuf::Message& request);

// Of the answer to that, only each worker's plan and when it last pushed. An
// error loses its message, which may name other runs.
Method::Reply KeepOnlyPlans(const Method::Reply& reply);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_API_PLAN_LOOKUP_H_
