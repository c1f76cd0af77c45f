// Does random things to the service and to a naive reference, and compares
// every answer. A failure names the seed and the turn, which repeat it.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/civil_time.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "service/store/test_postgres.h"
#include "service/tables/runs.h"
#include "service/testing/facts.h"
#include "service/testing/reference.h"
#include "service/testing/reference_calendar.h"
#include "service/testing/replica.h"
#include "service/testing/requests.h"
#include "service/upkeep/fold.h"

namespace stepscope {
namespace {

constexpr int64_t kMinuteUs = Reference::kMinuteUs;
constexpr int64_t kHourUs = Reference::kHourUs;
constexpr int64_t kDayUs = Reference::kDayUs;
constexpr int64_t kYearUs = 365 * kDayUs;

// Makes up requests. Times gather near each other and on the edges of windows.
class Inventor {
 public:
  Inventor(uint64_t seed, const TestClock& clock)
      : random_(seed), clock_(clock) {}

  // Not a standard distribution: those differ from one library to another.
  int64_t Below(size_t count) {
    return static_cast<int64_t>(random_() % count);
  }
  bool OneIn(int count) { return Below(count) == 0; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(choices.size())];
  }
  std::string Model() { return Pick({"m", "m", "m", "n"}); }
  std::string Run() { return Pick({"r1", "r1", "r2"}); }

  v1::PushRequest Push() {
    if (!traces_.empty() && OneIn(6)) return TimingOfTrace();
    v1::PushRequest request;
    v1::Source& source = *request.mutable_source();
    source.set_model(Model());
    source.set_run(Run());
    source.set_worker(Worker());
    if (OneIn(3)) (*source.mutable_labels())["rack"] = Pick({"x", "y"});
    if (!OneIn(5)) *request.mutable_time() = TimestampOf(Time());
    if (!OneIn(4)) JoinStream(request);
    if (OneIn(3)) {
      for (int64_t count = Below(5); count >= 0; --count) AddTiming(request);
    } else {
      AddTrace(request);
    }
    return request;
  }

  // A new one, or one from any time before, which may go to another worker.
  v1::PushRequest File() {
    if (files_.empty() || OneIn(3)) {
      v1::PushRequest file;
      file.mutable_source()->set_model(Model());
      file.mutable_source()->set_run(Run());
      file.mutable_source()->set_worker(Worker());
      // Every other one is the second request of the file before.
      file.set_stream_id(absl::StrCat("content:", files_.size() / 2));
      file.set_sequence(files_.size() % 2);
      if (files_.size() % 2 == 1)
        *file.mutable_source() = files_.back().source();
      AddTrace(file);
      if (OneIn(2)) *file.mutable_time() = TimestampOf(Time());
      return files_.emplace_back(file);
    }
    v1::PushRequest file = files_[Below(files_.size())];
    if (OneIn(8)) file.mutable_source()->set_worker(Worker());
    if (OneIn(8)) file.mutable_source()->set_run(Run());
    return file;
  }

  v1::Selector Selector() {
    v1::Selector selector;
    selector.set_model(Model());
    if (OneIn(2)) selector.set_run(Run());
    while (OneIn(4)) selector.add_workers(Worker());
    if (OneIn(6)) (*selector.mutable_labels())["rack"] = Pick({"x", "y"});
    selector.set_skip_warmup(OneIn(3));
    if (OneIn(3)) return selector;
    const auto [start_us, end_us] = std::minmax({Time(), Time()});
    if (!OneIn(4)) *selector.mutable_start_time() = TimestampOf(start_us);
    if (!OneIn(4)) *selector.mutable_end_time() = TimestampOf(end_us + 1);
    return selector;
  }

 private:
  std::string Worker() { return Pick({"w1", "w2", "w3"}); }

