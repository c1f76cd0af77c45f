#include "service/ingest/heartbeat_pace.h"

#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "gtest/gtest.h"

namespace stepscope {
namespace {

// The period in seconds that `workers` who obey it settle on.
double SettledPeriodS(int64_t workers) {
  using Beat = std::pair<int64_t, int64_t>;  // Its time, and its period.
  std::priority_queue<Beat, std::vector<Beat>, std::greater<>> beats;
  for (int64_t i = 0; i < workers; ++i)
    beats.emplace(5'000'000 * i / workers, 5'000'000);
  HeartbeatPace pace;
  int64_t count = 0;
  while (beats.top().first < 400'000'000) {
    const auto [time_us, period_us] = beats.top();
    beats.pop();
    beats.emplace(time_us + period_us, pace.NextPeriodUs(period_us, time_us));
    count += time_us >= 100'000'000 ? 1 : 0;
  }
  return 300.0 * static_cast<double>(workers) / static_cast<double>(count);
}

TEST(HeartbeatPaceTest, LeavesASmallFleetAlone) {
  EXPECT_NEAR(SettledPeriodS(2000), 5, 0.01);
}

TEST(HeartbeatPaceTest, HoldsALargeFleetToSixHundredASecond) {
  const double period_s = SettledPeriodS(10'000);
  EXPECT_GE(period_s, 10'000 / 600.0 - 0.5);
  EXPECT_LE(period_s, 20);
}

}  // namespace

}  // namespace stepscope
