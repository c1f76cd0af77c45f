#include "service/ingest/rate_limiter.h"

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(RateLimiterTest, AdmitsTheRateAndOneSecondMore) {
  const Options options = {.max_model_requests_per_second = 128};
  RateLimiter rates(options);
  int admitted = 0;
  for (int tick = 0; tick < 10 * 1024; ++tick) {
    const double now_s = tick / 1024.0;
    admitted += rates.Admit("runaway", 1, now_s).status.ok() ? 1 : 0;
    // Forgetting these must not forget the other.
    EXPECT_TRUE(rates.Admit(absl::StrCat(tick), 1, now_s).status.ok());
  }
  EXPECT_EQ(admitted, 11 * 128);
}

TEST(RateLimiterTest, ARequestOfAnySizePassesAndIsPaidFor) {
  const Options options = {.max_model_bytes_per_second = 100};
  RateLimiter rates(options);
  EXPECT_TRUE(rates.Admit("m", 1000, 50).status.ok());
  const Ack refused = rates.Admit("m", 1, 52);
  EXPECT_TRUE(refused.should_retry());
  EXPECT_EQ(refused.retry_delay, absl::Seconds(7.5));
  EXPECT_TRUE(rates.Admit("m", 1000, 59.5).status.ok());
}

}  // namespace
}  // namespace stepscope
