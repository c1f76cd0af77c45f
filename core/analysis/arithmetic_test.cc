// Tests the parts that need no aggregate. tests/e2e/diagnosis_test.py has whole
// jobs, and tests/evaluation the rates of error.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <numbers>
#include <random>
#include <utility>
#include <vector>

#include "core/analysis/change.h"
#include "core/analysis/change_points.h"
#include "core/analysis/gate.h"
#include "core/analysis/peer_scores.h"
#include "core/analysis/step_series.h"
#include "core/analysis/stopped_workers.h"
#include "core/analysis/student.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

TEST(StudentTest, AgreesWithClosedFormsAndPrintedTables) {
  EXPECT_NEAR(StudentTail(3, 1), 0.5 - std::atan(3) / std::numbers::pi, 1e-15);
  EXPECT_NEAR(StudentTail(3, 2), 0.5 - 3 / (2 * std::sqrt(11)), 1e-15);
  EXPECT_NEAR(StudentTail(-3, 7), 1 - StudentTail(3, 7), 1e-15);
  EXPECT_NEAR(StudentCritical95(1), 12.706, 1e-3);
  EXPECT_NEAR(StudentCritical95(5.9), 2.571, 1e-3);
  EXPECT_NEAR(StudentCritical95(1e9), 1.968, 1e-3);
  EXPECT_NEAR(StudentCritical(0.0005, 10), 4.587, 1e-3);
}

TEST(ChangeTest, GivesWelchsInterval) {
  // Each side's squared error is 1,000,000 / 4, on 8 degrees of freedom in all.
  const v1::TimeChange change = TimeChangeOf({10e3, 1e6, 5}, {12e3, 1e6, 5});
  const double margin_us = 2.306 * std::sqrt(500e3);
  EXPECT_NEAR(change.change_low_us(), 2000 - margin_us, 0.1);
  EXPECT_NEAR(change.change_high_us(), 2000 + margin_us, 0.1);
  EXPECT_EQ(change.relative_change(), 0.2);
  EXPECT_EQ(change.verdict(), v1::VERDICT_INCREASED);
}

TEST(ChangeTest, ClaimsNothingFromOneStepOrFromRounding) {
  const v1::TimeChange single = TimeChangeOf({0, 0, 1}, {900, 0, 50});
  EXPECT_FALSE(single.has_change_low_us() || single.has_relative_change());
  EXPECT_EQ(single.verdict(), v1::VERDICT_UNSPECIFIED);
  EXPECT_EQ(TimeChangeOf({1, 0, 2}, {2, 0, 2}).verdict(),
            v1::VERDICT_WITHIN_NOISE);
}

TEST(GateTest, TellsOnlyWithEnoughSteps) {
  const auto result = [](double new_us, uint64_t samples) {
    return JudgeGate({1000, 1e4, samples}, {new_us, 1e4, samples}, 0.05)
        .result();
  };
  EXPECT_EQ(result(1100, 1000), v1::GATE_RESULT_FAILED);
  EXPECT_EQ(result(1030, 1000), v1::GATE_RESULT_PASSED);
  EXPECT_EQ(result(500, 5), v1::GATE_RESULT_PASSED);
  EXPECT_EQ(result(1150, 5), v1::GATE_RESULT_INCONCLUSIVE);
  EXPECT_EQ(result(1000, 5), v1::GATE_RESULT_INCONCLUSIVE);
  EXPECT_EQ(result(9000, 2), v1::GATE_RESULT_INCONCLUSIVE);
  EXPECT_EQ(result(0, 1000), v1::GATE_RESULT_INCONCLUSIVE);
}

// Of the slowest worker. Each list is one worker's step times in milliseconds.
PeerScore Slowest(const std::vector<std::vector<int64_t>>& steps_ms) {
  std::vector<WorkerSteps> workers;
  std::vector<size_t> group;
  for (const std::vector<int64_t>& own : steps_ms) {
    group.push_back(workers.size());
    StepSummary& summary = workers.emplace_back().summary;
    for (const int64_t ms : own)
      summary.Add(0, {.duration_ps = ms * 1000 * kPsPerUs});
  }
  return ScorePeers(workers, group, 0.01).back();
}

TEST(PeerScoresTest, FindsOnlyALargeEffectInTwoSteps) {
  EXPECT_LT(Slowest({{10, 13}, {33, 28}}).chance, 0.001);
  EXPECT_GT(Slowest({{10, 13}, {15, 14}}).chance, 0.01);
  EXPECT_FALSE(Slowest({{10, 13}, {90}}).score);
}

