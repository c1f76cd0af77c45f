// Whatever keeps failing for one run, upkeep serves the others, on both stores.
#include <cstdint>
#include <memory>
#include <string>
#include <tuple>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "service/store/store.h"
#include "service/store/test_postgres.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

constexpr int64_t kRuns = 3;

class FailingRunsTest
    : public testing::TestWithParam<std::tuple<bool, int64_t>> {
 protected:
  FailingRunsTest() {
    for (int64_t run = 1; run <= kRuns; ++run) {
      v1::PushRequest request = Trace({{"a", 1}});
      request.mutable_source()->set_run(absl::StrCat(run));
      for (int step = 0; step < 3; ++step)
        EXPECT_EQ(server_.Push(request).status, absl::OkStatus());
    }
    server_.Settle();
  }

  // The database itself refuses to delete the failing run's rows of `table`.
  void Jam(const std::string& table) {
    const std::string when =
        absl::StrCat("CREATE TRIGGER jam BEFORE DELETE ON ", table,
                     " FOR EACH ROW WHEN (OLD.run_id = ", failing_, ") ");
    if (!on_postgres_) {
      Ask(when + "BEGIN SELECT RAISE(ABORT, 'jammed'); END");
      return;
    }
    Ask("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN RAISE lock_not_available; END'");
    Ask(when + "EXECUTE FUNCTION refuse()");
  }

  void Unjam(const std::string& table) {
    Ask(on_postgres_ ? "DROP TRIGGER jam ON " + table : "DROP TRIGGER jam");
  }

  int64_t Ask(const std::string& sql) { return RunSql(*store_, sql.c_str()); }

  void ExpectOnlyTheFailingRunIn(const std::string& rows) {
    EXPECT_EQ(Ask("SELECT COUNT(DISTINCT run_id) FROM " + rows), 1) << rows;
    EXPECT_EQ(Ask("SELECT MAX(run_id) FROM " + rows), failing_) << rows;
  }

  void Pass(int64_t us) {
    clock_.Advance(us);
    server_.Settle();
  }

  const bool on_postgres_ = std::get<0>(GetParam());
  const int64_t failing_ = std::get<1>(GetParam());
  TestClock clock_;
  const std::unique_ptr<Store> store_ =
      OpenTestStore(on_postgres_ ? TestPostgres::Get().NewUrl() : "memory");
  Replica server_{*store_, clock_.Drive({.retention = absl::Hours(24 * 30)})};
};

INSTANTIATE_TEST_SUITE_P(OnPostgresAndWhichRun, FailingRunsTest,
                         testing::Combine(testing::Bool(),
                                          testing::Values(1, kRuns)));

TEST_P(FailingRunsTest, TheOthersAreFolded) {
  Jam("records");
  Pass(10 * kUsPerMinute);
  ExpectOnlyTheFailingRunIn("records WHERE warmup = 0");
  EXPECT_TRUE(server_.context.health.healthy());

  Unjam("records");
  Pass(10 * kUsPerMinute);
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM backlogs"), 0);
  EXPECT_EQ(server_.Totals()["a"], 3 * kRuns);
}

TEST_P(FailingRunsTest, TheOthersArePurged) {
  Pass(10 * kUsPerMinute);
  Jam("calculators");
  for (int64_t run = 1; run <= kRuns; ++run)
    ASSERT_TRUE(RemoveRun(server_.context, "m", absl::StrCat(run)).ok());
  for (int round = 0; round < 16; ++round) Pass(10 * kUsPerMinute);
  ExpectOnlyTheFailingRunIn("calculators");
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM summaries"), 0);
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM workers"), 0);

  Unjam("calculators");
  Pass(10 * kUsPerMinute);
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM deleted_runs"), 0);
}

TEST_P(FailingRunsTest, TheOthersAgeAndAllExpire) {
  Pass(10 * kUsPerMinute);
  Jam("calculators");
  Pass(20 * kUsPerDay);
  ExpectOnlyTheFailingRunIn("calculators WHERE level > 1");
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM calculators WHERE level = 1"), 2 * kRuns);
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM step_blocks"), 0);

  Pass(20 * kUsPerDay);
  EXPECT_EQ(Ask("SELECT COUNT(*) FROM runs"), 0);
  ExpectOnlyTheFailingRunIn("calculators");
}

}  // namespace
}  // namespace stepscope
