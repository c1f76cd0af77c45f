#include "service/upkeep/ageing.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "service/store/test_postgres.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

constexpr int64_t kYearUs = 365 * kUsPerDay;
constexpr int64_t kStartUs = TestClock::kStartUs;

// The parameter is whether the store is PostgreSQL.
class AgeingTest : public testing::TestWithParam<bool> {
 protected:
  void Start(Options options = {}) {
    options.retention = absl::Hours(90 * 24);
    server_.emplace(*store_, clock_.Drive(options));
    server_->Settle();
  }
  void RunFor(int64_t us) {
    clock_.Advance(us);
    server_->Settle();
  }
  int64_t Count(const char* sql) { return RunSql(*store_, sql); }
  int64_t CalendarUs() { return Count("SELECT aged_us FROM globals"); }

  // A warm-up of 1 us and a step of 10, folded.
  void PushSteps(int64_t time_us, const std::string& model = "m") {
    const std::string source = absl::StrCat("source { model: '", model, "' }");
    for (const int64_t us : {1, 10}) {
      ASSERT_EQ(
          server_->Push(At(time_us + us, Trace({{"a", us}}, source))).status,
          absl::OkStatus());
    }
    ASSERT_EQ(server_->FoldAll(), absl::OkStatus());
  }

  // Expects those steps, in a minute of their own.
  void ExpectMinute(int64_t time_us, const std::string& model = "m") {
    const int64_t start_s = time_us / kUsPerSecond;
    const std::string selector =
        absl::StrCat("model: '", model, "' start_time { seconds: ", start_s,
                     "} end_time { seconds: ", start_s + 60, "}");
    EXPECT_EQ(server_->Totals(selector)["a"], 11);
    const v1::TimeRange range = server_->Table(selector).range();
    EXPECT_EQ(range.end_time().seconds() - range.start_time().seconds(), 60);
  }

