#include "service/upkeep/upkeep.h"

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <numeric>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "service/query/aggregate_queries.h"
#include "service/query/step_list.h"
#include "service/testing/faulty_store.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"
#include "service/upkeep/fold.h"

namespace stepscope {
namespace {

using Fault = FaultyStore::Fault;

// Two replicas of one store. Faults strike only the first.
class UpkeepTest : public testing::Test {
 protected:
  int64_t Count(const char* sql) { return RunSql(*store_, sql); }
  int64_t CountUnfolded() {
    return Count("SELECT COUNT(*) FROM records WHERE warmup = 0");
  }

  // For each of two workers a warm-up of 1 us, and then steps of 10 and 100.
  void PushSteps(const std::string& model = "m") {
    for (const int64_t us : {1, 10, 100}) {
      for (const char* worker : {"w1", "w2"}) {
        v1::PushRequest request = Trace({{"a", us}});
        request.mutable_source()->set_model(model);
        request.mutable_source()->set_worker(worker);
        ASSERT_EQ(server_.Push(request).status, absl::OkStatus());
      }
      clock_.Advance(kUsPerSecond);
    }
  }

  absl::Status FoldBothWorkers() {
    return Fold(server_.context, 1, std::array<int64_t, 2>{1, 2}).status();
  }

