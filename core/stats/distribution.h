#ifndef STEPSCOPE_CORE_STATS_DISTRIBUTION_H_
#define STEPSCOPE_CORE_STATS_DISTRIBUTION_H_

#include <cstdint>
#include <span>

#include "core/base/bytes.h"
#include "core/stats/quantile_sketch.h"
#include "core/stats/stat.h"

namespace stepscope {

struct Percentiles {
  double p50 = 0;
  double p95 = 0;
  double p99 = 0;
};

struct Quartiles {
  double p25 = 0;
  double p75 = 0;
};

// A Stat with percentiles.
class Distribution {
 public:
  void Add(int64_t value) {
    stat_.Add(value);
    sketch_.Add(value);
  }
  void Add(std::span<const int64_t> values) {
    // A copy, which can live in registers.
    Stat stat = stat_;
    for (const int64_t value : values) stat.Add(value);
    stat_ = stat;
    for (const int64_t value : values) sketch_.Add(value);
  }
  void Merge(const Distribution& other) {
    stat_.Merge(other.stat_);
    sketch_.Merge(other.sketch_);
  }

  const Stat& stat() const { return stat_; }
  const QuantileSketch& sketch() const { return sketch_; }

  // Within 2% of the nearest-rank percentiles: the smallest values that at
  // least that share of values do not exceed. Needs a count above 0.
  Percentiles percentiles() const;
  Quartiles quartiles() const;

  void Write(ByteWriter& writer) const;
  static Distribution Read(ByteReader& reader);

 private:
  Stat stat_;
  QuantileSketch sketch_;
};

}  // namespace stepscope

#endif  // STEPSCOPE_CORE_STATS_DISTRIBUTION_H_
