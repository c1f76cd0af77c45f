#ifndef STEPSCOPE_CORE_VIEWS_REPORT_H_
#define STEPSCOPE_CORE_VIEWS_REPORT_H_

#include "core/views/aggregate.h"
#include "stepscope/v1/compat.pb.h"

namespace stepscope {

// The text or CSV of TensorFlow 2.19's StatSummarizer, with its figures and
// truncations. Only the order of rows and NaN are mended.
v1::GetReportResponse Report(const v1::GetReportRequest& request,
                             const Aggregate& aggregate);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_REPORT_H_