  // Asks in ways that read the cache, each level and the workers' own windows.
  void ExpectTotal(double us, const std::string& more = "") {
    const std::string selector = "model: 'm' " + more;
    Replica started(*store_, clock_.Drive());
    for (Replica* replica : {&server_, &other_, &started}) {
      EXPECT_EQ(replica->Totals(selector)["a"], us);
      EXPECT_EQ(replica->Totals(selector + " workers: 'w1'")["a"] +
                    replica->Totals(selector + " workers: 'w2'")["a"],
                us);
      for (const int64_t reach_s : {600, 7200, 200'000}) {
        const int64_t start_s = TestClock::kStartUs / kUsPerSecond;
        EXPECT_EQ(replica->Totals(absl::StrCat(
                      selector, " start_time { seconds: ", start_s - reach_s,
                      "} end_time { seconds: ", start_s + reach_s, "}"))["a"],
                  us);
      }
    }
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ = OpenTestStore();
  FaultyStore faults_{*store_};
  Replica server_{faults_, clock_.Drive({.fold_steps = 4})};
  Replica other_{*store_, clock_.Drive()};
};

TEST_F(UpkeepTest, StepsThatWillWaitLongAreFoldedAheadForTheRun) {
  // Each of two workers has a warm-up, and 500 of the 1,000 steps that it
  // needs.
  Replica server(*store_, clock_.Drive({.fold_steps = 1000}));
  std::vector<v1::PushRequest> requests(1002, Trace({{"a", 1}}));
  for (size_t i = 0; i < requests.size(); ++i)
    requests[i].mutable_source()->set_worker(i % 2 == 0 ? "w1" : "w2");
  server.PushAll(requests);
  clock_.Advance(4 * kUsPerSecond);
  server.Settle();
  EXPECT_EQ(Count("SELECT COUNT(*) FROM calculators"), 0);
  clock_.Advance(2 * kUsPerSecond);
  server.Settle();
  EXPECT_EQ(CountUnfolded(), 1000);
  EXPECT_EQ(Count("SELECT COUNT(*) FROM calculators WHERE worker_id = 0"), 4);
  ExpectTotal(1002);
  ExpectTotal(1000, "skip_warmup: true");

  // The run's table no longer needs them.
  Count("UPDATE records SET events = head WHERE warmup = 0");
  EXPECT_EQ(Replica(*store_, clock_.Drive()).Totals("model: 'm'")["a"], 1002);
}

TEST_F(UpkeepTest, FoldsAheadOnlyWhatWeighsEnough) {
  PushSteps();
  constexpr int64_t kWeight = 4 * Backlog::kTracedWeight;
  EXPECT_FALSE(FoldAhead(server_.context, 1, kWeight + 1).value());
  EXPECT_TRUE(FoldAhead(server_.context, 1, kWeight).value());
  PushSteps();
  EXPECT_TRUE(Fold(server_.context, 1, std::array<int64_t, 1>{1}).ok());
  // Three steps of the second worker are left.
  EXPECT_FALSE(FoldAhead(server_.context, 1, kWeight).value());
  EXPECT_TRUE(FoldAhead(server_.context, 1, kWeight * 3 / 4).value());
  ExpectTotal(444);
}

TEST_F(UpkeepTest, AWarmUpThatIsReplacedAfterAFoldAheadCountsOnce) {
  PushSteps();
  EXPECT_TRUE(FoldAhead(server_.context, 1, 0).value());
  server_.Push(At(TestClock::kStartUs - 1,
                  Trace({{"a", 1000}}, "source { worker: 'w1' }")));
  ExpectTotal(221, "skip_warmup: true");
  EXPECT_EQ(server_.FoldAll(), absl::OkStatus());
  ExpectTotal(221, "skip_warmup: true");
  ExpectTotal(1222);
}

TEST_F(UpkeepTest, FoldsAWorkerThatHasEnoughStepsOrHasWaited) {
  PushSteps();
  server_.Settle();
  EXPECT_EQ(CountUnfolded(), 4);
  server_.PushAll(
      std::vector(2, Trace({{"a", 1000}}, "source { worker: 'w1' }")));
  server_.Settle();
  EXPECT_EQ(CountUnfolded(), 2);
  clock_.Advance(5 * kUsPerMinute);
  server_.Settle();
  EXPECT_EQ(CountUnfolded(), 0);
  ExpectTotal(2222);
}

TEST_F(UpkeepTest, AFailedFoldChangesNoTotalWhateverItsOutcome) {
  PushSteps();
  for (const Fault fault :
       {Fault::kRolledBack, Fault::kUnknownButLost, Fault::kUnknownButKept}) {
    faults_.FailWrite(fault);
    EXPECT_FALSE(FoldBothWorkers().ok());
    EXPECT_EQ(CountUnfolded(), fault == Fault::kUnknownButKept ? 0 : 4);
    ExpectTotal(222);
  }
  EXPECT_EQ(FoldBothWorkers(), absl::OkStatus());
  ExpectTotal(222);
}

// A fold of two workers has six transactions: two reads for each, a read of the
// run's windows, and the write. The parameter is how many go before the rival.
class FoldRaceTest : public UpkeepTest,
                     public testing::WithParamInterface<int> {
 protected:
  template <typename Rival>
  void Race(Rival rival) {
    PushSteps();
    bool raced = false;
    faults_.Interpose(GetParam(), [&] {
      raced = true;
      rival();
    });
    EXPECT_EQ(FoldBothWorkers(), absl::OkStatus());
    EXPECT_TRUE(raced);
  }

  void FoldTheRest() {
    EXPECT_EQ(server_.FoldAll(), absl::OkStatus());
    EXPECT_EQ(CountUnfolded(), 0);
    EXPECT_EQ(Count("SELECT COUNT(*) FROM backlogs"), 0);
  }
};

INSTANTIATE_TEST_SUITE_P(Before, FoldRaceTest, testing::Range(0, 6));

TEST_P(FoldRaceTest, AnotherReplicaFoldsTheSameStepsAndNewOps) {
  Race([&] {
    other_.Push(Trace({{"a", 1000}, {"new", 1}}, "source { worker: 'w1' }"));
    EXPECT_EQ(other_.FoldAll(), absl::OkStatus());
  });
  ExpectTotal(1222);
  FoldTheRest();
}

TEST_P(FoldRaceTest, AnotherReplicaFoldsOneOfTheWorkers) {
  Race([&] {
    EXPECT_TRUE(Fold(other_.context, 1, std::array<int64_t, 1>{1}).ok());
  });
  ExpectTotal(222);
  FoldTheRest();
  ExpectTotal(222);
}

TEST_P(FoldRaceTest, AnotherReplicaFoldsAhead) {
  Race([&] { EXPECT_TRUE(FoldAhead(other_.context, 1, 0).value()); });
  ExpectTotal(222);
  FoldTheRest();
  ExpectTotal(222);
}

TEST_P(FoldRaceTest, AnEarlierStepBecomesTheWarmUp) {
  Race([&] {
    other_.Push(At(TestClock::kStartUs - 1,
                   Trace({{"a", 1000}}, "source { worker: 'w1' }")));
  });
  ExpectTotal(1222);
  ExpectTotal(221, "skip_warmup: true");
  FoldTheRest();
  ExpectTotal(1222);
  ExpectTotal(221, "skip_warmup: true");
}

TEST_P(FoldRaceTest, TheRunIsDeletedAndPurged) {
  Race([&] {
    EXPECT_TRUE(RemoveRun(other_.context, "m", "default").ok());
    other_.Settle();
  });
  EXPECT_EQ(Count("SELECT COUNT(*) FROM (SELECT id FROM runs UNION ALL SELECT "
                  "run_id FROM calculators UNION ALL SELECT run_id FROM "
                  "summaries UNION ALL SELECT run_id FROM step_blocks)"),
            0);
}

TEST_P(FoldRaceTest, TheWindowsAgeAndArePurged) {
  Race([&] {
    clock_.Advance(20 * kUsPerDay);
    EXPECT_EQ(other_.upkeep.AdvanceCalendar(), absl::OkStatus());
  });
  ExpectTotal(222);
  server_.Settle();
  EXPECT_EQ(Count("SELECT COUNT(*) FROM calculators WHERE level > 1"), 0);
  ExpectTotal(222);
}

TEST_F(UpkeepTest, TheClaimOfAFoldThatDiedRunsOut) {
  PushSteps();
  // The listing, the claim and the fold's three reads go by.
  faults_.Interpose(5, [&] { faults_.FailWrite(Fault::kRolledBack); });
  EXPECT_FALSE(server_.FoldAll().ok());
  EXPECT_EQ(server_.FoldAll(), absl::OkStatus());
  EXPECT_EQ(CountUnfolded(), 4);
  clock_.Advance(kUsPerMinute);
  EXPECT_EQ(server_.FoldAll(), absl::OkStatus());
  EXPECT_EQ(CountUnfolded(), 0);
}

TEST_F(UpkeepTest, DamagedRecordsDoNotKeepOtherRunsFromBeingFolded) {
  PushSteps("damaged");
  PushSteps();
  RunSql(*store_, "UPDATE records SET events = head WHERE run_id = 1");
  EXPECT_TRUE(absl::IsDataLoss(other_.FoldAll()));
  EXPECT_EQ(CountUnfolded(), 4);
  ExpectTotal(222);
}

TEST_F(UpkeepTest, ADamagedRunDoesNotKeepOthersFromAgeing) {
  PushSteps();
  PushSteps("damaged");
  ASSERT_EQ(other_.FoldAll(), absl::OkStatus());
  RunSql(*store_, "UPDATE runs SET state = name WHERE id = 2");
  clock_.Advance(20 * kUsPerDay);
  Replica(*store_, clock_.Drive({.retention = absl::Hours(1000)})).Settle();
  EXPECT_EQ(Count("SELECT COUNT(*) FROM calculators WHERE level > 1"), 0);
  EXPECT_EQ(Count("SELECT COUNT(*) FROM summaries WHERE level > 1"), 0);
  ExpectTotal(222);
}

TEST_F(UpkeepTest, HealthComesBackWithoutAPush) {
  faults_.FailWrite(Fault::kRolledBack);
  EXPECT_TRUE(server_.Push(Trace({{"a", 1}})).should_retry());
  EXPECT_FALSE(server_.context.health.healthy());
  server_.Settle();
  EXPECT_TRUE(server_.context.health.healthy());
}

TEST_F(UpkeepTest, AStreamIsForgottenAfter14IdleDays) {
  const auto request = Trace({{"a", 1}}, "stream_id: 's'");
  server_.Push(request);
  clock_.Advance(14 * kUsPerDay);
  server_.Settle();
  EXPECT_TRUE(server_.Push(request).duplicate);
  clock_.Advance(kUsPerHour);
  server_.Settle();
  EXPECT_EQ(Count("SELECT COUNT(*) FROM streams"), 0);
}

TEST_F(UpkeepTest, IdleRunsLeaveMemoryAndComeBack) {
  PushSteps();
  server_.Settle();
  EXPECT_NE(server_.context.registry.Find("m", "default"), nullptr);
  ASSERT_EQ(server_.FoldAll(), absl::OkStatus());
  clock_.Advance(kUsPerHour);
  server_.Settle();
  EXPECT_EQ(server_.context.registry.Find("m", "default"), nullptr);
  ExpectTotal(222);
}

TEST_F(UpkeepTest, AFoldTakesFewWorkersOfALargeModelButMoreThanOne) {
  std::vector<OpTime> ops;
  ops.reserve(20'000);
  for (int i = 0; i < 20'000; ++i) ops.push_back({absl::StrCat("op", i), 1});
  std::vector<int64_t> worker_ids(12);
  std::iota(worker_ids.begin(), worker_ids.end(), 1);
  v1::PushRequest request = Trace(ops);
  for (const int64_t id : worker_ids) {
    request.mutable_source()->set_worker(absl::StrCat(id));
    server_.PushAll(std::vector(2, request));
  }
  EXPECT_EQ(Fold(server_.context, 1, worker_ids).value().workers, 4U);
  EXPECT_EQ(server_.FoldAll(), absl::OkStatus());
  EXPECT_EQ(CountUnfolded(), 0);
}

TEST_F(UpkeepTest, APageOfStepsReadsOnlyNearbyBlocksWhateverItsToken) {
  for (int hour = 0; hour < 10; ++hour) {
    server_.Push(Trace({{"a", 1}}));
    clock_.Advance(kUsPerHour);
  }
  ASSERT_EQ(server_.FoldAll(), absl::OkStatus());
  RunSql(*store_, "UPDATE step_blocks SET data = x'01' WHERE serial = 9");
  auto request = FromText<v1::ListStepsRequest>("selector { model: 'm' }");
  EXPECT_TRUE(absl::IsDataLoss(ListSteps(server_.context, request).status()));
  request.set_page_size(1);
  request.set_page_token(
      ListSteps(server_.context, request)->next_page_token());
  EXPECT_EQ(ListSteps(server_.context, request).status(), absl::OkStatus());
}

TEST_F(UpkeepTest, QueriesSeeEachAcknowledgedStepOnceWhileAllElseGoesOn) {
  constexpr int kSteps = 300;
  std::atomic<int> sent = 0;
  std::atomic<int> acknowledged = 0;
  const auto push = [&](Replica& replica, const char* fields, int i) {
    // Every third step is the earliest so far, and so the new warm-up.
    const int64_t time_us = TestClock::kStartUs + (i % 3 == 0 ? -i : i);
    ++sent;
    EXPECT_EQ(
        replica
            .Push(At(time_us,
                     Trace({{"a", 1}, {absl::StrCat("op", i), 1}}, fields)))
            .status,
        absl::OkStatus());
    ++acknowledged;
  };
  const auto work = [&](Replica& replica, const char* fields) {
    push(replica, fields, 0);
    const std::jthread folder([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_EQ(replica.FoldAll(), absl::OkStatus());
        const int least = acknowledged;
        const double seen = replica.Totals()["a"];
        EXPECT_GE(seen, least);
        EXPECT_LE(seen, sent);
      }
    });
    for (int i = 1; i < kSteps / 2; ++i) push(replica, fields, i);
  };
  {
    const std::jthread first([&] { work(server_, "source { worker: 'w1' }"); });
    work(other_, "source { worker: 'w2' }");
  }
  ExpectTotal(kSteps);
  ExpectTotal(kSteps - 2, "skip_warmup: true");
}

}  // namespace
}  // namespace stepscope
