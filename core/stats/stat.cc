#include "core/stats/stat.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "core/base/bytes.h"
#include "core/base/wide_int.h"

namespace stepscope {

double Variance(uint64_t count, Int128 sum, Uint192 squares) {
  const Int320 scaled = Int320{count} * Int320{squares} - Int320{sum} * sum;
  const auto size = static_cast<double>(count);
  return std::max(0.0, static_cast<double>(scaled) / size / size);
}

void Stat::Merge(const Stat& other) {
  count_ += other.count_;
  sum_ += other.sum_;
  squares_ += other.squares_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
}

double Stat::mean() const {
  return static_cast<double>(sum_) / static_cast<double>(count_);
}

double Stat::stddev() const { return std::sqrt(variance()); }

void Stat::Write(ByteWriter& writer) const {
  writer.Uint(count_);
  if (empty()) return;
  writer.Round(min_);
  if (count_ == 1) return;
  writer.Round(max_);
  writer.Round(sum_);
  writer.RoundSquares(squares_);
}

Stat Stat::Read(ByteReader& reader) {
  Stat stat;
  const uint64_t count = reader.Uint();
  if (count == 0) return stat;
  stat.Add(static_cast<int64_t>(reader.Round()));
  if (count == 1) return stat;
  stat.count_ = count;
  stat.max_ = static_cast<int64_t>(reader.Round());
  stat.sum_ = reader.Round();
  stat.squares_ = reader.RoundSquares();
  // As many as a sketch can count.
  constexpr uint64_t kMaxCount = uint64_t{1} << 53;
  if (count >= kMaxCount || stat.sum_ < Int128{stat.min_} * count ||
      stat.sum_ > Int128{stat.max_} * count) {
    reader.Fail();
  }
  return stat;
}

void Trend::Add(int64_t x, int64_t y) {
  ++count_;
  sum_x_ += x;
  sum_y_ += y;
  sum_xx_ += Square(x);
  sum_xy_ += static_cast<Uint192>(Int128{x} * y);
}

void Trend::Merge(const Trend& other) {
  count_ += other.count_;
  sum_x_ += other.sum_x_;
  sum_y_ += other.sum_y_;
  sum_xx_ += other.sum_xx_;
  sum_xy_ += other.sum_xy_;
}

std::optional<double> Trend::slope() const {
  const Int320 count{count_};
  const Int320 spread = count * Int320{sum_xx_} - Int320{sum_x_} * sum_x_;
  if (spread <= 0) return std::nullopt;
  const Int320 sum_xy = static_cast<_BitInt(192)>(sum_xy_);
  return static_cast<double>(count * sum_xy - Int320{sum_x_} * sum_y_) /
         static_cast<double>(spread);
}

void Trend::Write(ByteWriter& writer) const {
  writer.Uint(count_);
  writer.Round(sum_x_);
  writer.Round(sum_y_);
  writer.RoundSquares(sum_xx_);
  writer.RoundSquares(sum_xy_);
}

Trend Trend::Read(ByteReader& reader) {
  Trend trend;
  trend.count_ = reader.Uint();
  trend.sum_x_ = reader.Round();
  trend.sum_y_ = reader.Round();
  trend.sum_xx_ = reader.RoundSquares();
  trend.sum_xy_ = reader.RoundSquares();
  return trend;
}

}  // namespace stepscope
