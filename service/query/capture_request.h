#ifndef STEPSCOPE_SERVICE_QUERY_CAPTURE_REQUEST_H_
#define STEPSCOPE_SERVICE_QUERY_CAPTURE_REQUEST_H_

#include "absl/status/statusor.h"
#include "service/registry/context.h"
#include "stepscope/v1/kept_steps.pb.h"

namespace stepscope {

absl::StatusOr<v1::RequestCaptureResponse> RequestCapture(
    Context& context, const v1::RequestCaptureRequest& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_QUERY_CAPTURE_REQUEST_H_
