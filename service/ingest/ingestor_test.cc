#include "service/ingest/ingestor.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "core/testing/plain_status.h"
#include "gtest/gtest.h"
#include "service/query/aggregate_queries.h"
#include "service/query/cost_query.h"
#include "service/query/summary_query.h"
#include "service/testing/faulty_store.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/deletion.h"

namespace stepscope {
namespace {

using Fault = FaultyStore::Fault;

bool IsCommitted(const Ack& ack) { return ack.status.ok() && !ack.duplicate; }

// Two replicas of one store. Faults strike only the first.
class IngestorTest : public testing::Test {
 protected:
  int64_t CountRecords() {
    return RunSql(*store_, "SELECT COUNT(*) FROM records");
  }

  // Checks the caches of both, and that of a server that has just started.
  void ExpectTotals(const OpTotals& expected) {
    EXPECT_EQ(server_.Totals(), expected);
    EXPECT_EQ(other_.Totals(), expected);
    EXPECT_EQ(Replica(*store_, clock_.Drive()).Totals(), expected);
  }

  TestClock clock_;
  const std::unique_ptr<Store> store_ = OpenTestStore();
  FaultyStore faults_{*store_};
  Replica server_{faults_, clock_.Drive()};
  Replica other_{*store_, clock_.Drive()};
};

TEST_F(IngestorTest, AFailedFirstCommitLeavesNoRun) {
  const auto request = Trace({{"a", 1}}, "stream_id: 's' sequence: 4");
  faults_.FailWrite(Fault::kRolledBack);
  const Ack ack = server_.Push(request);
  EXPECT_EQ(ack.status, absl::UnavailableError("disk full"));
  EXPECT_EQ(ack.sequence, 4U);
  EXPECT_FALSE(server_.context.health.healthy());
  EXPECT_EQ(RunSql(*store_, "SELECT COUNT(*) FROM runs"), 0);
  EXPECT_EQ(server_.context.registry.Find("m", "default"), nullptr);

  EXPECT_TRUE(IsCommitted(server_.Push(request)));
  EXPECT_TRUE(server_.context.health.healthy());
  ExpectTotals({{"a", 1}});
}

TEST_F(IngestorTest, IdsOfAFailedCommitAreNotRemembered) {
  ASSERT_TRUE(IsCommitted(server_.Push(Trace({{"a", 1}}))));
  faults_.FailWrite(Fault::kRolledBack);
  EXPECT_TRUE(server_.Push(Trace({{"a", 2}, {"b", 20}})).should_retry());
  ExpectTotals({{"a", 1}});

  // This takes the id that "b" had for a moment.
  EXPECT_TRUE(IsCommitted(other_.Push(Trace({{"c", 300}}))));
  EXPECT_TRUE(IsCommitted(server_.Push(Trace({{"a", 2}, {"b", 20}}))));
  ExpectTotals({{"a", 3}, {"b", 20}, {"c", 300}});
}

TEST_F(IngestorTest, WithoutAStreamIdALostAnswerIsLookedUp) {
  faults_.FailWrite(Fault::kUnknownButKept);
  EXPECT_TRUE(IsCommitted(server_.Push(Trace({{"a", 1}}))));
  ExpectTotals({{"a", 1}});

  faults_.FailWrite(Fault::kUnknownButLost);
  EXPECT_TRUE(server_.Push(Trace({{"b", 20}})).should_retry());
  ExpectTotals({{"a", 1}});

  // The first look-up fails too.
  faults_.FailWrite(Fault::kUnknownButKept);
  faults_.FailWrite(Fault::kRolledBack);
  EXPECT_TRUE(IsCommitted(server_.Push(Trace({{"b", 20}}))));
  ExpectTotals({{"a", 1}, {"b", 20}});
}

TEST_F(IngestorTest, WithAStreamIdARetrySettlesALostAnswer) {
  const auto kept = Trace({{"a", 1}}, "stream_id: 's' sequence: 0");
  faults_.FailWrite(Fault::kUnknownButKept);
  EXPECT_TRUE(server_.Push(kept).should_retry());
  EXPECT_TRUE(other_.Push(kept).duplicate);
  EXPECT_TRUE(server_.Push(kept).duplicate);

  const auto lost = Trace({{"b", 20}}, "stream_id: 's' sequence: 1");
  faults_.FailWrite(Fault::kUnknownButLost);
  EXPECT_TRUE(server_.Push(lost).should_retry());
  EXPECT_TRUE(IsCommitted(server_.Push(lost)));
  ExpectTotals({{"a", 1}, {"b", 20}});
}

TEST_F(IngestorTest, ACopyIsNoDuplicateUnlessItsOriginalCommits) {
  const std::string request =
      FromText<v1::PushRequest>(
          "source { model: 'm' } stream_id: 's' timings { steps {} }")
          .SerializeAsString();
  std::vector<Ack> acks;
  {
    // Both copies arrive while a first batch is being written.
    Ingestor ingestor(server_.context);
    absl::Notification arrived;
    faults_.FailWrite(Fault::kRolledBack);
    faults_.FailWrite(Fault::kRolledBack);
    faults_.Interpose(0, [&] {
      for (int copy = 0; copy < 2; ++copy) {
        ingestor.Ingest(request, [&](const Ack& ack) { acks.push_back(ack); });
      }
      arrived.Notify();
    });
    ingestor.Ingest(request, [](const Ack&) {});
    arrived.WaitForNotification();
  }
  ASSERT_EQ(acks.size(), 2U);
  EXPECT_TRUE(acks[1].should_retry());
  EXPECT_FALSE(acks[1].duplicate);
}

TEST_F(IngestorTest, RejectsASequenceOlderThanItsStreamRemembers) {
  std::vector<v1::PushRequest> requests(1025,
                                        Trace({{"a", 1}}, "stream_id: 's'"));
  uint64_t sequence = 0;
  for (v1::PushRequest& request : requests) request.set_sequence(sequence += 2);
  server_.PushAll(requests);
  EXPECT_TRUE(other_.Push(requests[0]).rejected());
  EXPECT_TRUE(other_.Push(requests[1]).duplicate);
  ExpectTotals({{"a", 1025}});
}

TEST_F(IngestorTest, AsksForARetryWhileWaitingRequestsFillTheirMemory) {
  const std::string request =
      FromText<v1::PushRequest>("source { model: 'm' } timings { steps {} }")
          .SerializeAsString();
  Context context(clock_.Drive({.memory_limit_bytes = 16 << 10}), faults_);
  std::vector<Ack> acks(100);
  absl::Notification store_answers;
  faults_.Interpose(0, [&] { store_answers.WaitForNotification(); });
  {
    Ingestor ingestor(context);
    for (Ack& ack : acks) {
      ingestor.Ingest(request, [&](Ack given) { ack = std::move(given); });
    }
    EXPECT_TRUE(ingestor.budget().tight());
    store_answers.Notify();
  }
  EXPECT_TRUE(IsCommitted(acks.front()));
  EXPECT_EQ(Plain(acks.back().status),
            absl::UnavailableError("waiting requests fill their share of 16384 "
                                   "bytes (--memory-limit)"));
  EXPECT_EQ(CountRecords(), std::ranges::count_if(acks, IsCommitted));
}

TEST_F(IngestorTest, AnAcknowledgementFreesItsRequestsMemory) {
  Replica small(*store_, clock_.Drive({.memory_limit_bytes = 16 << 10}));
  for (int i = 0; i < 100; ++i) {
    ASSERT_TRUE(IsCommitted(small.Push(Trace({{"a", 1}}))));
  }
}

TEST_F(IngestorTest, PassingALimitKeepsNothingAndSpendsNoSequence) {
  Replica limited(
      *store_,
      clock_.Drive({.max_labels = 1, .max_models = 1, .max_run_workers = 1}));
  ASSERT_TRUE(IsCommitted(
      limited.Push(Trace({{"a", 1}}, "source { labels { key: 'k' } }"))));
  for (const auto& [source, flag] :
       {std::pair("model: 'n'", "(--max-models)"),
        std::pair("worker: 'w'", "(--max-run-workers)"),
        std::pair("labels { key: 'j' }", "(--max-labels)")}) {
    const Ack ack = limited.Push(Trace(
        {{"b", 20}}, absl::StrCat("stream_id: 's' source {", source, "}")));
    EXPECT_TRUE(absl::IsResourceExhausted(ack.status));
    EXPECT_TRUE(absl::EndsWith(ack.status.message(), flag)) << ack.status;
  }
  EXPECT_EQ(CountRecords(), 1);
  EXPECT_EQ(RunSql(*store_, "SELECT COUNT(*) FROM workers"), 1);
  EXPECT_EQ(RunSql(*store_, "SELECT COUNT(*) FROM streams"), 0);
  EXPECT_TRUE(
      IsCommitted(limited.Push(Trace({{"a", 1}}, "source { run: 'second' }"))));
}

TEST_F(IngestorTest, ADamagedRunDoesNotFailTheOthersInItsBatch) {
  const auto timing_of = [](std::string_view model) {
    return FromText<v1::PushRequest>(
        absl::StrCat("source { model: '", model, "' } timings { steps {} }"));
  };
  server_.Push(timing_of("damaged"));
  RunSql(*store_, "UPDATE runs SET state = name");
  std::vector<v1::PushRequest> requests;
  requests.reserve(20);
  for (int i = 0; i < 20; ++i) {
    requests.push_back(timing_of(i % 2 == 0 ? "sound" : "damaged"));
  }
  const std::vector<Ack> acks = server_.PushAll(requests);
  for (int i = 0; i < 20; i += 2) {
    EXPECT_TRUE(IsCommitted(acks[i]));
    EXPECT_TRUE(acks[i + 1].should_retry());
  }
  EXPECT_TRUE(server_.context.health.healthy());
}

TEST_F(IngestorTest, ARunIsDeletedAndMadeAgainBehindACache) {
  const auto first = Trace({{"a", 1}, {"b", 20}}, "stream_id: 's'");
  server_.PushAll(std::vector{first, Trace({{"a", 1}})});
  ExpectTotals({{"a", 2}, {"b", 20}});
  ASSERT_TRUE(RemoveRun(other_.context, "m", "default").ok());
  EXPECT_TRUE(server_.Push(first).duplicate);
  EXPECT_EQ(RunSql(*store_, "SELECT COUNT(*) FROM runs"), 0);

  other_.Push(Trace({{"c", 300}}));
  EXPECT_TRUE(IsCommitted(server_.Push(Trace({{"b", 20}}))));
  ExpectTotals({{"b", 20}, {"c", 300}});
}

TEST_F(IngestorTest, AWorkerThatDescribesNoDeviceHasItsRuns) {
  server_.Push(Trace({{"a", 1}}, R"pb(
    source { worker: 'chief' }
    graph { node { name: 'a' op: 'Op' } }
    device { type: 'CPU' vendor: 'Acme' peak_gflops_per_second: 7 }
  )pb"));
  server_.Push(FromText<v1::PushRequest>(R"pb(
    source { model: 'm' worker: 'w' }
    run_metadata { cost_graph { node { name: 'a' device: '/device:CPU:0' } } }
  )pb"));
  const char* const request = "selector { model: 'm' workers: 'w' }";
  const auto summary =
      GetSummary(server_.context, FromText<v1::GetSummaryRequest>(request));
  EXPECT_EQ(summary.value().peak_gflops_per_second(), 7);
  const auto costs = GetOpPerformance(
      server_.context, FromText<v1::GetOpPerformanceRequest>(request));
  ASSERT_EQ(costs.value().op_performance_size(), 1);
  EXPECT_EQ(costs->op_performance(0).op().device().vendor(), "Acme");
}

// Only the graph has the shapes of the product's inputs: 2 by 3, and 3 by 4.
constexpr double kProductFlops = 2 * 2 * 3 * 4;

v1::PushRequest GraphRequest() {
  const auto input = [](std::string_view name, int rows, int columns) {
    return absl::StrCat(
        "node { name: '", name,
        "' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } "
        "attr { key: 'shape' value { shape { dim { size: ",
        rows, " } dim { size: ", columns, " } } } } }");
  };
  return FromText<v1::PushRequest>(absl::StrCat(
      "source { model: 'm' } graph {", input("x", 2, 3), input("y", 3, 4),
      "node { name: 'product' op: 'MatMul' input: ['x', 'y'] } }"));
}

// With no label, so that its type and inputs come from the graph too.
v1::PushRequest ProductStep() {
  return FromText<v1::PushRequest>(R"pb(
    source { model: 'm' }
    step_stats {
      dev_stats {
        device: '/job:a/replica:0/task:0/device:CPU:0'
        node_stats {
          node_name: 'product'
          all_start_micros: 1000
          all_end_rel_micros: 10
          output {
            tensor_description {
              dtype: DT_FLOAT
              shape {
                dim { size: 2 }
                dim { size: 4 }
              }
            }
          }
        }
      }
    }
  )pb");
}

TEST_F(IngestorTest, AGraphSentOnceServesEveryLaterStepAndReplica) {
  ASSERT_TRUE(IsCommitted(server_.Push(GraphRequest())));
  server_.Push(ProductStep());
  other_.Push(ProductStep());
  EXPECT_EQ(server_.Table().rows(0).flops(), 2 * kProductFlops);
}

TEST_F(IngestorTest, AGraphServesTheStepsThatAreSentRightBehindIt) {
  faults_.Interpose(1, [] { absl::SleepFor(absl::Milliseconds(50)); });
  server_.PushAll(std::vector{GraphRequest(), ProductStep(), ProductStep()});
  EXPECT_EQ(server_.Table().rows(0).flops(), 2 * kProductFlops);
}

TEST_F(IngestorTest, ALateGraphTypesTheEarlierStepsToo) {
  server_.Push(ProductStep());
  EXPECT_EQ(server_.Table().rows(0).type(), "");
  other_.Push(GraphRequest());
  EXPECT_EQ(server_.Table().rows(0).type(), "MatMul");

  server_.Push(ProductStep());
  const v1::GetOpTableResponse table = other_.Table();
  ASSERT_EQ(table.rows_size(), 1);
  EXPECT_EQ(table.rows(0).occurrences(), 2U);
  EXPECT_TRUE(table.rows(0).has_flops());
}

TEST_F(IngestorTest, AGraphServesAReplicaThatHadTheRunCachedWithoutIt) {
  server_.Push(Trace({{"a", 1}}));
  ASSERT_TRUE(IsCommitted(other_.Push(GraphRequest())));
  EXPECT_TRUE(IsCommitted(server_.Push(ProductStep())));
  EXPECT_EQ(other_.Table().rows(0).flops(), kProductFlops);
}

TEST_F(IngestorTest, ARepeatedGraphIsStoredOnceAndAFailedOneAgain) {
  server_.Push(Trace({{"a", 1}}));
  const char* const count_chunks = "SELECT COUNT(*) FROM chunks";
  const int64_t before = RunSql(*store_, count_chunks);
  faults_.FailWrite(Fault::kRolledBack);
  EXPECT_TRUE(server_.Push(GraphRequest()).should_retry());
  for (Replica* replica : {&server_, &server_, &other_}) {
    EXPECT_TRUE(IsCommitted(replica->Push(GraphRequest())));
    EXPECT_EQ(RunSql(*store_, count_chunks), before + 1);
  }
}

TEST_F(IngestorTest, AGraphIsNotSkippedForHavingBeenInADeletedRun) {
  server_.Push(GraphRequest());
  ASSERT_TRUE(RemoveRun(other_.context, "m", "default").ok());
  EXPECT_TRUE(server_.Push(GraphRequest()).should_retry());
  EXPECT_TRUE(IsCommitted(server_.Push(GraphRequest())));
  other_.Push(ProductStep());
  EXPECT_EQ(other_.Table().rows(0).flops(), kProductFlops);
}

TEST_F(IngestorTest, ADeletedRunsGraphLeavesNoMarkOnItsSuccessor) {
  server_.Push(GraphRequest());
  ASSERT_TRUE(RemoveRun(other_.context, "m", "default").ok());
  EXPECT_TRUE(IsCommitted(server_.Push(ProductStep())));
  EXPECT_FALSE(other_.Table().rows(0).has_flops());
}

}  // namespace
}  // namespace stepscope