  int64_t Time() {
    int64_t time_us = clock_.now_us();
    if (!times_us_.empty() && OneIn(2)) {
      const size_t recent = std::min<size_t>(times_us_.size(), 40);
      time_us = times_us_.rbegin()[Below(recent)];
      if (!OneIn(4)) time_us += Below(4 * kMinuteUs) - 2 * kMinuteUs;
    } else if (OneIn(12)) {
      time_us += Below(2 * kHourUs);
    } else {
      time_us -= Below(
          Pick({kMinuteUs, kHourUs, 8 * kHourUs, 4 * kDayUs, 20 * kDayUs}));
    }
    if (OneIn(4)) {
      time_us -= time_us % Pick({kMinuteUs, kMinuteUs, kHourUs, kDayUs});
      time_us -= Below(2);
    }
    return times_us_.emplace_back(time_us);
  }

  // Sequences come out of order, and some never.
  void JoinStream(v1::PushRequest& request) {
    request.set_stream_id(Pick({"s1", "s2"}));
    const v1::Source& source = request.source();
    const uint64_t count = sent_[absl::StrCat(
        source.model(), source.run(), source.worker(), request.stream_id())]++;
    request.set_sequence((count ^ 5) + count / 8);
  }

  // Unique, and in no order.
  int64_t Number() { return ++numbers_ * 7919 % 100'003; }

  void AddTrace(v1::PushRequest& request) {
    request.set_step(Number());
    std::vector<OpTime> ops = {{"a", 1 + Below(1000)}, {"b", 1 + Below(1000)}};
    if (OneIn(2)) ops.push_back({absl::StrCat("c", Below(9)), 1 + Below(50)});
    AddOps(ops, request);
    if (request.has_time()) traces_.push_back(request);
  }

  void AddTiming(v1::PushRequest& request) {
    v1::StepTiming& timing = *request.mutable_timings()->add_steps();
    if (!OneIn(6)) timing.set_step(Number());
    timing.set_duration_us(static_cast<double>(1000 + Below(1'000'000)));
    if (!OneIn(3)) timing.set_examples(Below(512));
    if (!OneIn(3)) *timing.mutable_time() = TimestampOf(Time());
  }

  // It stays within the trace's day, so that the two expire together.
  v1::PushRequest TimingOfTrace() {
    const v1::PushRequest trace = traces_.back();
    traces_.pop_back();
    const int64_t traced_us = UsOf(trace.time());
    const int64_t day_us = traced_us - traced_us % kDayUs;
    const int64_t apart_us =
        Pick<int64_t>({0, Below(kMinuteUs), kMinuteUs, kMinuteUs + 1});
    v1::PushRequest request;
    *request.mutable_source() = trace.source();
    AddTiming(request);
    v1::StepTiming& timing = *request.mutable_timings()->mutable_steps(0);
    timing.set_step(trace.step());
    *timing.mutable_time() = TimestampOf(std::clamp(
        traced_us + Pick({-apart_us, apart_us}), day_us, day_us + kDayUs - 1));
    return request;
  }

  std::mt19937_64 random_;
  const TestClock& clock_;
  std::vector<int64_t> times_us_;
  std::vector<v1::PushRequest> files_;
  std::vector<v1::PushRequest> traces_;   // That have no timing yet.
  std::map<std::string, uint64_t> sent_;  // By stream.
  int64_t numbers_ = 0;
};

v1::Outcome OutcomeOf(const Ack& ack) {
  if (ack.should_retry()) return v1::OUTCOME_RETRY;
  if (ack.rejected()) return v1::OUTCOME_REJECTED;
  return ack.duplicate ? v1::OUTCOME_DUPLICATE : v1::OUTCOME_COMMITTED;
}

// How often the rarer things have happened, by name.
using Tally = std::map<std::string, int>;

class Simulation {
 public:
  // One replica for each of `stores`, which lead to the same data.
  Simulation(uint64_t seed, std::vector<std::unique_ptr<Store>> stores,
             bool upsets_clocks, Tally& tally)
      : seed_(seed),
        retention_us_(kRetentionsUs[seed % kRetentionsUs.size()]),
        upsets_clocks_(upsets_clocks),
        tally_(tally),
        stores_(std::move(stores)),
        servers_(stores_.size()),
        replicas_(stores_.size()) {
    for (size_t i = 0; i < stores_.size(); ++i) Start(i);
  }

