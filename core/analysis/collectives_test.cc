#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "core/analysis/collective_table.h"
#include "core/analysis/late_ranks.h"
#include "core/analysis/matched_step.h"
#include "core/analysis/stragglers.h"
#include "core/model/op.h"
#include "core/record/timing.h"
#include "core/stats/step_summary.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

using Call = StepCollectives::Call;

// A synchronous job: each rank computes, and then all meet in a collective.
struct Job {
  size_t ranks = 4;
  size_t collectives = 12;
  // Standard deviations of a rank's pace: for good, in a step, and between two
  // collectives.
  double lasting = 0.01;
  double by_step = 0;
  double by_stretch = 0.1;
  int64_t end_jitter_ns = 0;
  bool has_sequences = false;
  // Of rank 1.
  double slowdown = 0;
  StepSummary timings = {};  // Of each rank.
};

struct Truth {
  int64_t transfer_ns = 0;
  size_t last = 0;
  std::vector<int64_t> waits_ns;
};

class Simulation {
 public:
  Simulation(const Job& job, uint64_t seed) : job_(job), random_(seed) {
    for (size_t rank = 0; rank < job.ranks; ++rank)
      paces_.push_back(Factor(job.lasting));
  }

  // Each rank's times are on a clock of its own.
  std::vector<RankStep> Step(std::vector<Truth>& truths) {
    std::vector<RankStep> ranks(job_.ranks);
    std::vector<double> paces;
    std::vector<int64_t> own_ns(job_.ranks);
    skews_ns.clear();
    for (size_t rank = 0; rank < job_.ranks; ++rank) {
      ranks[rank] = {
          .worker = rank,
          .collectives = {
              .groups = {{1, static_cast<uint32_t>(job_.ranks), "dp"}}}};
      paces.push_back(paces_[rank] * Factor(job_.by_step) *
                      (rank == 1 ? 1 + job_.slowdown : 1));
      skews_ns.push_back(Between(-50'000'000, 50'000'000));
    }
    int64_t now_ns = 0;
    for (size_t i = 0; i < job_.collectives; ++i) {
      std::vector<int64_t> starts_ns;
      for (size_t rank = 0; rank < job_.ranks; ++rank) {
        const int64_t work_ns =
            std::llround(1e6 * paces[rank] * Factor(job_.by_stretch));
        own_ns[rank] += work_ns;
        starts_ns.push_back(now_ns + work_ns);
      }
      const auto last = std::ranges::max_element(starts_ns);
      Truth& truth = truths.emplace_back(Between(150'000, 250'000),
                                         last - starts_ns.begin());
      now_ns = *last + truth.transfer_ns;
      for (size_t rank = 0; rank < job_.ranks; ++rank) {
        truth.waits_ns.push_back(*last - starts_ns[rank]);
        ranks[rank].collectives.calls.push_back(
            {.sequence = job_.has_sequences ? i : StepCollectives::kUnknown,
             .bytes = 1 << 20,
             .start_ns = starts_ns[rank] + skews_ns[rank],
             .duration_ns =
                 now_ns - starts_ns[rank] + Between(0, job_.end_jitter_ns),
             .kind = CollectiveKind::kAllReduce});
      }
    }
    for (size_t rank = 0; rank < job_.ranks; ++rank) {
      StepFigures& figures = ranks[rank].figures;
      figures.duration_ps = now_ns * kPsPerNs;
      figures.busy_ps[static_cast<size_t>(OpKind::kCompute)] =
          own_ns[rank] * kPsPerNs;
      figures.busy_ps[static_cast<size_t>(OpKind::kCommunication)] =
          (now_ns - own_ns[rank]) * kPsPerNs;
    }
    return ranks;
  }

  int64_t Between(int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random_);
  }
  void SlowDown(double slowdown) { job_.slowdown = slowdown; }

  std::vector<int64_t> skews_ns;

 private:
  double Factor(double deviation) {
    return std::exp(deviation * normal_(random_));
  }

  Job job_;
  std::mt19937_64 random_;
  std::normal_distribution<double> normal_;
  std::vector<double> paces_;
};

// Loses a few events, and gives the collectives that all ranks still have.
std::vector<Truth> LoseEvents(int losses, Simulation& simulation,
                              std::vector<RankStep>& ranks,
                              std::vector<Truth> truths) {
  absl::btree_set<std::pair<size_t, size_t>, std::greater<>> lost;
  for (int i = 0; i < losses; ++i) {
    lost.emplace(simulation.Between(0, std::ssize(truths) - 1),
                 simulation.Between(0, std::ssize(ranks) - 1));
  }
  for (const auto& [index, rank] : lost) {
    std::vector<Call>& calls = ranks[rank].collectives.calls;
    calls.erase(calls.begin() + static_cast<int64_t>(index));
    truths[index].waits_ns.clear();
  }
  std::erase_if(truths,
                [](const Truth& truth) { return truth.waits_ns.empty(); });
  return truths;
}

