#include "service/api/dispatcher.h"

#include <atomic>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "service/store/open_store.h"
#include "service/tables/schema.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope {
namespace {

class DispatcherTest : public testing::Test {
 protected:
  // Reads rows for ever, unless it is stopped.
  absl::Status ReadOnAndOn(Call call) {
    return dispatcher_.RunAndWait(
        std::move(call), AccessScope::kRead, v1::ListModelsRequest(),
        [&](Context& context) {
          return context.store.Read([&](Transaction& transaction) {
            return transaction.Query(
                "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM "
                "n) SELECT i FROM n",
                {}, [&](const SqlRow&) {
                  ++rows_;
                  return absl::OkStatus();
                });
          });
        });
  }

  std::unique_ptr<Store> store_ = *OpenStore("memory", SchemaMigrations());
  Context context_{{}, *store_};
  absl::Notification release_;
  Dispatcher dispatcher_{context_};
  std::atomic<int> rows_ = 0;
};

TEST_F(DispatcherTest, StopsAQueryInTheMiddleOfItsRows) {
  EXPECT_TRUE(absl::IsCancelled(
      ReadOnAndOn({.cancelled = [&] { return rows_ > 1000; }})));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      ReadOnAndOn({.deadline = absl::Now() + absl::Milliseconds(20)})));
}

TEST_F(DispatcherTest, StartsNoQueryThatIsOver) {
  EXPECT_TRUE(absl::IsDeadlineExceeded(ReadOnAndOn({.deadline = absl::Now()})));
  EXPECT_EQ(rows_, 0);
}

TEST_F(DispatcherTest, RefusesQueriesOnceTooManyWait) {
  absl::Status status;
  for (int i = 0; i < 5000 && status.ok(); ++i)
    status = dispatcher_.Post({}, 0, [&] { release_.WaitForNotification(); });
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_LE(dispatcher_.queued(), 1024U);
  release_.Notify();
}

}  // namespace
}  // namespace stepscope