  void Run(int turns) {
    for (int turn = 0; turn < turns && !testing::Test::HasFailure(); ++turn) {
      SCOPED_TRACE(absl::StrCat("seed ", seed_, ", turn ", turn));
      if (upsets_clocks_) UpsetClocks();
      Act(invent_.Below(replicas_.size()));
      Query(replicas_[invent_.Below(replicas_.size())]->context);
    }
    // Agreement on refusals and empty replies alone would prove nothing.
    if (!testing::Test::HasFailure()) EXPECT_GT(full_answers_, turns / 3);
  }

 private:
  static constexpr std::array<std::optional<int64_t>, 4> kRetentionsUs = {
      std::nullopt, 17 * kDayUs, std::nullopt, 3 * kDayUs + 5 * kHourUs};

  void Start(size_t index, bool confirmed = false) {
    Options options = clock_.Drive({.fold_steps = 3});
    if (index == 0) {
      options.clock = [this] {
        return absl::FromUnixMicros(clock_.now_us() + first_clock_error_us_);
      };
    }
    if (retention_us_) options.retention = absl::Microseconds(*retention_us_);
    if (confirmed)
      options.confirmed_date =
          absl::ToCivilDay(options.clock(), absl::UTCTimeZone());
    replicas_[index].reset();
    replicas_[index] = std::make_unique<Replica>(*stores_[index], options);
    servers_[index] = {.clock_error_us = servers_[index].clock_error_us,
                       .confirmed = confirmed};
    MoveCalendar(index);
  }

  void Restart(size_t index) {
    WaitAndMoveCalendar(index);
    Start(index);
  }

  // A server moves it once a minute.
  void WaitAndMoveCalendar(size_t index) {
    clock_.Advance(kMinuteUs);
    MoveCalendar(index);
  }

  void MoveCalendar(size_t index) {
    EXPECT_EQ(replicas_[index]->upkeep.AdvanceCalendar(), absl::OkStatus());
    ReferenceCalendar::Row found;
    EXPECT_EQ(stores_[index]->Read([&](Transaction& transaction) {
      return transaction.Query(
          "SELECT aged_us, expired_us, minutes_from_us, hours_from_us, "
          "worker_hours_from_us FROM globals",
          {}, [&](const SqlRow& row) {
            found = {row.Int(0), row.Int(1), row.Int(2), row.Int(3),
                     row.Int(4)};
            return absl::OkStatus();
          });
    }),
              absl::OkStatus());
    ReferenceCalendar& calendar = reference_.calendar();
    if (found.aged_us < calendar.time_us()) ++tally_["calendar set back"];
    EXPECT_EQ(calendar.Move(servers_[index], clock_.now_us(),
                            reference_.StepTimesUs(), found),
              "")
        << "at " << clock_.now_us() << ", with a clock off by "
        << servers_[index].clock_error_us;
    // An idle stream is forgotten after 14 days.
    std::erase_if(repeatable_, [&](const auto& sent) {
      return sent.first <= calendar.time_us() - 14 * kDayUs;
    });
  }

  ReferenceCalendar::Now NowOf(size_t index) const {
    return ReferenceCalendar::NowOf(servers_[index], clock_.now_us());
  }

  // Only the first replica's clock goes wrong. The workers' stay right.
  void UpsetClocks() {
    const bool is_wrong = first_clock_error_us_ != 0;
    if (invent_.OneIn(is_wrong ? 20 : 40)) {
      WaitAndMoveCalendar(0);
      first_clock_error_us_ = servers_[0].clock_error_us =
          is_wrong ? 0 : invent_.Pick({kYearUs, kYearUs, -kYearUs});
      if (!is_wrong)
        ++tally_[first_clock_error_us_ > 0 ? "leap ahead" : "leap back"];
      if (invent_.OneIn(2)) Start(0);
    } else if (invent_.OneIn(100)) {
      ++tally_["downtime"];
      WaitAndMoveCalendar(0);
      clock_.Advance(invent_.Below(invent_.Pick({kDayUs, 40 * kDayUs})));
      for (size_t i = 0; i < replicas_.size(); ++i) Start(i);
    } else if (!is_wrong && invent_.OneIn(60) && !HasAgedStepsOfTheFuture()) {
      ++tally_["date confirmed"];
      Start(0, /*confirmed=*/true);
      Start(0);
    }
  }

