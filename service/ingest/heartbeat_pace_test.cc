#include "service/ingest/heartbeat_pace.h"

#include <cstdint>

#include "gtest/gtest.h"

namespace stepscope {
namespace {

// What the last of `workers` is told, when all beat at `time_s`.
int64_t PeriodS(HeartbeatPace& pace, uint64_t workers, int64_t time_s) {
  int64_t period_s = 0;
  for (uint64_t worker = 0; worker < workers; ++worker)
    period_s = pace.NextPeriodS(worker, time_s * 1'000'000);
  return period_s;
}

TEST(HeartbeatPaceTest, FollowsTheNumberOfWorkers) {
  HeartbeatPace pace;
  EXPECT_EQ(PeriodS(pace, 2000, 0), 5);
  EXPECT_EQ(PeriodS(pace, 2000, 5), 5);
  EXPECT_EQ(PeriodS(pace, 10'000, 10), 20);
  // The first of a new window does not find the fleet gone.
  EXPECT_EQ(PeriodS(pace, 1, 61), 20);
  EXPECT_EQ(PeriodS(pace, 1, 122), 5);
  EXPECT_EQ(PeriodS(pace, 100'000, 130), 30);
  EXPECT_EQ(PeriodS(pace, 1, 1000), 5);
}

}  // namespace

}  // namespace stepscope
