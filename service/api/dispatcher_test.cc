#include "service/api/dispatcher.h"

#include <cstddef>
#include <memory>
#include <optional>
#include <thread>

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

  // Of the default 2 GiB, large queries have 256 MiB and each small one 64.
  absl::Status Take(Call& call, size_t mebibytes) {
    v1::ListModelsRequest request;
    request.set_page_size(mebibytes << 20);
    return dispatcher_
        .Answer(call, {&request, AccessScope::kRead, &Reserve}, request)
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

TEST_F(DispatcherTest, ALargeQueryWaitsForMemoryAndASmallOneDoesNot) {
  std::optional<Call> holder(std::in_place);
  ASSERT_TRUE(Take(*holder, 1000).ok());
  EXPECT_EQ(dispatcher_.reserved_bytes(), size_t{256} << 20);

  int looks = 0;
  absl::Notification waits;
  Call large = {.cancelled = [&] {
    if (++looks == 2) waits.Notify();
    return false;
  }};
  std::jthread thread([&] { EXPECT_TRUE(Take(large, 100).ok()); });
  waits.WaitForNotification();
  // This store has one connection, which the large one must have let go.
  Call small;
  EXPECT_TRUE(Take(small, 64).ok());
  Call hasty = {.deadline = absl::Now() + absl::Milliseconds(20)};
  EXPECT_TRUE(absl::IsDeadlineExceeded(Take(hasty, 100)));

  holder.reset();
  thread.join();
  EXPECT_EQ(dispatcher_.reserved_bytes(), size_t{200} << 20);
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