  // An operator's word would set the calendar back past them, and their lost
  // detail is not marked as gone.
  bool HasAgedStepsOfTheFuture() const {
    const std::set<int64_t> steps_us = reference_.StepTimesUs();
    const auto next = steps_us.lower_bound(clock_.now_us() + kHourUs);
    return next != steps_us.end() &&
           *next < reference_.KeptFromUs(kMinuteUs, false);
  }

  void Settle(size_t index) {
    const int64_t hour = servers_[index].left_at_us / kHourUs;
    WaitAndMoveCalendar(index);
    // A server purges as it starts and on the calendar's hour. Only where
    // clocks disagree can there be something new to purge in between.
    if (upsets_clocks_ && servers_[index].left_at_us / kHourUs == hour)
      Start(index);
    replicas_[index]->Settle();
    reference_.DropExpiredRuns(NowOf(index));
    ExpectNoGarbage();
  }

  static void FoldEachRunAhead(Replica& replica) {
    std::vector<int64_t> ids;
    ASSERT_EQ(replica.context.store.Read([&](Transaction& transaction) {
      ids = ListRunIds(transaction).value();
      return absl::OkStatus();
    }),
              absl::OkStatus());
    for (const int64_t id : ids)
      EXPECT_EQ(FoldAhead(replica.context, id, 0).status(), absl::OkStatus());
  }

  void Act(size_t index) {
    Replica& replica = *replicas_[index];
    const int64_t percent = invent_.Below(100);
    if (percent < 55) {
      Push(index);
    } else if (percent < 70) {
      clock_.Advance(invent_.Below(
          invent_.OneIn(12) ? 25 * kDayUs
                            : invent_.Pick({kMinuteUs / 6, 10 * kMinuteUs,
                                            5 * kHourUs, kDayUs})));
    } else if (percent < 75) {
      FoldEachRunAhead(replica);
    } else if (percent < 82) {
      // As if the server stopped after some transactions.
      int64_t left = invent_.Below(12);
      EXPECT_EQ(replica.upkeep.FoldAll([&] { return left-- > 0; }),
                absl::OkStatus());
    } else if (percent < 89) {
      Settle(index);
    } else if (percent < 92) {
      WaitAndMoveCalendar(index);
    } else if (percent < 95) {
      replica.context.registry.Trim(0);
    } else if (percent < 98) {
      Restart(index);
    } else {
      const std::string model = invent_.Model();
      const std::string run = invent_.OneIn(4) ? "" : invent_.Run();
      EXPECT_EQ(DeletionFacts(replica.context, model, run),
                reference_.Delete(model, run));
    }
  }

  // Several at once, so that they share transactions.
  void Push(size_t index) {
    const ReferenceCalendar::Now now = NowOf(index);
    for (auto& [used_us, request] : repeatable_)
      used_us = std::min(used_us, now.latest_us);
    std::vector<v1::PushRequest> requests;
    for (int64_t count = invent_.Below(5); count >= 0; --count) {
      if (invent_.OneIn(5)) {
        requests.push_back(invent_.File());
      } else if (!repeatable_.empty() && invent_.OneIn(5)) {
        requests.push_back(
            repeatable_[invent_.Below(repeatable_.size())].second);
      } else if (!requests.emplace_back(invent_.Push()).stream_id().empty()) {
        repeatable_.emplace_back(now.latest_us, requests.back());
      }
    }
    const std::vector<Ack> acks = replicas_[index]->PushAll(requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      const v1::Outcome outcome = reference_.Push(requests[i], now);
      EXPECT_EQ(OutcomeOf(acks[i]), outcome)
          << acks[i].status << " for " << requests[i].ShortDebugString();
      if (requests[i].stream_id().starts_with("content:"))
        TallyFile(requests[i], outcome);
    }
  }

