// From the core's units and types to the API's.
#ifndef STEPSCOPE_CORE_VIEWS_CONVERSIONS_H_
#define STEPSCOPE_CORE_VIEWS_CONVERSIONS_H_

#include <cstdint>
#include <optional>

#include "core/model/op.h"
#include "core/record/step_record.h"
#include "core/stats/distribution.h"
#include "core/stats/step_summary.h"
#include "google/protobuf/timestamp.pb.h"
#include "stepscope/v1/common.pb.h"

namespace stepscope {

// `ps` is any integer or floating type, Int128 included.
template <typename Number>
double PsToUs(Number ps) {
  return static_cast<double>(ps) / kPsPerUs;
}

// Unset for a `whole` of 0.
template <typename Number, typename Whole>
std::optional<double> Ratio(Number part, Whole whole) {
  if (whole == 0) return std::nullopt;
  return static_cast<double>(part) / static_cast<double>(whole);
}

v1::Side ToProto(Side side);
v1::OpKind ToProto(OpKind kind);

v1::TimeDistribution ToTimeDistribution(const Distribution& time_ps);

// Of an average traced step, with StepSummary::input_ps; all 0 if there is
// none.
v1::Breakdown ToBreakdown(const StepSummary& summary);
v1::Breakdown ToBreakdown(const StepFigures& figures);

// Clamped to the years 1 to 9999, which are all that a Timestamp can hold.
google::protobuf::Timestamp ToTimestamp(int64_t epoch_us);

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_VIEWS_CONVERSIONS_H_
