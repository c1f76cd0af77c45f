#include "service/api/plan_lookup.h"

#include <memory>

#include "absl/status/status.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope {

bool IsPlanLookup(const google::protobuf::Message& request) {
  const auto* listing =
      google::protobuf::DynamicCastMessage<v1::ListWorkersRequest>(&request);
  if (listing == nullptr) return false;
  const v1::Selector& selector = listing->selector();
  const auto rank = selector.labels().find("rank");
  // Any other filter would let the caller probe for what it may not read.
  return !selector.run().empty() && selector.labels().size() == 1 &&
         rank != selector.labels().end() && rank->second == "0" &&
         selector.workers().empty() && !selector.has_start_time() &&
         !selector.has_end_time();
}

Method::Reply KeepOnlyPlans(const Method::Reply& reply) {
  constexpr char kPlanLabel[] = "stepscope.plan";
  auto plans = std::make_unique<v1::ListWorkersResponse>();
  if (absl::IsNotFound(reply.status())) return plans;
  if (!reply.ok())
    return absl::Status(reply.status().code(), "cannot look up the plan");
  for (const v1::WorkerInfo& worker :
       google::protobuf::DownCastMessage<v1::ListWorkersResponse>(**reply)
           .workers()) {
    const auto plan = worker.labels().find(kPlanLabel);
    if (plan == worker.labels().end()) continue;
    v1::WorkerInfo& shown = *plans->add_workers();
    shown.mutable_labels()->insert(*plan);
    *shown.mutable_activity()->mutable_last_push_time() =
        worker.activity().last_push_time();
  }
  return plans;
}

}  // namespace stepscope
