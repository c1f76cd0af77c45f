#include "client/cpp/outbox.h"

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "client/cpp/pusher.h"
#include "gtest/gtest.h"
#include "stepscope/v1/ingest.pb.h"

namespace stepscope {
namespace {

using push_internal::Outbox;
using push_internal::Payload;

constexpr absl::Time kNow = absl::FromUnixSeconds(1000);

TEST(OutboxTest, WaitsOutTheDelayOfARetryThenSendsItFirst) {
  const PusherOptions options;
  Outbox outbox(options);
  outbox.Add(Payload::kStepStats, "a", {}, kNow);
  outbox.Add(Payload::kStepStats, "b", {}, kNow);
  outbox.TakeNext(kNow);
  v1::PushResponse retry;
  retry.set_outcome(v1::OUTCOME_RETRY);
  retry.mutable_retry_delay()->set_seconds(3);
  outbox.Acknowledge(retry, kNow);

  EXPECT_EQ(outbox.NextSendTime(), kNow + absl::Seconds(3));
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "a");
}

TEST(OutboxTest, BoundsBytesButTakesAnythingWhenEmpty) {
  const PusherOptions options{.max_queued_bytes = 10};
  Outbox outbox(options);
  EXPECT_TRUE(outbox.HasRoom(11));
  EXPECT_TRUE(outbox.Add(Payload::kStepStats, "123456", {}, kNow));
  EXPECT_FALSE(outbox.Add(Payload::kStepStats, "12345", {}, kNow));
  EXPECT_TRUE(outbox.Add(Payload::kStepStats, "1234", {}, kNow));
}

TEST(OutboxTest, StampsRiseWhenTheClockIsSetBack) {
  const PusherOptions options;
  Outbox outbox(options);
  outbox.Add(Payload::kStepStats, "", {}, kNow);
  outbox.Add(Payload::kStepStats, "", {}, kNow - absl::Seconds(5));
  EXPECT_EQ(outbox.TakeNext(kNow).time, kNow);
  EXPECT_GT(outbox.TakeNext(kNow).time, kNow);
}

TEST(OutboxTest, ABadReadingOfTheClockStampsOnlyItsOwnRequest) {
  for (const absl::Duration leap : {absl::Minutes(5), absl::Hours(24 * 365)}) {
    const PusherOptions options;
    Outbox outbox(options);
    outbox.Add(Payload::kStepStats, "", {}, kNow, leap);
    outbox.Add(Payload::kStepStats, "", {}, kNow);
    outbox.Add(Payload::kStepStats, "", {}, kNow);
    EXPECT_EQ(outbox.TakeNext(kNow).time, kNow + leap);
    EXPECT_EQ(outbox.TakeNext(kNow).time, kNow);
    EXPECT_EQ(outbox.TakeNext(kNow).time, kNow + absl::Microseconds(1));
  }
}

TEST(OutboxTest, ATimingWithABadTimeTravelsAloneAndHoldsUpNothing) {
  const PusherOptions options;
  Outbox outbox(options);
  outbox.Add(Payload::kTimings, "a", {}, kNow);
  outbox.Add(Payload::kTimings, "b", {}, kNow, absl::Hours(24 * 365));
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "a");
  EXPECT_EQ(outbox.NextSendTime(), kNow + options.timings_delay);
  outbox.Add(Payload::kTimings, "c", {}, kNow);
  outbox.Add(Payload::kTimings, "d", {}, kNow);
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "b");
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "cd");
}

TEST(OutboxTest, OnlyAStepWithoutGraphsWaitsForTheGraphsOfAnother) {
  v1::RunMetadata metadata;
  metadata.mutable_step_stats()->add_dev_stats()->set_device("cpu");
  const std::string bare = metadata.SerializeAsString();
  metadata.add_partition_graphs()->add_node()->set_name("fused");
  const std::string described = metadata.SerializeAsString();
  const PusherOptions options;
  Outbox outbox(options);
  for (const std::string& step : {bare, described, described, bare}) {
    outbox.Add(Payload::kRunMetadata, step, {}, kNow);
  }
  for (int i = 0; i < 3; ++i) {
    ASSERT_LE(outbox.NextSendTime(), kNow);
    outbox.TakeNext(kNow);
  }
  v1::PushResponse committed;
  committed.set_outcome(v1::OUTCOME_COMMITTED);
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(outbox.NextSendTime(), absl::InfiniteFuture());
    outbox.Acknowledge(committed, kNow);
  }
  EXPECT_LE(outbox.NextSendTime(), kNow);
}

TEST(OutboxTest, NeverAddsTimingsToARequestThatWasSent) {
  const PusherOptions options;
  Outbox outbox(options);
  outbox.Add(Payload::kTimings, "a", {}, kNow);
  EXPECT_EQ(outbox.NextSendTime(), kNow + options.timings_delay);
  outbox.TakeNext(kNow);
  outbox.EndStream(absl::UnavailableError("lost"));
  outbox.Add(Payload::kTimings, "b", {}, kNow);
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "a");
  EXPECT_EQ(*outbox.TakeNext(kNow).payload, "b");
}

}  // namespace
}  // namespace stepscope