  Options Confirming() const {
    return {.confirmed_date = absl::ToCivilDay(
                absl::FromUnixMicros(clock_.now_us()), absl::UTCTimeZone())};
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ =
      OpenTestStore(GetParam() ? TestPostgres::Get().NewUrl() : "memory");
  std::optional<Replica> server_;
};

INSTANTIATE_TEST_SUITE_P(Postgres, AgeingTest, testing::Bool());

TEST_P(AgeingTest, StartsWithAClockAYearAheadDestroyNothing) {
  Start();
  PushSteps(kStartUs);
  clock_.Leap(kYearUs);
  for (int starts = 0; starts < 10; ++starts) Start();
  ExpectMinute(kStartUs);
  PushSteps(kStartUs + kUsPerMinute, "meanwhile");
  clock_.Leap(-kYearUs);
  Start();
  PushSteps(kStartUs + kUsPerMinute, "later");
  RunFor(2 * kUsPerHour);
  ExpectMinute(kStartUs);
  ExpectMinute(kStartUs + kUsPerMinute, "meanwhile");
  ExpectMinute(kStartUs + kUsPerMinute, "later");
}

TEST_P(AgeingTest, LiveStreamsOutlastALeapEitherWay) {
  Start();
  PushSteps(kStartUs - 10 * kUsPerDay);
  for (const int64_t leap_us : {kYearUs, -kYearUs}) {
    const auto request =
        At(clock_.now_us(),
           Trace({{"a", 1}}, absl::StrCat("stream_id: '", leap_us, "'")));
    clock_.Leap(leap_us);
    RunFor(kUsPerMinute);
    EXPECT_EQ(server_->Push(request).status, absl::OkStatus());
    RunFor(2 * kUsPerHour);
    EXPECT_TRUE(server_->Push(request).duplicate);
    clock_.Leap(-leap_us);
    RunFor(2 * kUsPerHour);
    EXPECT_TRUE(server_->Push(request).duplicate);
  }
}

TEST_P(AgeingTest, WhatCameUnderAWrongClockIsStillFolded) {
  Start();
  PushSteps(kStartUs);
  clock_.Leap(kYearUs);
  server_->Push(At(kStartUs + 100, Trace({{"a", 1}})));
  Count("UPDATE runs SET claimed_until_us = 2 * (SELECT aged_us FROM globals)");
  clock_.Leap(-kYearUs);
  RunFor(10 * kUsPerMinute);
  EXPECT_EQ(Count("SELECT COUNT(*) FROM backlogs"), 0);
}

TEST_P(AgeingTest, WorkersWhoseClocksAreRightKeepItToRealTime) {
  Start();
  PushSteps(kStartUs);
  clock_.Leap(kYearUs);
  PushSteps(kStartUs + kUsPerMinute, "meanwhile");
  for (int day = 0; day < 80; ++day) RunFor(kUsPerDay);
  EXPECT_EQ(CalendarUs(), kStartUs + 80 * kUsPerDay);
  EXPECT_EQ(Count("SELECT COUNT(*) FROM runs"), 2);
}

TEST_P(AgeingTest, AServerThatWasOffForAMonthCatchesUpInAMonth) {
  Start();
  PushSteps(kStartUs);
  clock_.Advance(30 * kUsPerDay);
  Start();
  PushSteps(clock_.now_us(), "new");
  ExpectMinute(clock_.now_us(), "new");
  // However many replicas there are.
  Replica other(*store_, clock_.Drive());
  other.Settle();
  for (int day = 1; day < 30; ++day) {
    RunFor(kUsPerDay);
    other.Settle();
    EXPECT_EQ(CalendarUs(), kStartUs + day * 2 * kUsPerDay);
  }
  RunFor(kUsPerDay);
  EXPECT_EQ(CalendarUs(), clock_.now_us());
  EXPECT_EQ(Count("SELECT COUNT(*) FROM calculators WHERE level > 1"), 0);
}

TEST_P(AgeingTest, TheOperatorsWordCountsOnlyForItsDate) {
  Start();
  PushSteps(kStartUs);
  const Options stale = Confirming();
  clock_.Advance(100 * kUsPerDay);
  Start(stale);
  ExpectMinute(kStartUs);
  Start(Confirming());
  EXPECT_EQ(Count("SELECT COUNT(*) FROM runs"), 0);
}

TEST_P(AgeingTest, AStoreThatWasMadeUnderAWrongClockRecovers) {
  clock_.Leap(kYearUs);
  Start();
  PushSteps(clock_.now_us(), "misdated");
  clock_.Leap(-kYearUs);
  Start();
  PushSteps(kStartUs);
  RunFor(2 * kUsPerHour);
  ExpectMinute(kStartUs);
}

TEST_P(AgeingTest, ACalendarThatIsSetBackClaimsNoDetailThatIsGone) {
  // As an older release left it after one wrong start.
  server_.emplace(*store_, clock_.Drive());
  server_->Settle();
  Count("UPDATE globals SET aged_us = aged_us + 31536000000000");
  PushSteps(kStartUs);
  Start();
  EXPECT_EQ(CalendarUs(), kStartUs);
  const v1::GetOpTableResponse table = server_->Table(
      absl::StrCat("model: 'm' start_time { seconds: ", kStartUs / kUsPerSecond,
                   "} end_time { seconds: ", kStartUs / kUsPerSecond + 1, "}"));
  EXPECT_EQ(table.steps(), 2U);
  EXPECT_EQ(
      table.range().end_time().seconds() - table.range().start_time().seconds(),
      86'400);
  RunFor(kUsPerDay);
  PushSteps(clock_.now_us());
  ExpectMinute(clock_.now_us());
}

TEST_P(AgeingTest, OneMisdatedStepDoesNotKeepTheCalendarAhead) {
  Start();
  PushSteps(kStartUs - 3 * kUsPerDay);
  clock_.Leap(kYearUs);
  PushSteps(clock_.now_us());
  clock_.Leap(-kYearUs);
  Count("UPDATE globals SET aged_us = aged_us + 31536000000000");
  Start();
  EXPECT_EQ(CalendarUs(), kStartUs);
}

TEST_P(AgeingTest, AClockInTheWrongTimeZoneRefusesNoPush) {
  Start();
  PushSteps(kStartUs);
  clock_.Leap(-5 * kUsPerHour);
  Start();
  RunFor(kUsPerHour);
  PushSteps(kStartUs + kUsPerHour);
  ExpectMinute(kStartUs + kUsPerHour);
}

TEST_P(AgeingTest, ContentIsKnownForJustAsLongAsItsRun) {
  Start();
  const auto file = Trace({{"a", 1}}, "stream_id: 'content:1'");
  const auto live = Trace({{"a", 10}}, "stream_id: 'live'");
  server_->Push(file);
  RunFor(60 * kUsPerDay);
  EXPECT_TRUE(server_->Push(file).duplicate);
  server_->Push(live);
  ASSERT_TRUE(RemoveRun(server_->context, "m", "default").ok());
  EXPECT_TRUE(server_->Push(live).duplicate);
  EXPECT_FALSE(server_->Push(file).duplicate);
  RunFor(kUsPerHour);
  EXPECT_TRUE(server_->Push(file).duplicate);
  EXPECT_EQ(server_->Totals()["a"], 1);
  RunFor(100 * kUsPerDay);
  EXPECT_EQ(Count("SELECT COUNT(*) FROM streams"), 0);
}

}  // namespace
}  // namespace stepscope
