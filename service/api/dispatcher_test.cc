#include "service/api/dispatcher.h"

#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "core/base/status_macros.h"
#include "gtest/gtest.h"
#include "service/store/open_store.h"
#include "service/tables/schema.h"
#include "stepscope/v1/listing.pb.h"

namespace stepscope {
namespace {

std::atomic<int> rows_read = 0;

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

// As many bytes as the request's page size, in two parts.
Method::Reply Reserve(Context& context,
                      const google::protobuf::Message& request) {
  const size_t bytes =
      google::protobuf::DownCastMessage<v1::ListModelsRequest>(request)
          .page_size();
  RETURN_IF_ERROR(context.store.Read([&](Transaction&) {
    RETURN_IF_ERROR(context.reserve_memory(bytes / 2));
    return context.reserve_memory(bytes / 2);
  }));
  return std::make_unique<v1::ListModelsResponse>();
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

  // Of the default 2 GiB, large work has 900 MiB and each small query 30.
  absl::Status Take(Call& call, size_t mebibytes) {
    v1::ListModelsRequest request;
    request.set_page_size(mebibytes << 20);
    return dispatcher_
        .Answer(call, {&request, AccessScope::kRead, &Reserve}, request)
        .status();
  }

  // Posts a query, and gives what tells of its end.
  std::shared_ptr<absl::Notification> Post(
      Method::Reply (*method)(Context&, const google::protobuf::Message&),
      absl::StatusCode expected) {
    auto ended = std::make_shared<absl::Notification>();
    auto call = std::make_unique<Call>();
    call->cancelled = [this] { return release_.HasBeenNotified(); };
    EXPECT_TRUE(dispatcher_
                    .Post({std::move(call), 0,
                           [this, method](Call& call) {
                             const v1::ListModelsRequest request;
                             return dispatcher_
                                 .Answer(call,
                                         {&request, AccessScope::kRead, method},
                                         request)
                                 .status();
                           },
                           [ended, expected](const absl::Status& status) {
                             EXPECT_EQ(status.code(), expected);
                             ended->Notify();
                           }})
                    .ok());
    return ended;
  }

  std::unique_ptr<Store> store_ = *OpenStore(
      testing::TempDir() +
          testing::UnitTest::GetInstance()->current_test_info()->name(),
      SchemaMigrations());
  Context context_{{.threads = 16}, *store_};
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

TEST_F(DispatcherTest, LargeQueriesWaitForMemoryUnlessTheyCanNeverFit) {
  std::optional<Call> holder(std::in_place);
  ASSERT_TRUE(Take(*holder, 1000).ok());
  EXPECT_EQ(dispatcher_.large_work_bytes(), size_t{900} << 20);

  int looks = 0;
  absl::Notification waits;
  Call large = {.cancelled = [&] {
    if (++looks == 2) waits.Notify();
    return false;
  }};
  std::jthread thread([&] { EXPECT_TRUE(Take(large, 100).ok()); });
  waits.WaitForNotification();
  Post(&Reserve, absl::StatusCode::kOk)->WaitForNotification();
  Call hasty = {.deadline = absl::Now() + absl::Milliseconds(20)};
  EXPECT_TRUE(absl::IsDeadlineExceeded(Take(hasty, 100)));
  Call huge;
  EXPECT_TRUE(absl::IsResourceExhausted(Take(huge, 2000)));

  holder.reset();
  thread.join();
  EXPECT_EQ(dispatcher_.large_work_bytes(), size_t{100} << 20);
}

TEST_F(DispatcherTest, SlowQueriesLeaveThreadsAndReadersToOthers) {
  std::vector<std::shared_ptr<absl::Notification>> slow(20);
  for (auto& ended : slow)
    ended = Post(&ReadForEver, absl::StatusCode::kCancelled);
  Post(&Reserve, absl::StatusCode::kOk)->WaitForNotification();
  // As ingest does.
  EXPECT_TRUE(store_->Read([](Transaction&) { return absl::OkStatus(); }).ok());
  for (const auto& ended : slow) EXPECT_FALSE(ended->HasBeenNotified());
  release_.Notify();
  for (const auto& ended : slow) ended->WaitForNotification();
}

TEST_F(DispatcherTest, RefusesQueriesOnceTooManyWait) {
  absl::Status status;
  for (int i = 0; i < 5000 && status.ok(); ++i) {
    status = dispatcher_.Post({std::make_unique<Call>(), 0,
                               [&](Call&) {
                                 release_.WaitForNotification();
                                 return absl::OkStatus();
                               },
                               [](const absl::Status&) {}});
  }
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_LE(dispatcher_.queued(), 1024U);
  release_.Notify();
}

}  // namespace
}  // namespace stepscope