  void TallyFile(const v1::PushRequest& file, v1::Outcome outcome) {
    const std::string key = file.SerializeAsString();
    if (outcome == v1::OUTCOME_COMMITTED) {
      if (!files_stored_us_.insert_or_assign(key, clock_.now_us()).second)
        ++tally_["file stored again after its run went"];
    } else if (outcome == v1::OUTCOME_DUPLICATE &&
               clock_.now_us() - files_stored_us_.at(key) > 21 * kDayUs) {
      ++tally_["file known after weeks"];
    }
  }

  void Query(Context& context) {
    const v1::Selector selector = invent_.Selector();
    Compare("table", selector, OpTableFacts(context, selector),
            reference_.OpTable(selector));
    switch (invent_.Below(7)) {
      case 0:
      case 1:
        return Compare("summary", selector, SummaryFacts(context, selector),
                       reference_.Summary(selector));
      case 2:
      case 3:
        return QuerySeries(context, selector);
      case 4:
      case 5:
        return QuerySteps(context, selector);
      default:
        Compare("models", selector, ModelFacts(context), reference_.Models());
        Compare("runs", selector, RunFacts(context, selector),
                reference_.Runs(selector));
        Compare("workers", selector, WorkerFacts(context, selector),
                reference_.Workers(selector));
    }
  }

  void QuerySeries(Context& context, const v1::Selector& selector) {
    v1::GetTimeSeriesRequest request;
    *request.mutable_selector() = selector;
    request.set_metric(
        invent_.Pick({v1::METRIC_STEP_TIME, v1::METRIC_THROUGHPUT,
                      v1::METRIC_BREAKDOWN, v1::METRIC_OP_TIME}));
    if (request.metric() == v1::METRIC_OP_TIME) {
      request.add_ops("a");
      if (invent_.OneIn(2)) request.add_ops("c1");
    }
    // Weeks of minutes that have not aged would be cut to fit in a reply.
    const std::set<int64_t> steps_us = reference_.StepTimesUs();
    const bool is_aged =
        steps_us.empty() || reference_.KeptFromUs(kMinuteUs, false) >
                                *steps_us.rbegin() - 3 * kDayUs;
    request.set_per_worker(is_aged && invent_.OneIn(2));
    request.set_resolution(static_cast<v1::Resolution>(invent_.Below(4)));
    Compare("series", request, TimeSeriesFacts(context, request),
            reference_.TimeSeries(request));
  }

  void QuerySteps(Context& context, const v1::Selector& selector) {
    v1::ListStepsRequest request;
    *request.mutable_selector() = selector;
    request.set_page_size(invent_.Pick({0, 2, 5, 17, 17}));
    request.set_newest_first(invent_.OneIn(2));
    Compare("steps", request, StepFacts(context, request),
            reference_.Steps(selector));
  }

  void Compare(const char* query, const google::protobuf::Message& request,
               const Facts& actual, const Facts& expected) {
    full_answers_ += expected.size() > 8 ? 1 : 0;
    const std::string differences = Differences(actual, expected);
    EXPECT_TRUE(differences.empty())
        << query << " of " << request.ShortDebugString() << " at "
        << clock_.now_us() << ":\n"
        << differences;
  }

  // The store holds on to the text of a statement, so each is kept.
  void ExpectNoRows(const std::string& from) {
    const std::string& sql =
        *statements_.insert("SELECT COUNT(*) FROM " + from).first;
    EXPECT_EQ(RunSql(*stores_[0], sql.c_str()), 0) << sql;
  }

