// A URL's parameters as a request's fields, by the request's descriptor.
#ifndef STEPSCOPE_SERVICE_HTTP_PARAMETERS_H_
#define STEPSCOPE_SERVICE_HTTP_PARAMETERS_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "google/protobuf/message.h"
#include "service/http/message.h"

namespace stepscope {

// A name is a path such as `selector.model` or `selector.labels.KEY`. A list
// takes its name once for each value. An empty value sets nothing, so that a
// dashboard's variables may be blank. Relative times count from `now`.
absl::Status SetParameters(const HttpFields& parameters, absl::Time now,
                           google::protobuf::Message& request);

}  // namespace stepscope

#endif  // STEPSCOPE_SERVICE_HTTP_PARAMETERS_H_
