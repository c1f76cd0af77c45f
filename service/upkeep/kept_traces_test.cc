// A shift stays explained while its steps are folded, bit by bit, and age.

#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "service/query/diagnosis.h"
#include "service/store/test_postgres.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

using Ops = std::vector<OpTime>;

Ops OpsWith(int64_t b_us) { return {{"a", 6000}, {"b", b_us}, {"c", 3000}}; }

class KeptTracesTest : public testing::TestWithParam<bool> {
 protected:
  // A step a second, whose ops vary by up to 2%, with a fold after every few.
  void Train(int steps, int steps_of_fold,
             const std::vector<std::string>& workers,
             absl::FunctionRef<Ops(int step)> ops_of) {
    std::vector<v1::PushRequest> requests;
    for (int step = 0; step < steps; ++step) {
      for (const std::string& worker : workers) {
        Ops ops = ops_of(step);
        for (OpTime& op : ops)
          op.us = op.us * static_cast<int64_t>(980 + dice_() % 41) / 1000;
        requests.push_back(
            At(clock_.now_us(),
               Trace(ops, absl::StrCat("source { worker: '", worker,
                                       "' } step: ", step))));
      }
      clock_.Advance(kUsPerSecond);
      if ((step + 1) % steps_of_fold != 0 && step + 1 < steps) continue;
      for (const Ack& ack : server_.PushAll(requests))
        ASSERT_EQ(ack.status, absl::OkStatus());
      requests.clear();
      ASSERT_EQ(server_.FoldAll(), absl::OkStatus());
    }
  }

  // As another replica that has just started gives them.
  v1::FindShiftsResponse Shifts(std::string_view selector = "") {
    Replica other(*store_, clock_.Drive());
    return FindShifts(other.context,
                      FromText<v1::FindShiftsRequest>(absl::StrCat(
                          "selector { model: 'm' ", selector, " }")))
        .value();
  }

  static void ExpectOp(const v1::Shift& shift, std::string_view name,
                       double before_us, double after_us) {
    ASSERT_FALSE(shift.ops().empty()) << shift.message();
    EXPECT_EQ(shift.ops(0).name(), name);
    EXPECT_NEAR(shift.ops(0).self_time().base_us(), before_us, before_us / 40);
    EXPECT_NEAR(shift.ops(0).self_time().new_us(), after_us, after_us / 40);
  }

  int64_t KeptBytes() {
    return RunSql(*store_,
                  "SELECT CAST(SUM(length(data)) AS BIGINT) FROM kept_traces");
  }

  TestClock clock_;
  std::mt19937 dice_{1};
  const std::unique_ptr<Store> store_ =
      OpenTestStore(GetParam() ? TestPostgres::Get().NewUrl() : "memory");
  Replica server_{*store_, clock_.Drive()};
};

TEST_P(KeptTracesTest, ExplainAShiftForAsLongAsItIsReportedAndThenGo) {
  Train(200, 25, {"w1", "w2"},
        [](int step) { return OpsWith(step < 110 ? 1000 : 3000); });
  for (const int64_t wait_us :
       {int64_t{0}, 7 * kUsPerHour, 3 * kUsPerDay, 10 * kUsPerDay}) {
    clock_.Advance(wait_us);
    server_.Settle();
    for (const char* selector : {"", "workers: 'w2'"}) {
      const v1::FindShiftsResponse reply = Shifts(selector);
      ASSERT_EQ(reply.shifts_size(), 1);
      ExpectOp(reply.shifts(0), "b", 1000, 3000);
    }
  }
  clock_.Advance(2 * kUsPerDay);
  server_.Settle();
  EXPECT_TRUE(Shifts().shifts().empty());
  EXPECT_EQ(KeptBytes(), 0);
}

TEST_P(KeptTracesTest, ExplainABriefSlowdownThatIsFoldedStepByStep) {
  Train(100, 1, {"w"}, [](int step) {
    return OpsWith(step >= 30 && step < 55 ? 3000 : 1000);
  });
  const v1::FindShiftsResponse reply = Shifts("workers: 'w'");
  ASSERT_EQ(reply.shifts_size(), 2);
  ExpectOp(reply.shifts(0), "b", 1000, 3000);
  ExpectOp(reply.shifts(1), "b", 3000, 1000);
}

TEST_P(KeptTracesTest, DoNotBlameACheckpoint) {
  Train(400, 50, {"w"}, [](int step) {
    Ops ops = OpsWith(step < 200 ? 1000 : 2000);
    if (step == 203 || step == 300 || step == 399)
      ops.push_back({"save", 500'000});
    return ops;
  });
  const v1::FindShiftsResponse reply = Shifts();
  ASSERT_EQ(reply.shifts_size(), 1);
  ExpectOp(reply.shifts(0), "b", 1000, 2000);
}

TEST_P(KeptTracesTest, ExplainAShiftInANarrowRangeOfALongRun) {
  Train(2000, 200, {"w"},
        [](int step) { return OpsWith(step < 930 ? 1000 : 3000); });
  const int64_t shift_s = TestClock::kStartUs / kUsPerSecond + 930;
  const v1::FindShiftsResponse reply =
      Shifts(absl::StrCat("start_time { seconds: ", shift_s - 20,
                          " } end_time { seconds: ", shift_s + 20, " }"));
  ASSERT_EQ(reply.shifts_size(), 1);
  ExpectOp(reply.shifts(0), "b", 1000, 3000);
}

TEST_P(KeptTracesTest, TakeLittleRoomAndGoWithTheirRun) {
  Train(600, 100, {"w"}, [](int) {
    Ops ops;
    ops.reserve(300);
    for (int op = 0; op < 300; ++op)
      ops.push_back({absl::StrCat("op", op), 100 + 10 * op});
    return ops;
  });
  EXPECT_GT(KeptBytes(), 0);
  EXPECT_LT(
      10 * KeptBytes(),
      RunSql(*store_,
             "SELECT CAST(SUM(length(data)) AS BIGINT) FROM calculators"));
  ASSERT_EQ(RemoveRun(server_.context, "m", "default").status(),
            absl::OkStatus());
  server_.Settle();
  EXPECT_EQ(KeptBytes(), 0);
}

INSTANTIATE_TEST_SUITE_P(Stores, KeptTracesTest, testing::Bool(),
                         [](const auto& info) {
                           return info.param ? "Postgres" : "Sqlite";
                         });

}  // namespace
}  // namespace stepscope
