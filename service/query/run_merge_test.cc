#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "service/query/aggregate_queries.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

class RunMergeTest : public testing::Test {
 protected:
  void Push(int run, const std::vector<OpTime>& ops) {
    ASSERT_EQ(
        server_.Push(Trace(ops, absl::StrCat("source { run: '", run, "' }")))
            .status,
        absl::OkStatus());
    clock_.Advance(kUsPerSecond);
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ = OpenTestStore();
  Replica server_{*store_, clock_.Drive({.memory_limit_bytes = 512 << 20})};
};

TEST_F(RunMergeTest, TotalsFollowEveryPushAndDeletion) {
  std::mt19937 random(1);
  std::map<int, std::vector<OpTime>> steps;  // By run, each of one op.
  for (int turn = 0; turn < 400; ++turn) {
    const int run = turn < 60 ? turn : static_cast<int>(random() % 90);
    if (turn >= 60 && random() % 8 == 0) {
      ASSERT_TRUE(RemoveRun(server_.context, "m", absl::StrCat(run)).ok());
      steps.erase(run);
    } else {
      steps[run].push_back({absl::StrCat("op", random() % 5), 1 + turn});
      Push(run, {steps[run].back()});
    }
    if (random() % 20 == 0) clock_.Advance(20 * kUsPerMinute);
    if (random() % 20 == 0) server_.Settle();

    const bool skips_warmup = random() % 2 == 0;
    OpTotals expected;
    for (const auto& [name, ops] : steps) {
      for (size_t i = skips_warmup ? 1 : 0; i < ops.size(); ++i) {
        const auto& [op, us] = ops[i];
        expected[op] += static_cast<double>(us);
      }
    }
    ASSERT_EQ(server_.Totals(absl::StrCat("model: 'm' skip_warmup: ",
                                          skips_warmup ? "true" : "false")),
              expected)
        << "turn " << turn;
  }
}

TEST_F(RunMergeTest, ARepeatReadsOnlyTheRunsThatAreLive) {
  for (int run = 0; run < 100; ++run) Push(run, {{"a", 1}});
  EXPECT_EQ(server_.Totals()["a"], 100);
  Push(0, {{"a", 1}});
  EXPECT_EQ(server_.Totals()["a"], 101);
  // Reading any of these again would fail.
  RunSql(*store_,
         "UPDATE records SET events = head WHERE run_id BETWEEN 2 AND 80");
  server_.context.registry.Trim(0);
  for (const int run : {0, 99, 100}) Push(run, {{"a", 1}});
  EXPECT_EQ(server_.Totals()["a"], 104);
}

TEST_F(RunMergeTest, OpsPastTheShareOfMemoryAddToOtherAndKeepTheTotal) {
  constexpr int kRuns = 40;
  constexpr int kOps = 1000;
  for (int run = 0; run < kRuns; ++run) {
    std::vector<OpTime> ops = {{"shared", 1}};
    for (int op = 1; op < kOps; ++op)
      ops.push_back({absl::StrCat(run, "/", op), 1});
    Push(run, ops);
  }
  const v1::GetOpTableResponse table =
      GetOpTable(server_.context,
                 FromText<v1::GetOpTableRequest>(
                     "selector { model: 'm' } exclude_idle: true page_size: 2"))
          .value();
  EXPECT_EQ(table.rows(0).name(), "(other)");
  EXPECT_EQ(table.rows(1).self_time_us(), kRuns);
  const uint64_t named_once = table.total_rows() - 2;
  EXPECT_EQ(table.rows(0).occurrences() + kRuns + named_once,
            uint64_t{kRuns} * kOps);
  EXPECT_EQ(table.notes(0).code(), v1::NOTE_CODE_OP_LIMIT);

  const auto rows = [&](const std::string& fields) {
    return GetOpTable(
               server_.context,
               FromText<v1::GetOpTableRequest>(
                   "selector { model: 'm' } exclude_idle: true " + fields))
        .value()
        .rows();
  };
  EXPECT_EQ(rows("name_filter: '^39/1$'").size(), 1);
  const auto types = rows("group_by: GROUP_BY_TYPE");
  ASSERT_EQ(types.size(), 1);
  EXPECT_EQ(types[0].self_time_us(), kRuns * kOps);
}

}  // namespace
}  // namespace stepscope
