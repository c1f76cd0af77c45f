#include "core/record/measure.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "core/import/stepstats/step_stats.h"
#include "core/record/step_record.h"
#include "core/step/site_table.h"
#include "core/testing/named_step.h"
#include "core/testing/testdata.h"
#include "google/protobuf/json/json.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using Us = std::vector<int64_t>;
using enum OpKind;

constexpr int64_t kNowUs = 1'700'000'000'000'000;
constexpr int64_t kHourUs = kPsPerHour / kPsPerUs;

NamedEvent At(int64_t start_us, int64_t end_us, uint32_t lane = 0,
              OpKind kind = kCompute) {
  return {.start_ps = absl::int128{kNowUs + start_us} * kPsPerUs,
          .duration_ps = (end_us - start_us) * kPsPerUs,
          .lane = lane,
          .kind = kind};
}

StepRecord Measure(const NamedStep& step) {
  SiteTable sites;
  return Measure(step.In(sites));
}

StepRecord Measure(const v1::StepStats& stats) {
  const std::string bytes = stats.SerializeAsString();
  SiteTable sites;
  return Measure(StepStatsImporter(sites).Import({{bytes}}).value());
}

int64_t InUs(Int128 time_ps) {
  return static_cast<int64_t>(time_ps / kPsPerUs);
}

// Step time, then the summed idle time of hosts and of accelerators.
Us StepAndIdle(const StepRecord& record) {
  const StepFigures& figures = record.figures;
  return {InUs(figures.duration_ps), InUs(figures.summed_idle_ps[0]),
          InUs(figures.summed_idle_ps[1])};
}

// Compute, communication, copy, input and idle.
Us Breakdown(const StepRecord& record) {
  Us parts;
  for (const int64_t ps : record.figures.busy_ps) parts.push_back(InUs(ps));
  parts.push_back(InUs(record.figures.idle_ps()));
  return parts;
}

Us SelfTimes(std::vector<NamedEvent> events, bool nests = true) {
  const StepRecord record =
      Measure(NamedStep{.lanes = {{.nests = nests}, {.nests = nests}},
                        .events = std::move(events)});
  Us times;
  for (const Sample& sample : record.samples) {
    times.push_back(InUs(sample.duration_ps - sample.nested_ps));
  }
  return times;
}

TEST(MeasureTest, MeasuresTheGpuExample) {
  v1::StepStats stats;
  CHECK_OK(google::protobuf::json::JsonStringToMessage(
      ReadTestdata("gpu_step.json"), &stats));
  const StepRecord record = Measure(stats);
  EXPECT_EQ(StepAndIdle(record), (Us{1000, 830, 500}));
  EXPECT_EQ(Breakdown(record), (Us{400, 0, 100, 100, 400}));
}

TEST(MeasureTest, AnEmptyStepTakesNoTime) {
  EXPECT_EQ(StepAndIdle(Measure(NamedStep{})), (Us{0, 0, 0}));
  EXPECT_EQ(Breakdown(Measure(NamedStep{.lanes = {{}}})), (Us{0, 0, 0, 0, 0}));
}

TEST(MeasureTest, SelfTimeIsLessTheUnionOfChildren) {
  EXPECT_EQ(SelfTimes({At(20, 30), At(0, 100), At(10, 50), At(60, 70)}),
            (Us{10, 50, 30, 10}));
  // Children that overlap each other count once.
  EXPECT_EQ(SelfTimes({At(0, 100), At(10, 50), At(40, 70)}), (Us{40, 40, 30}));
}

TEST(MeasureTest, AChildMayShareItsParentsEnds) {
  EXPECT_EQ(SelfTimes({At(0, 40), At(0, 100), At(70, 100)}), (Us{40, 30, 30}));
  EXPECT_EQ(SelfTimes({At(0, 9), At(0, 9), At(0, 9)}), (Us{0, 0, 9}));
  EXPECT_EQ(SelfTimes({At(0, 9), At(9, 9), At(9, 12)}), (Us{9, 0, 3}));
}

TEST(MeasureTest, OnlyAnEventWhollyInsideOnANestingLaneIsAChild) {
  EXPECT_EQ(SelfTimes({At(0, 100), At(50, 101)}), (Us{100, 51}));
  EXPECT_EQ(SelfTimes({At(0, 100), At(10, 20, 1)}), (Us{100, 10}));
  EXPECT_EQ(SelfTimes({At(0, 100), At(10, 20)}, /*nests=*/false),
            (Us{100, 10}));
}

TEST(MeasureTest, EachTaskIsOneHostHoweverManyLanesItHas) {
  const StepRecord record = Measure(
      NamedStep{.lanes = {{.device = "cpu:0", .task = "ps"},
                          {.device = "cpu:1", .task = "ps"},
                          {.device = "cpu:0", .task = "worker"},
                          {.device = "cpu:0", .task = "silent"}},
                .events = {At(0, 30), At(20, 40, 1), At(80, 100, 2, kInput)}});
  EXPECT_EQ(StepAndIdle(record), (Us{100, 60 + 80, 0}));
  EXPECT_EQ(Breakdown(record), (Us{40 / 2, 0, 0, 20 / 2, 70}));
}

