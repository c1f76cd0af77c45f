#include "core/record/kept_steps.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace stepscope {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int64_t kPsPerMs = 1'000'000'000;
constexpr uint64_t kBytes = 100;

// A run whose traces are folded now and then.
class KeptStepsTest : public testing::Test {
 protected:
  // Steps are a second apart, unless a time is given.
  TracedStep& Push(int64_t number, double duration_ms, int64_t worker = 1,
                   int64_t time_s = -1) {
    const auto duration_ps = static_cast<int64_t>(duration_ms * kPsPerMs);
    return waiting_.emplace_back(
        TracedStep{.number = number,
                   .workers = {{worker, serial_++,
                                (time_s < 0 ? number : time_s) * 1'000'000,
                                duration_ps, duration_ps, kBytes}}});
  }

  void Fold() {
    kept_ = ChooseKeptSteps(std::move(kept_), std::exchange(waiting_, {}),
                            limits_, durations_);
    for (TracedStep& step : kept_)
      std::erase_if(step.workers,
                    [](const WorkerTrace& trace) { return !trace.is_kept; });
    std::erase_if(kept_,
                  [](const TracedStep& step) { return step.reasons == 0; });
  }

  std::vector<int64_t> Numbers(TracedStep::Reason reason) const {
    std::vector<int64_t> numbers;
    for (const TracedStep& step : kept_) {
      if (step.Has(reason)) numbers.push_back(step.number.value_or(-1));
    }
    return numbers;
  }

  // NOLINTBEGIN(misc-non-private-member-variables-in-classes)
  KeptStepLimits limits_ = {.bytes = 1 << 20};
  std::vector<TracedStep> kept_;
  DurationCounts durations_;
  // NOLINTEND(misc-non-private-member-variables-in-classes)

 private:
  std::vector<TracedStep> waiting_;
  int64_t serial_ = 0;
};

TEST_F(KeptStepsTest, EachSideOfAShiftKeepsAStepThroughNoiseAndStalls) {
  constexpr double kLevelsMs[] = {100, 130, 100, 170};
  for (int seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    kept_.clear();
    durations_ = {};
    std::mt19937 dice(seed);
    std::lognormal_distribution<double> noise(0, 0.03);
    const int64_t lengths[] = {400, 12, 150, 6};
    std::vector<std::pair<int64_t, int64_t>> stretches;
    int64_t number = 0;
    std::pair<double, int64_t> slowest;
    for (size_t level = 0; level < 4; ++level) {
      stretches.emplace_back(number, number + lengths[level]);
      for (; number < stretches.back().second; ++number) {
        const double stall = dice() % 40 == 0 ? 5 : 1;
        const double duration_ms = kLevelsMs[level] * noise(dice) * stall;
        slowest = std::max(slowest, {duration_ms, number});
        Push(number, duration_ms);
        if (dice() % 7 == 0) Fold();
      }
    }
    Fold();

    EXPECT_LE(kept_.size(), 8 + 3);  // Levels; newest, typical and slowest.
    EXPECT_THAT(Numbers(TracedStep::kNewest), ElementsAre(number - 1));
    EXPECT_THAT(Numbers(TracedStep::kSlowest), ElementsAre(slowest.second));
    const auto is_about = [](const TracedStep& step, double duration_ms) {
      return std::abs(static_cast<double>(step.duration_ps()) / kPsPerMs /
                          duration_ms -
                      1) < 0.1;
    };
    for (size_t level = 0; level < 4; ++level) {
      EXPECT_TRUE(std::ranges::any_of(kept_, [&](const TracedStep& step) {
        return step.number >= stretches[level].first &&
               step.number < stretches[level].second &&
               is_about(step, kLevelsMs[level]);
      })) << level;
    }
    EXPECT_TRUE(std::ranges::any_of(kept_, [&](const TracedStep& step) {
      return step.Has(TracedStep::kTypical) && is_about(step, 100);
    }));
  }
}

TEST_F(KeptStepsTest, RanksThatArePushedInTurnJoinTheSameSteps) {
  for (int64_t worker = 1; worker <= 3; ++worker) {
    for (int64_t number = 0; number < 40; ++number) {
      Push(number, number == 7 ? 300 : 100, worker, /*time_s=*/60 * worker);
      if (number % 9 == 0) Fold();
    }
  }
  Fold();
  EXPECT_THAT(Numbers(TracedStep::kNewest), ElementsAre(39));
  EXPECT_THAT(Numbers(TracedStep::kSlowest), ElementsAre(7));
  for (const TracedStep& step : kept_) EXPECT_EQ(step.workers.size(), 3);
}

TEST_F(KeptStepsTest, AfterARestartLowerNumbersAreTheNewest) {
  for (int64_t number = 0; number < 20; ++number) Push(number, 100);
  Fold();
  for (int64_t number = 0; number < 5; ++number)
    Push(number, 100, 1, 100 + number);
  Fold();
  EXPECT_THAT(Numbers(TracedStep::kNewest), ElementsAre(4));
  for (const TracedStep& step : kept_) EXPECT_EQ(step.workers.size(), 1);
}

TEST_F(KeptStepsTest, ALargeJobKeepsItsSuspectAndSomePeersButAllOfACapture) {
  for (int64_t worker = 1; worker <= 100; ++worker) {
    if (WorkerTrace& trace = Push(1, 100, worker).workers[0]; worker != 77)
      trace.own_ps /= 2;
    Push(2, 200, worker).capture_id = 1;
  }
  Fold();
  ASSERT_EQ(kept_.size(), 2);
  EXPECT_EQ(kept_[0].workers.size(), KeptStepLimits::kWorkers);
  EXPECT_EQ(kept_[0].workers[0].worker_id, 77);
  EXPECT_EQ(kept_[1].workers.size(), 100);
  EXPECT_THAT(Numbers(TracedStep::kSlowest), ElementsAre(1));
}

TEST_F(KeptStepsTest, TheTypicalStepIsTheMedianAlsoOfAFewUnevenOnes) {
  for (int64_t number = 0;
       const double duration_ms : {45, 116, 1000, 900, 1100}) {
    Push(number++, duration_ms);
  }
  Fold();
  EXPECT_THAT(Numbers(TracedStep::kTypical), ElementsAre(3));
}

TEST_F(KeptStepsTest, ALargeJobsSecondAttemptAtAStepIsAnotherStep) {
  for (const int64_t time_s : {0, 480}) {
    for (int64_t worker = 1; worker <= 24; ++worker)
      Push(5, time_s == 0 && worker == 20 ? 200 : 100, worker, time_s);
    Fold();
  }
  ASSERT_EQ(kept_.size(), 2);
  EXPECT_EQ(kept_[0].workers[0].worker_id, 20);
  for (const WorkerTrace& trace : kept_[0].workers) EXPECT_EQ(trace.time_us, 0);
}

TEST_F(KeptStepsTest, KeepsWithinItsBytesAndAge) {
  limits_.bytes = 3 * kBytes;
  for (int64_t number = 0; number < 60; ++number) {
    for (const int64_t worker : {1, 2})
      Push(number, number < 40 ? 100 : 10.0 * static_cast<double>(number),
           worker);
  }
  Fold();
  ASSERT_EQ(kept_.size(), 2);
  EXPECT_TRUE(kept_[0].Has(TracedStep::kTypical));
  EXPECT_EQ(kept_[0].workers.size() + kept_[1].workers.size(), 3);

  limits_.from_us = 60'000'000;
  Fold();
  EXPECT_THAT(kept_, IsEmpty());
}

}  // namespace
}  // namespace stepscope
