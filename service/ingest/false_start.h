#ifndef STEPSCOPE_SERVICE_INGEST_FALSE_START_H_
#define STEPSCOPE_SERVICE_INGEST_FALSE_START_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {

absl::StatusOr<v1::ReportFalseStartResponse> ReportFalseStart(
    Context& context, const v1::ReportFalseStartRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_INGEST_FALSE_START_H_