TEST(MeasureTest, AnAcceleratorWaitsForTheInputOfItsOwnHost) {
  const StepRecord record = Measure(NamedStep{
      .lanes = {{.task = "a"},
                {.task = "b"},
                {.side = Side::kDevice, .device = "a/gpu", .task = "a"},
                {.side = Side::kDevice, .device = "b/gpu", .task = "b"}},
      .events = {At(0, 10), At(0, 50, 1, kInput), At(60, 100, 2),
                 At(30, 50, 3)}});
  EXPECT_EQ(StepAndIdle(record), (Us{100, 90 + 50, 60 + 80}));
  EXPECT_EQ(Breakdown(record), (Us{(40 + 20) / 2, 0, 0, 30 / 2, 55}));
}

TEST(MeasureTest, ComputeHidesTheCommunicationThatItOverlaps) {
  const StepRecord record = Measure(NamedStep{
      .lanes = {{.side = Side::kDevice, .device = "gpu"}, {.device = "gpu"}},
      .events = {At(0, 50), At(30, 70, 0, kCommunication),
                 At(60, 80, 1, kCommunication), At(75, 100, 0, kCopy)}});
  EXPECT_EQ(Breakdown(record), (Us{50, 30, 20, 0, 0}));
  EXPECT_EQ(InUs(record.figures.overlap_ps), 20);
}

TEST(MeasureTest, KeepsTimesFinerThanAMicrosecond) {
  for (const int64_t unit_ps : {int64_t{1}, kPsPerNs, kPsPerUs}) {
    const StepRecord record = Measure(
        NamedStep{.lanes = {{}},
                  .events = {{.start_ps = 7 * unit_ps, .duration_ps = kPsPerUs},
                             {.start_ps = 0, .duration_ps = 0}}});
    EXPECT_EQ(record.unit_ps, unit_ps);
    EXPECT_EQ(record.figures.idle_ps(), 7 * unit_ps);
  }
}

class BrokenClockTest : public testing::Test {
 protected:
  static constexpr std::string_view kCpu = "/device:CPU:0";
  static constexpr std::string_view kStreams = "/device:GPU:0/stream:all";

  // Each record is a start and a duration in microseconds.
  void AddLane(std::string_view device,
               const std::vector<std::pair<int64_t, int64_t>>& records) {
    v1::DeviceStepStats& lane = *stats_.add_dev_stats();
    lane.set_device(device);
    for (const auto& [start_us, duration_us] : records) {
      v1::NodeExecStats& record = *lane.add_node_stats();
      record.set_node_name("op" + std::to_string(lane.node_stats_size()));
      record.set_all_start_micros(start_us);
      record.set_all_end_rel_micros(duration_us);
    }
  }

  v1::StepStats stats_;
};

TEST_F(BrokenClockTest, AStrayRecordKeepsItsDurationButLeavesStepTimeAlone) {
  AddLane(kCpu, {{0, 7},
                 {kNowUs, 10},
                 {kNowUs + 20, 10},
                 {kNowUs + 90, 10},
                 {INT64_MAX, 8}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{100, 70, 0}));
  EXPECT_EQ(record.anomalies[Anomaly::kStrayStart], 2);
  EXPECT_EQ(record.anomalies[Anomaly::kLaneClock], 0);
  EXPECT_EQ(record.samples[0].start_ps, kUnplaced);
  EXPECT_EQ(InUs(record.samples[0].duration_ps), 7);
  EXPECT_EQ(InUs(record.samples[3].start_ps), 90);
}

TEST_F(BrokenClockTest, ARecordStraysOnlyBeyondAnHour) {
  AddLane(kCpu,
          {{kNowUs - kHourUs - 1, 5}, {kNowUs, 5}, {kNowUs + kHourUs, 5}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{kHourUs + 5, kHourUs - 5, 0}));
  EXPECT_EQ(record.anomalies[Anomaly::kStrayStart], 1);
}

TEST_F(BrokenClockTest, OfTwoRecordsTheOneNearTheHostIsRight) {
  AddLane(kCpu, {{kNowUs, 10}, {kNowUs + 90, 10}});
  AddLane(kStreams, {{kNowUs + 20, 30}, {kNowUs + 9 * kHourUs, 5}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{100, 80, 70}));
  EXPECT_EQ(record.anomalies[Anomaly::kStrayStart], 1);
  EXPECT_EQ(record.anomalies[Anomaly::kLaneClock], 0);
}

TEST_F(BrokenClockTest, AFarLaneIsMeasuredOnItsOwnClock) {
  AddLane(kCpu, {{kNowUs, 10}, {kNowUs + 90, 10}});
  AddLane(kStreams, {{5000, 20}, {5030, 10}, {5050, 10}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{100, 80, 20}));
  EXPECT_EQ(Breakdown(record), (Us{40, 0, 0, 0, 60}));
  EXPECT_EQ(record.anomalies[Anomaly::kLaneClock], 1);
  EXPECT_EQ(record.anomalies[Anomaly::kStrayStart], 0);
}