  void ExpectNoGarbage() {
    ExpectNoRows("deleted_runs");
    for (const std::string table :
         {"workers", "backlogs", "chunks", "cost_graphs", "records",
          "calculators", "summaries", "step_blocks", "kept_traces"}) {
      ExpectNoRows(table + " WHERE run_id NOT IN (SELECT id FROM runs)");
    }
    int level = 0;
    for (const int64_t length_us : {kDayUs, kHourUs, kMinuteUs}) {
      const std::string older =
          absl::StrCat(" WHERE level = ", ++level, " AND start_us < ");
      const int64_t kept_us = reference_.KeptFromUs(length_us, false);
      ExpectNoRows(absl::StrCat("calculators", older, kept_us));
      ExpectNoRows(absl::StrCat("summaries", older, kept_us));
      ExpectNoRows(absl::StrCat("calculators", older,
                                reference_.KeptFromUs(length_us, true),
                                " AND worker_id > 0"));
    }
    ExpectNoRows(absl::StrCat("step_blocks WHERE minute_us < ",
                              reference_.KeptFromUs(kHourUs, false)));
    // Every record that waits is in its worker's backlog, and nothing else is.
    ExpectNoRows(
        "(SELECT run_id, worker_id FROM (SELECT run_id, worker_id, weight FROM "
        "backlogs UNION ALL SELECT run_id, worker_id, CASE length(events) WHEN "
        "0 THEN -1 ELSE -8 END FROM records WHERE warmup = 0) AS weights GROUP "
        "BY run_id, worker_id HAVING SUM(weight) <> 0) AS unbalanced");
  }

  const uint64_t seed_;
  const std::optional<int64_t> retention_us_;
  const bool upsets_clocks_;
  Tally& tally_;
  TestClock clock_;  // The true time.
  std::atomic<int64_t> first_clock_error_us_ = 0;
  Inventor invent_{seed_, clock_};
  Reference reference_{retention_us_};
  std::set<std::string> statements_;
  std::vector<std::unique_ptr<Store>> stores_;
  std::vector<ReferenceCalendar::Server> servers_;
  std::vector<std::unique_ptr<Replica>> replicas_;
  std::map<std::string, int64_t> files_stored_us_;  // By request.
  // Requests of live streams, each with a time that its stream was not used
  // before, by any server's account.
  std::vector<std::pair<int64_t, v1::PushRequest>> repeatable_;
  int full_answers_ = 0;
};

TEST(ModelTest, ASeriesOfNoStepsPicksAResolutionThatIsKept) {
  const std::unique_ptr<Store> store = OpenTestStore();
  Replica server(*store, {});
  server.Push(FromText<v1::PushRequest>("source { model: 'm' } graph {}"));
  const auto request = FromText<v1::GetTimeSeriesRequest>(
      "selector { model: 'm' } metric: METRIC_OP_TIME ops: 'a' per_worker: "
      "true");
  EXPECT_EQ(TimeSeriesFacts(server.context, request),
            (Facts{{"error", static_cast<int>(absl::StatusCode::kNotFound)}}));
}

// The parameter is whether clocks leap and servers go down.
class SimulationTest : public testing::TestWithParam<bool> {
 protected:
  void Simulate(std::vector<std::unique_ptr<Store>> stores, int turns) {
    // Each repeat of --gtest_repeat tries new seeds.
    static uint64_t seed = 0;
    Simulation(seed++, std::move(stores), GetParam(), tally_).Run(turns);
  }

  void TearDown() override {
    if (HasFailure()) return;
    std::vector<std::string> events = {"file known after weeks",
                                       "file stored again after its run went"};
    if (GetParam()) {
      events.insert(events.end(),
                    {"leap ahead", "leap back", "downtime", "date confirmed"});
    }
    for (const std::string& event : events)
      EXPECT_GT(tally_[event], 0) << event;
  }

  Tally tally_;
};

INSTANTIATE_TEST_SUITE_P(UpsetClocks, SimulationTest, testing::Bool());

TEST_P(SimulationTest, OneServerOnSqliteAgreesWithTheReference) {
  for (int i = 0; i < 8; ++i) {
    std::vector<std::unique_ptr<Store>> stores;
    stores.push_back(OpenTestStore());
    Simulate(std::move(stores), 400);
  }
  if (!HasFailure()) EXPECT_EQ(tally_["calendar set back"] > 0, GetParam());
}

TEST_P(SimulationTest, TwoReplicasOnPostgresAgreeWithTheReference) {
  for (int i = 0; i < 4; ++i) {
    const std::string url = TestPostgres::Get().NewUrl();
    std::vector<std::unique_ptr<Store>> stores;
    stores.push_back(OpenTestStore(url));
    stores.push_back(OpenTestStore(url));
    Simulate(std::move(stores), 300);
  }
}

}  // namespace
}  // namespace stepscope
