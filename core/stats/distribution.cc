#include "core/stats/distribution.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/stats/quantile_sketch.h"
#include "core/stats/stat.h"

namespace stepscope {
namespace {

double Percentile(const Stat& stat,
                  std::span<const QuantileSketch::Bucket> buckets,
                  uint64_t percent) {
  const Uint128 rank = (Uint128{stat.count()} * percent + 99) / 100;
  if (rank == 1) return static_cast<double>(stat.min());
  if (rank == stat.count()) return static_cast<double>(stat.max());
  uint64_t seen = 0;
  for (const QuantileSketch::Bucket& bucket : buckets) {
    seen += bucket.count;
    if (seen < rank) continue;
    const int64_t middle = bucket.min + (bucket.max - bucket.min) / 2;
    return static_cast<double>(std::clamp(middle, stat.min(), stat.max()));
  }
  return static_cast<double>(stat.max());
}

}  // namespace

Percentiles Distribution::percentiles() const {
  const std::vector<QuantileSketch::Bucket> buckets = sketch_.Buckets();
  return {Percentile(stat_, buckets, 50), Percentile(stat_, buckets, 95),
          Percentile(stat_, buckets, 99)};
}

Quartiles Distribution::quartiles() const {
  const std::vector<QuantileSketch::Bucket> buckets = sketch_.Buckets();
  return {Percentile(stat_, buckets, 25), Percentile(stat_, buckets, 75)};
}

void Distribution::Write(ByteWriter& writer) const {
  stat_.Write(writer);
  // Up to two values, the extremes say it all.
  if (stat_.count() > 2) sketch_.Write(writer);
}

Distribution Distribution::Read(ByteReader& reader) {
  Distribution result;
  result.stat_ = Stat::Read(reader);
  const uint64_t count = result.stat_.count();
  if (count > 2) {
    result.sketch_ = QuantileSketch::Read(reader);
    return result;
  }
  if (count > 0) result.sketch_.Add(result.stat_.min());
  if (count > 1) result.sketch_.Add(result.stat_.max());
  return result;
}

}  // namespace stepscope
