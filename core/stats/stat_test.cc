// Tests the accumulators: Stat, Trend, Distribution and TensorSizeHistogram.
#include "core/stats/stat.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"
#include "core/stats/distribution.h"
#include "core/stats/quantile_sketch.h"
#include "core/stats/tensor_size_histogram.h"

namespace stepscope {
namespace {

template <typename T>
T Stored(const T& value) {
  ByteWriter writer;
  value.Write(writer);
  const std::string block = writer.Finish();
  ByteReader reader(block);
  T result = T::Read(reader);
  EXPECT_TRUE(reader.Finish("a value").ok());
  return result;
}

// Makes `value` count 2^`times` times.
template <typename T>
void Double(T& value, int times) {
  for (int i = 0; i < times; ++i) value.Merge(T(value));
}

Stat StatOf(const std::vector<int64_t>& values, int64_t offset = 0) {
  Stat stat;
  for (const int64_t value : values) stat.Add(offset + value);
  return stat;
}

TEST(StatTest, GivesThePopulationsMoments) {
  const Stat stat = StatOf({5, 2, 4, 9, 4, 4, 5, 7});
  EXPECT_EQ(stat.count(), 8);
  EXPECT_EQ(stat.min(), 2);
  EXPECT_EQ(stat.max(), 9);
  EXPECT_EQ(stat.mean(), 5);
  EXPECT_EQ(stat.stddev(), 2);
}

TEST(StatTest, VarianceIsExactForLargeCloseValues) {
  for (const int64_t offset : {int64_t{1} << 53, INT64_MAX - 9, INT64_MIN}) {
    EXPECT_EQ(StatOf({5, 2, 4, 9, 4, 4, 5, 7}, offset).variance(), 4);
    EXPECT_EQ(StatOf({3, 3, 3}, offset).variance(), 0);
  }
}

TEST(StatTest, SumsOutgrow64Bits) {
  Stat stat = StatOf({INT64_MAX, INT64_MAX - 2});
  Double(stat, 51);
  EXPECT_TRUE(Stored(stat) == stat);  // A count of 2^53 would read as damage.
  Double(stat, 9);
  EXPECT_EQ(stat.count(), uint64_t{1} << 61);
  EXPECT_TRUE(stat.sum() == Int128{INT64_MAX - 1} << 61);
  EXPECT_EQ(stat.variance(), 1);
}

TEST(StatTest, MergingAndStoringChangeNothing) {
  const std::vector<int64_t> values = {-7, 3'000'000, INT64_MIN, 0, INT64_MAX};
  for (auto cut = values.begin(); cut != values.end(); ++cut) {
    Stat merged = Stored(StatOf({cut, values.end()}));
    merged.Merge(Stored(StatOf({values.begin(), cut})));
    EXPECT_TRUE(merged == StatOf(values));
  }
}

TEST(TrendTest, NeedsTwoDistinctX) {
  Trend trend;
  EXPECT_EQ(trend.slope(), std::nullopt);
  trend.Add(4, 1);
  trend.Add(4, 3);
  EXPECT_EQ(trend.slope(), std::nullopt);
  trend.Add(6, 7);
  EXPECT_EQ(trend.slope(), 2.5);
  EXPECT_DOUBLE_EQ(trend.x_variance(), 8.0 / 9);
}

TEST(TrendTest, IsExactFarFromTheOriginAndAfterMerging) {
  for (const int64_t x : {INT64_MIN, int64_t{-5}, INT64_MAX - 10}) {
    Trend merged;
    for (int64_t i = 0; i < 10; ++i) {
      Trend point;
      point.Add(x + i, INT64_MAX - 3 * i);
      merged.Merge(Stored(point));
    }
    Double(merged, 40);
    EXPECT_EQ(Stored(merged).slope(), -3) << x;
  }
}

TEST(QuantileSketchTest, AValueLiesInItsBucketAndNearItsMiddle) {
  for (int bit = 0; bit < 63; ++bit) {
    const int64_t power = int64_t{1} << bit;
    for (const int64_t value :
         {power - 1, power, power + power / 3, power + (power - 1)}) {
      QuantileSketch sketch;
      sketch.Add(value);
      const std::vector<QuantileSketch::Bucket> buckets =
          Stored(sketch).Buckets();
      ASSERT_EQ(buckets.size(), 1);
      EXPECT_LE(buckets[0].min, value);
      EXPECT_GE(buckets[0].max, value);
      EXPECT_LE(buckets[0].max - buckets[0].min, value / 32);
    }
  }
}

TEST(QuantileSketchTest, BucketsAreThoseOfTheStoredFormat) {
  QuantileSketch sketch;
  for (const int64_t value : {1000, 63, -4, 64, 65, 0}) sketch.Add(value);
  const std::vector<QuantileSketch::Bucket> expected = {
      {0, 0, 2}, {63, 63, 1}, {64, 65, 2}, {992, 1007, 1}};
  EXPECT_TRUE(sketch.Buckets() == expected);
}

void ExpectPercentiles(const Distribution& actual,
                       std::vector<int64_t> values) {
  std::ranges::sort(values);
  const auto exact = [&](size_t percent) {
    size_t rank = 1;
    while (100 * rank < percent * values.size()) ++rank;
    return static_cast<double>(values[rank - 1]);
  };
  const Percentiles percentiles = actual.percentiles();
  EXPECT_NEAR(percentiles.p50, exact(50), 0.02 * exact(50));
  EXPECT_NEAR(percentiles.p95, exact(95), 0.02 * exact(95));
  EXPECT_NEAR(percentiles.p99, exact(99), 0.02 * exact(99));
  EXPECT_NEAR(actual.quartiles().p25, exact(25), 0.02 * exact(25));
  EXPECT_NEAR(actual.quartiles().p75, exact(75), 0.02 * exact(75));
}

TEST(DistributionTest, PercentilesAreWithinTwoPercentWholeOrMerged) {
  std::mt19937_64 random(1);
  std::lognormal_distribution<double> lognormal(15, 2);
  const std::map<std::string, std::function<int64_t()>> shapes = {
      {"constant", [] { return 123'456'789; }},
      {"tiny", [&] { return random() % 130; }},
      {"uniform", [&] { return random() % 1'000'000'000; }},
      {"lognormal", [&] { return std::llround(lognormal(random)); }},
      {"every magnitude", [&] { return random() >> (1 + random() % 63); }},
      {"mostly zero", [&] { return random() % 20 == 0 ? random() >> 9 : 0; }},
      {"rare stalls",
       [&] { return (random() % 70 == 0 ? 1 << 30 : 5000) + random() % 99; }},
  };
  for (const auto& [name, draw] : shapes) {
    for (const size_t count : {1, 2, 3, 19, 20, 100, 101, 3000}) {
      SCOPED_TRACE(name + " " + std::to_string(count));
      std::vector<int64_t> values(count);
      std::ranges::generate(values, draw);
      Distribution whole;
      std::vector<Distribution> parts(7);
      for (const int64_t value : values) {
        whole.Add(value);
        parts[random() % parts.size()].Add(value);
      }
      Distribution merged;
      for (const Distribution& part : parts) merged.Merge(Stored(part));

      ExpectPercentiles(whole, values);
      EXPECT_TRUE(merged.sketch().Buckets() == whole.sketch().Buckets());
      Double(merged, 30);
      ExpectPercentiles(merged, values);
    }
  }
}

TEST(TensorSizeHistogramTest, BucketsArePowersOfTwo) {
  TensorSizeHistogram histogram;
  for (const int64_t bytes : {1024, 0, 3, 1, 2, 1023}) histogram.Add(bytes, 2);
  std::map<uint64_t, uint64_t> counts;
  for (const auto [bucket, count] : histogram.buckets()) {
    counts[TensorSizeHistogram::BucketMinBytes(bucket)] = count;
  }
  const std::map<uint64_t, uint64_t> expected = {
      {0, 2}, {1, 2}, {2, 4}, {512, 2}, {1024, 2}};
  EXPECT_EQ(counts, expected);
  EXPECT_EQ(histogram.count(), 12);
  EXPECT_TRUE(histogram.total_bytes() == 2 * 2053);
  EXPECT_EQ(histogram.min_bytes(), 0);
  EXPECT_EQ(histogram.max_bytes(), 1024);
}

TEST(TensorSizeHistogramTest, MergesAndStoresTheLargestSizes) {
  TensorSizeHistogram whole;
  TensorSizeHistogram merged = Stored(TensorSizeHistogram());
  for (const int64_t bytes : {INT64_MAX, int64_t{7}, INT64_MAX}) {
    TensorSizeHistogram part;
    part.Add(bytes, 1000);
    whole.Add(bytes, 1000);
    merged.Merge(Stored(part));
  }
  EXPECT_TRUE(merged == whole);
  EXPECT_TRUE(merged.total_bytes() == (2 * Int128{INT64_MAX} + 7) * 1000);
}

}  // namespace
}  // namespace stepscope
