// A database that goes back in time between two transactions of one task.
// tests/e2e/failover_test.py has the cases that need no such timing.
#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "service/store/test_postgres.h"
#include "service/testing/faulty_store.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/fold.h"

namespace stepscope {
namespace {

class LostCommitsTest : public testing::Test {
 protected:
  static void Push(Replica& replica, const OpTime& op) {
    EXPECT_EQ(replica.Push(Trace({op})).status, absl::OkStatus());
  }

  TestPostgres& database_ = TestPostgres::Get();
  const std::unique_ptr<Store> store_ = OpenTestStore(database_.NewUrl());
  FaultyStore faults_{*store_};
  TestClock clock_;
  Replica server_{faults_, clock_.Drive()};
  Replica other_{*store_, clock_.Drive()};
};

TEST_F(LostCommitsTest, AFoldWritesNothingThatItReadBeforeARestore) {
  Push(server_, {"warm-up", 1});
  database_.BackUp();
  const int64_t id = RunSql(*store_, "SELECT id FROM runs");
  // Before each of the fold's transactions but the first, in turn.
  for (int passed = 1;; ++passed) {
    Push(server_, {"lost", 20});
    bool restored = false;
    faults_.Interpose(passed, [&] {
      database_.Restore();
      Push(other_, {"kept", 300});
      restored = true;
    });
    EXPECT_EQ(FoldAhead(server_.context, id, 0).status(), absl::OkStatus());
    faults_.Interpose(0, nullptr);
    if (!restored) {
      EXPECT_GT(passed, 1);
      break;
    }
    EXPECT_EQ(Replica(*store_, clock_.Drive()).Totals(),
              (OpTotals{{"warm-up", 1}, {"kept", 300}}));
    database_.Restore();
  }
}

TEST_F(LostCommitsTest, AWriterDropsACatalogThatIsAheadOfTheStore) {
  Push(server_, {"a", 1});
  // Rows that are put back by hand start no new incarnation.
  RunSql(*store_, "CREATE TABLE saved AS SELECT state FROM runs");
  Push(server_, {"lost", 20});
  RunSql(*store_, "UPDATE runs SET state = (SELECT state FROM saved)");
  RunSql(*store_, "DELETE FROM chunks WHERE number > 0");
  RunSql(*store_, "DELETE FROM records WHERE serial > 0");

  EXPECT_TRUE(server_.Push(Trace({{"b", 300}})).should_retry());
  Push(server_, {"b", 300});
  EXPECT_EQ(other_.Totals(), (OpTotals{{"a", 1}, {"b", 300}}));
}

}  // namespace
}  // namespace stepscope