TEST_F(BrokenClockTest, LanesThatAreWrongTogetherShareAClock) {
  AddLane(kCpu, {{kNowUs, 10}});
  AddLane(kStreams, {{5000, 20}});
  AddLane("/device:GPU:0/memcpy", {{5050, 10}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{60, 0, 30}));
  EXPECT_EQ(record.anomalies[Anomaly::kLaneClock], 2);
}

TEST_F(BrokenClockTest, ADurationBelowZeroOrOverADayIsDropped) {
  AddLane(kCpu, {{kNowUs, 10},
                 {kNowUs + 50, -1},
                 {kNowUs + 50, 24 * kHourUs + 1},
                 {kNowUs + 50, INT64_MAX}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{10, 0, 0}));
  EXPECT_EQ(record.anomalies[Anomaly::kNegativeDuration], 1);
  EXPECT_EQ(record.anomalies[Anomaly::kExcessiveDuration], 2);
}

TEST_F(BrokenClockTest, ADayLongRecordIsNoBrokenClock) {
  AddLane(kCpu, {{kNowUs, 10}, {kNowUs + 20, 24 * kHourUs}});
  const StepRecord record = Measure(stats_);
  EXPECT_EQ(StepAndIdle(record), (Us{24 * kHourUs + 20, 10, 0}));
  EXPECT_EQ(record.anomalies.counts, Anomalies().counts);
}

// The reference marks each microsecond of a short step.
using Instants = std::bitset<128>;
using InstantsByKind = std::array<Instants, kOpKinds>;

Instants Any(const InstantsByKind& kinds) {
  return kinds[0] | kinds[1] | kinds[2] | kinds[3];
}

// For steps with one host, whose lanes name no accelerator.
StepFigures Reference(const NamedStep& step) {
  std::array<std::map<std::string_view, InstantsByKind>, 2> sides;
  int64_t first_us = INT64_MAX;
  int64_t last_us = 0;
  for (const NamedEvent& event : step.events) {
    const NamedLane& lane = step.lanes[event.lane];
    const int64_t start_us = InUs(static_cast<Int128>(event.start_ps)) - kNowUs;
    const int64_t end_us = start_us + InUs(event.duration_ps);
    first_us = std::min(first_us, start_us);
    last_us = std::max(last_us, end_us);
    InstantsByKind& kinds = sides[static_cast<int>(lane.side)][lane.device];
    for (int64_t us = start_us; us < end_us; ++us) {
      kinds[static_cast<int>(event.kind)].set(us);
    }
  }
  const auto ps = [](Instants instants) -> int64_t {
    return instants.count() * kPsPerUs;
  };
  StepFigures figures{.duration_ps = (last_us - first_us) * kPsPerUs};
  for (int side = 0; side < 2; ++side) {
    for (const auto& [name, kinds] : sides[side]) {
      figures.summed_idle_ps[side] += figures.duration_ps - ps(Any(kinds));
    }
  }
  auto& [hosts, accelerators] = sides;
  const auto counted = accelerators.empty() ? hosts : accelerators;
  for (auto [name, kinds] : counted) {
    kinds.back() |= hosts[""].back();
    Instants claimed;
    for (int kind = 0; kind < kOpKinds; ++kind) {
      figures.busy_ps[kind] += ps(kinds[kind] & ~claimed) / std::ssize(counted);
      claimed |= kinds[kind];
    }
    figures.overlap_ps += ps(kinds[0] & kinds[1]) / std::ssize(counted);
  }
  return figures;
}

TEST(MeasureTest, AgreesWithCountingEachMicrosecond) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 1000; ++trial) {
    NamedStep step{.lanes = {{.nests = true},
                             {},
                             {.side = Side::kDevice, .device = "gpu:0"},
                             {.side = Side::kDevice, .device = "gpu:0"},
                             {.side = Side::kDevice, .device = "gpu:1"}}};
    const size_t lanes = 1 + random() % step.lanes.size();
    step.events.resize(1 + random() % 24);
    for (NamedEvent& event : step.events) {
      const auto start_us = static_cast<int64_t>(random() % 90);
      const auto end_us = start_us + static_cast<int64_t>(random() % 30);
      event = At(start_us, end_us, random() % lanes,
                 static_cast<OpKind>(random() % kOpKinds));
    }
    const StepRecord actual = Measure(step);
    const StepRecord expected{.figures = Reference(step)};
    ASSERT_EQ(StepAndIdle(actual), StepAndIdle(expected)) << trial;
    ASSERT_EQ(actual.figures.busy_ps, expected.figures.busy_ps) << trial;
    ASSERT_EQ(actual.figures.overlap_ps, expected.figures.overlap_ps) << trial;
    for (const Sample& sample : actual.samples) {
      ASSERT_LE(sample.nested_ps, sample.duration_ps) << trial;
    }
  }
}

}  // namespace
}  // namespace stepscope
