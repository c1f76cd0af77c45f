#include "service/metrics/run_order.h"

#include <vector>

#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(RunOrderTest, ALongJobThatHangsStaysAheadOfNewerTrials) {
  std::vector<RunClaim> runs = {{0, "m", absl::Minutes(20), absl::Hours(5)}};
  for (int id = 1; id <= 2000; ++id)
    runs.push_back({id, "m", absl::Milliseconds(id), absl::Minutes(1)});
  EXPECT_EQ(OrderRuns(runs)[1], 0U);
}

}  // namespace
}  // namespace stepscope
