#include "service/base/memory_plan.h"

#include <cstddef>

#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(MemoryPlanTest, TheSharesAddUpToNoMoreThanTheLimit) {
  for (size_t mib = 512; mib <= 65'536; mib += mib / 3) {
    for (const size_t threads : {1, 2, 16, 1024}) {
      const MemoryPlan plan(mib << 20, threads);
      EXPECT_LE(plan.own_bytes + plan.arriving_bytes + plan.waiting_bytes +
                    plan.decode_threads * plan.decode_thread_bytes +
                    MemoryPlan::kSmallQueryThreads * plan.small_query_bytes +
                    plan.large_work_bytes + plan.runs_bytes +
                    plan.merged_runs_bytes + plan.pages_bytes +
                    plan.grpc_replies_bytes + plan.http_bytes,
                mib << 20)
          << mib << " MiB, " << threads << " threads";
    }
  }
}

}  // namespace
}  // namespace stepscope