void ExpectTruth(const MatchedStep& step, std::span<const Truth> truths,
                 double tolerance_us) {
  std::vector<MatchedStep::Match> matches = step.matches;
  std::erase_if(matches, [](const auto& match) { return !match.transfer_us; });
  ASSERT_EQ(matches.size(), truths.size());
  std::vector<double> waits_us(step.ranks.size());
  for (size_t i = 0; i < truths.size(); ++i) {
    EXPECT_NEAR(*matches[i].transfer_us,
                static_cast<double>(truths[i].transfer_ns) / 1000,
                tolerance_us);
    if (tolerance_us < 0.01 && matches[i].last_worker != MatchedStep::kNobody) {
      EXPECT_EQ(matches[i].last_worker, truths[i].last);
    }
    for (size_t rank = 0; rank < waits_us.size(); ++rank)
      waits_us[rank] += static_cast<double>(truths[i].waits_ns[rank]) / 1000;
  }
  for (size_t rank = 0; rank < waits_us.size(); ++rank) {
    EXPECT_NEAR(step.ranks[rank].waiting_us, waits_us[rank],
                tolerance_us * static_cast<double>(truths.size()));
  }
}

TEST(MatchedStepTest, GivesTheTruthWithSkewedClocksAndLostEvents) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation({.ranks = 2 + seed % 7,
                           .collectives = 10 + seed % 31,
                           .has_sequences = seed % 3 == 0},
                          seed);
    std::vector<Truth> truths;
    std::vector<RankStep> ranks = simulation.Step(truths);
    truths = LoseEvents(static_cast<int>(seed % 4), simulation, ranks,
                        std::move(truths));
    const MatchedStep step = MatchedStep::Of(ranks, {});
    ExpectTruth(step, truths, 1e-6);
    for (size_t rank = 0; rank < ranks.size(); ++rank)
      EXPECT_EQ(step.ranks[rank].shift_ns,
                simulation.skews_ns[0] - simulation.skews_ns[rank]);
    if (HasFailure()) return;
  }
}