TEST(PeerScoresTest, ComparesWithTheMedianOfTheOthers) {
  EXPECT_EQ(Slowest({{10}, {40}, {11}, {13}, {50}}).peer_time_us, 12'000);
  EXPECT_FALSE(Slowest({{0, 0}, {5, 5}}).peer_time_us);
}

TEST(PeerScoresTest, OneStallNeitherAccusesAWorkerNorHidesAnother) {
  std::vector<std::vector<int64_t>> steps(8, std::vector<int64_t>(50, 100));
  steps[0][7] = 1100;
  EXPECT_GT(Slowest(steps).chance, 0.05);
  std::ranges::fill(steps[1], 125);
  EXPECT_EQ(Slowest(steps).worker, 1);
  EXPECT_LT(Slowest(steps).chance, 1e-9);
}

// So many steps at each level, with 3% of noise.
std::vector<double> Series(std::initializer_list<std::pair<int, double>> runs) {
  std::mt19937_64 random(1);
  std::vector<double> series;
  for (const auto& [count, level] : runs) {
    for (int i = 0; i < count; ++i)
      series.push_back(level * std::normal_distribution(1.0, 0.03)(random));
  }
  return series;
}

std::vector<size_t> Ends(const std::vector<double>& series,
                         double min_shift = 0.05) {
  std::vector<size_t> ends;
  for (const Plateau& plateau : FindPlateaus(series, min_shift))
    ends.push_back(plateau.end);
  return ends;
}

TEST(ChangePointsTest, FindsEachOfSeveralShifts) {
  EXPECT_EQ(Ends(Series({{300, 100}, {40, 150}, {500, 100}, {15, 70}})),
            (std::vector<size_t>{300, 340, 840, 855}));
}

TEST(ChangePointsTest, SlowStepsAtRandomMakeNoLevels) {
  int shifted = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::bernoulli_distribution is_slow(seed % 2 == 0 ? 0.25 : 0.5);
    std::normal_distribution<double> noise(1, 0.02);
    std::vector<double> series(400);
    for (double& duration_us : series)
      duration_us = (is_slow(random) ? 240 : 100) * noise(random);
    shifted += Ends(series).size() > 1 ? 1 : 0;
  }
  EXPECT_LE(shifted, 4);
}

TEST(ChangePointsTest, IgnoresStallsAndSmallShifts) {
  std::vector<double> series = Series({{3, 900}, {497, 100}, {500, 103}});
  for (size_t i = 700; i < series.size(); i += 100) series[i] = 50'000;
  EXPECT_EQ(Ends(series), std::vector<size_t>{1000});
  EXPECT_EQ(Ends(series, 0.02).size(), 2);
  // This many are no longer stalls: the run takes 26 times as long.
  for (size_t i = 700; i < series.size(); i += 20) series[i] = 50'000;
  EXPECT_EQ(Ends(series), (std::vector<size_t>{700, 1000}));
}

TEST(ChangePointsTest, TakesSeriesWithoutNoiseOrTime) {
  std::vector<double> series(40, 0);
  EXPECT_EQ(Ends(series, 0), std::vector<size_t>{40});
  std::fill(series.begin() + 25, series.end(), 7);
  EXPECT_EQ(Ends(series), (std::vector<size_t>{25, 40}));
}

TEST(StepSeriesTest, JoinsSharedStepsAndKeepsARestartApart) {
  const std::vector<SeriesStep> steps =
      JoinWorkers({{{30, 1, 500}, {10, 1, 100}, {20, 2, 200}},
                   {{9, 1, 120}, {21, 2, 220}, {31, 1, 520}}});
  std::vector<std::pair<int64_t, double>> found;
  found.reserve(steps.size());
  for (const SeriesStep& step : steps)
    found.emplace_back(step.time_us, step.duration_us);
  EXPECT_EQ(found, (decltype(found){{9, 110}, {20, 210}, {30, 510}}));
}

TEST(StoppedWorkersTest, JudgesEachByItsOwnPace) {
  constexpr int64_t kSecond = 1'000'000;
  const std::vector<WorkerLife> workers = {
      {"live", 0, 1000 * kSecond, 1001, 1000},
      {"dead", 0, 900 * kSecond, 901, 900},
      {"seldom", 0, 900 * kSecond, 10, 9},
      {"pushed first", 900 * kSecond, 901 * kSecond, 1001, 1000}};
  const std::vector<v1::StoppedWorker> stopped =
      FindStoppedWorkers("run", workers, INT64_MAX);
  ASSERT_EQ(stopped.size(), 1);
  EXPECT_EQ(stopped[0].worker(), "dead");
  EXPECT_EQ(stopped[0].behind_us(), 100 * kSecond);
  EXPECT_TRUE(FindStoppedWorkers("run", workers, 905 * kSecond).empty());
}

}  // namespace
}  // namespace stepscope
