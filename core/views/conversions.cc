#include "core/views/conversions.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "google/protobuf/util/time_util.h"

namespace stepscope {
namespace {

// `busy_ps` gives the time of an OpKind.
template <typename BusyPs>
v1::Breakdown MakeBreakdown(BusyPs busy_ps, double idle_ps, double unknown_ps) {
  const auto busy_us = [&](OpKind kind) {
    return PsToUs(busy_ps(static_cast<size_t>(kind)));
  };
  v1::Breakdown breakdown;
  breakdown.set_compute_us(busy_us(OpKind::kCompute));
  breakdown.set_communication_us(busy_us(OpKind::kCommunication));
  breakdown.set_copy_us(busy_us(OpKind::kCopy));
  breakdown.set_input_us(busy_us(OpKind::kInput));
  breakdown.set_idle_us(PsToUs(idle_ps));
  breakdown.set_unknown_us(PsToUs(unknown_ps));
  return breakdown;
}

}  // namespace

v1::Side ToProto(Side side) {
  return side == Side::kDevice ? v1::SIDE_DEVICE : v1::SIDE_HOST;
}

v1::OpKind ToProto(OpKind kind) {
  switch (kind) {
    case OpKind::kCompute:
      return v1::OP_KIND_COMPUTE;
    case OpKind::kCommunication:
      return v1::OP_KIND_COMMUNICATION;
    case OpKind::kCopy:
      return v1::OP_KIND_COPY;
    case OpKind::kInput:
      return v1::OP_KIND_INPUT;
  }
  return v1::OP_KIND_UNSPECIFIED;
}

v1::TimeDistribution ToTimeDistribution(const Distribution& time_ps) {
  const Stat& stat = time_ps.stat();
  v1::TimeDistribution result;
  result.set_count(stat.count());
  if (stat.empty()) return result;
  const Percentiles percentiles = time_ps.percentiles();
  result.set_avg_us(PsToUs(stat.mean()));
  result.set_min_us(PsToUs(stat.min()));
  result.set_max_us(PsToUs(stat.max()));
  result.set_stddev_us(PsToUs(stat.stddev()));
  result.set_p50_us(PsToUs(percentiles.p50));
  result.set_p95_us(PsToUs(percentiles.p95));
  result.set_p99_us(PsToUs(percentiles.p99));
  return result;
}

v1::Breakdown ToBreakdown(const StepSummary& summary) {
  if (summary.traced_steps() == 0) return {};
  return MakeBreakdown(
      [&](size_t kind) {
        return kind == static_cast<size_t>(OpKind::kInput)
                   ? summary.input_ps().mean()
                   : summary.busy_ps[kind].mean();
      },
      summary.idle_ps.mean(),
      static_cast<double>(summary.unknown_ps()) /
          static_cast<double>(summary.traced_steps()));
}

v1::Breakdown ToBreakdown(const StepFigures& figures) {
  return MakeBreakdown([&](size_t kind) { return figures.busy_ps[kind]; },
                       static_cast<double>(figures.idle_ps()),
                       static_cast<double>(figures.unknown_ps));
}

google::protobuf::Timestamp ToTimestamp(int64_t epoch_us) {
  using google::protobuf::util::TimeUtil;
  constexpr int64_t kUsPerSecond = 1'000'000;
  return TimeUtil::MicrosecondsToTimestamp(
      std::clamp(epoch_us, TimeUtil::kTimestampMinSeconds * kUsPerSecond,
                 TimeUtil::kTimestampMaxSeconds * kUsPerSecond));
}

}  // namespace stepscope
