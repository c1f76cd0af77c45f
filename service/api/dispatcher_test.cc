#include "service/api/dispatcher.h"

#include <memory>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "gtest/gtest.h"
#include "service/store/open_store.h"
#include "service/tables/schema.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope {
namespace {

int rows_read = 0;

Method::Reply ReadForEver(Context& context,
                          const google::protobuf::Message& /*request*/) {
  return context.store.Read([](Transaction& transaction) {
    return transaction.Query(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
        "SELECT i FROM n",
        {}, [](const SqlRow&) {
          ++rows_read;
          return absl::OkStatus();
        });
  });
}

class DispatcherTest : public testing::Test {
 protected:
  absl::Status ReadOnAndOn(Call call) {
    rows_read = 0;
    const v1::ListModelsRequest request;
    return dispatcher_
        .Answer(call, {&request, AccessScope::kRead, &ReadForEver}, request)
        .status();
  }

  std::unique_ptr<Store> store_ = *OpenStore("memory", SchemaMigrations());
  Context context_{{}, *store_};
  absl::Notification release_;
  Dispatcher dispatcher_{context_};
};

TEST_F(DispatcherTest, StopsAQueryInTheMiddleOfItsRows) {
  EXPECT_TRUE(absl::IsCancelled(
      ReadOnAndOn({.cancelled = [] { return rows_read > 1000; }})));
  EXPECT_TRUE(absl::IsDeadlineExceeded(
      ReadOnAndOn({.deadline = absl::Now() + absl::Milliseconds(20)})));
}

TEST_F(DispatcherTest, StartsNoQueryThatIsOver) {
  EXPECT_TRUE(absl::IsDeadlineExceeded(ReadOnAndOn({.deadline = absl::Now()})));
  EXPECT_EQ(rows_read, 0);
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
