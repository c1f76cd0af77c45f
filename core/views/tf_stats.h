#ifndef STEPSCOPE_CORE_VIEWS_TF_STATS_H_
#define STEPSCOPE_CORE_VIEWS_TF_STATS_H_

#include "core/views/aggregate.h"
#include "stepscope/v1/compat.pb.h"

namespace stepscope {

// The op table as TensorFlow's TfStatsDatabase.
v1::GetTfStatsResponse TfStats(const Aggregate& aggregate);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_TF_STATS_H_