TEST(MatchedStepTest, BearsRanksThatLeaveALittleApart) {
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    SCOPED_TRACE(seed);
    Simulation simulation({.collectives = 20, .end_jitter_ns = 10'000}, seed);
    std::vector<Truth> truths;
    std::vector<RankStep> ranks = simulation.Step(truths);
    truths = LoseEvents(static_cast<int>(seed % 2), simulation, ranks,
                        std::move(truths));
    ExpectTruth(MatchedStep::Of(ranks, {}), truths, 10);
    if (HasFailure()) return;
  }
}

TEST(MatchedStepTest, DoesNotSplitAStepThatARankHasYetToSend) {
  std::vector<Truth> truths;
  std::vector<RankStep> ranks = Simulation({}, 1).Step(truths);
  GroupWorkers expected;
  CountGroupWorkers(ranks, expected);
  ranks.pop_back();
  const MatchedStep step = MatchedStep::Of(ranks, expected);
  EXPECT_EQ(step.matches.size(), truths.size());
  EXPECT_FALSE(CollectiveSplit::Of({&step, 1}));
}

Job Timed(Job job) {
  Simulation simulation(job, /*seed=*/0);
  for (int i = 0; i < 200; ++i) {
    std::vector<Truth> truths;
    job.timings.Add(
        Timing{.duration_ps = simulation.Step(truths)[0].figures.duration_ps});
  }
  return job;
}

// The whole search, by averages and by collectives. Rank 1 is slower by
// `slowdown` from the step `slow_from` on.
v1::FindStragglersResponse Search(const Job& job, size_t steps, uint64_t seed,
                                  double slowdown = 0, size_t slow_from = 0) {
  Simulation simulation(job, seed);
  std::vector<std::string> names(job.ranks);
  std::vector<WorkerSteps> workers(job.ranks);
  std::vector<MatchedStep> matched;
  for (size_t i = 0; i < steps; ++i) {
    if (i == slow_from) simulation.SlowDown(slowdown);
    std::vector<Truth> truths;
    const std::vector<RankStep> ranks = simulation.Step(truths);
    matched.push_back(MatchedStep::Of(ranks, {}));
    matched.back().number = i;
    for (const RankStep& rank : ranks) {
      workers[rank.worker].name = names[rank.worker] =
          absl::StrCat("rank-", rank.worker);
      workers[rank.worker].summary.Add(static_cast<int64_t>(i), rank.figures);
    }
  }
  for (WorkerSteps& worker : workers) worker.summary.Merge(job.timings);
  const v1::FindShiftsResponse no_shifts;
  const auto late =
      FindLateRanks({matched, workers, "", 0.05, [&] { return &no_shifts; }});
  auto search = StragglerSearch::For({});
  CHECK_OK(search->AddRun(
      "run", workers, [](std::span<const size_t>) { return Aggregate(); },
      *late));
  return search->Finish();
}

void ExpectFewAlarms(const Job& job, size_t steps, int most_percent) {
  const int trials = job.ranks * steps < 20 ? 2000 : 500;
  int alarms = 0;
  for (int seed = 0; seed < trials; ++seed)
    alarms += Search(job, steps, seed).stragglers().empty() ? 0 : 1;
  const std::string name =
      absl::StrCat(job.ranks, " ranks, ", steps, " steps that vary by ",
                   job.by_step, ", ", job.timings.timed_steps(), " timed");
  testing::Test::RecordProperty(name, absl::StrCat(alarms, " of ", trials));
  EXPECT_LE(100 * alarms, most_percent * trials) << name;
}

TEST(LateRankTest, SeldomAccusesAnyoneInAHealthyJob) {
  for (const size_t ranks : {2, 3, 4, 16}) {
    for (const size_t steps : {1, 2, 3, 4, 8, 30}) {
      for (const double by_step : {0.0, 0.1})
        ExpectFewAlarms({.ranks = ranks, .collectives = 6, .by_step = by_step},
                        steps, /*most_percent=*/1);
    }
  }
}

TEST(LateRankTest, SeldomAccusesAnyoneInANoisyJob) {
  for (const size_t ranks : {2, 3, 4, 16}) {
    for (const double by_step : {0.2, 0.5}) {
      const Job job = {.ranks = ranks, .collectives = 6, .by_step = by_step};
      const Job timed = Timed(job);
      for (const size_t steps : {1, 2, 3, 8}) {
        ExpectFewAlarms(timed, steps, /*most_percent=*/2);
        ExpectFewAlarms(job, steps, /*most_percent=*/by_step < 0.5 ? 3 : 6);
      }
    }
  }
}

// In 200 trials.
int CountNamed(const Job& job, size_t steps) {
  int named = 0;
  for (int seed = 0; seed < 200; ++seed) {
    const auto reply = Search(job, steps, seed, job.slowdown);
    named +=
        reply.stragglers_size() == 1 && reply.stragglers(0).worker() == "rank-1"
            ? 1
            : 0;
  }
  return named;
}

TEST(LateRankTest, NamesARankThatIsLastInNearlyAllOfAFewSteps) {
  const Job job = {.by_stretch = 0.05, .slowdown = 0.5};
  EXPECT_GE(CountNamed(job, /*steps=*/2), 190);
  EXPECT_GE(CountNamed(job, /*steps=*/3), 190);
  // In one step, only the peers show the noise.
  EXPECT_GE(CountNamed({.by_stretch = 0.05, .slowdown = 1}, /*steps=*/1), 190);
  EXPECT_GE(CountNamed({.ranks = 8, .by_stretch = 0.05, .slowdown = 0.5},
                       /*steps=*/1),
            190);
}

TEST(LateRankTest, NamesASlowRankOfANoisyJobThatIsTimed) {
  const Job job = Timed({.by_step = 0.2, .slowdown = 1});
  EXPECT_GE(CountNamed(job, /*steps=*/5), 190);
}

TEST(LateRankTest, NamesARankThatTurnsSlowWithSinceWhen) {
  const auto reply = Search({.by_stretch = 0.02}, /*steps=*/204, /*seed=*/1,
                            /*slowdown=*/0.5, /*slow_from=*/200);
  ASSERT_EQ(reply.stragglers_size(), 1);
  const v1::Straggler& straggler = reply.stragglers(0);
  EXPECT_EQ(straggler.worker(), "rank-1");
  EXPECT_EQ(straggler.since_step(), 200);
  EXPECT_EQ(straggler.last_count(), 48);
  EXPECT_NEAR(straggler.slowdown(), 0.5, 0.05);
  // Twelve times a millisecond of work and 200 us of transfer.
  EXPECT_NEAR(straggler.step_at_pace_us(), 14'400, 700);
}

}  // namespace

}  // namespace stepscope
