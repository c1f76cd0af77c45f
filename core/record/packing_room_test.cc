// A small profile must not make a packer copy or hash without bound.

#include "core/record/packing_room.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/cost/graph.h"
#include "core/model/step.h"
#include "core/record/step_packer.h"

namespace stepscope {
namespace {

Step StepOf(std::vector<Event> events) {
  return {.lanes = {{.device = "cpu"}}, .events = std::move(events)};
}

// Whether packing is given up, with about 1 MiB to spend.
bool RunsOutOfRoom(Step step, uint32_t max_ops = UINT32_MAX) {
  constexpr size_t kRoomBytes = 1 << 20;
  StepPacker packer;
  packer.StartRequest(PackingRoom(kRoomBytes), max_ops);
  packer.Pack(step, Graph());
  EXPECT_LT(packer.memory_bytes(), 2 * kRoomBytes);
  return packer.room().spent();
}

Step DistinctOps(int count, std::string_view type = "") {
  Step step = StepOf({});
  for (int i = 0; i < count; ++i)
    step.events.push_back({.name = step.Keep(absl::StrCat(i)), .type = type});
  return step;
}

TEST(PackingRoomTest, EventsTakeRoom) {
  EXPECT_FALSE(RunsOutOfRoom(StepOf(std::vector<Event>(3000))));
  EXPECT_TRUE(RunsOutOfRoom(StepOf(std::vector<Event>(5000))));
}

TEST(PackingRoomTest, NewOpsTakeRoomHoweverShortTheirNames) {
  EXPECT_TRUE(RunsOutOfRoom(DistinctOps(3000)));
}

TEST(PackingRoomTest, OpsThatNoRunCouldHoldTakeLittle) {
  EXPECT_FALSE(RunsOutOfRoom(DistinctOps(3000), /*max_ops=*/100));
}

TEST(PackingRoomTest, ASharedNameTakesRoomForEachOp) {
  const std::string type(4000, 't');
  EXPECT_FALSE(RunsOutOfRoom(DistinctOps(500)));
  EXPECT_TRUE(RunsOutOfRoom(DistinctOps(500, type)));
  EXPECT_TRUE(RunsOutOfRoom(DistinctOps(500, type), /*max_ops=*/1));
}

TEST(PackingRoomTest, AnOverlongDeviceTakesRoomInEachStep) {
  const std::string device(100'000, 'd');
  Step step = {.lanes = std::vector<Lane>(100, {.device = device})};
  StepPacker packer;
  packer.StartRequest(PackingRoom(10 * device.size()), UINT32_MAX);
  for (int steps = 1; steps <= 10; ++steps) {
    packer.Pack(step, Graph());
    EXPECT_EQ(packer.room().spent(), steps == 10);
  }
}

TEST(PackingRoomTest, KnownOpsTakeNoMore) {
  Step step = DistinctOps(100);
  StepPacker packer;
  packer.Pack(step, Graph());
  const size_t bytes = packer.memory_bytes();
  packer.StartRequest(PackingRoom(), UINT32_MAX);
  packer.Pack(step, Graph());
  EXPECT_EQ(packer.room().kept_bytes(), 0);
  EXPECT_EQ(packer.memory_bytes(), bytes);
}

TEST(PackingRoomTest, AHugeShapeThatManyEventsShareTakesRoom) {
  constexpr uint32_t kRank = 10'000;
  Step step = StepOf({{.name = "a", .output_count = 1}});
  step.outputs = {{.rank = kRank}};
  step.dims.resize(kRank);
  EXPECT_FALSE(RunsOutOfRoom(step));
  for (int64_t bytes = 1; bytes < 1000; ++bytes)
    step.events.push_back({.name = "a", .output_count = 1, .memory = {bytes}});
  EXPECT_TRUE(RunsOutOfRoom(step));
}

TEST(PackingRoomTest, ALongListOfInputsTakesRoomEachTime) {
  const std::string inputs =
      absl::StrJoin(std::vector<std::string>(1000, "x"), ",");
  const Event sum = {.type = "AddN", .inputs = inputs, .has_memory = true};
  EXPECT_FALSE(RunsOutOfRoom(StepOf({sum})));
  EXPECT_TRUE(RunsOutOfRoom(StepOf(std::vector(1000, sum))));
}

TEST(PackingRoomTest, AllocatorsThatShareALongTaskTakeRoom) {
  const std::string task(4000, 't');
  Step step = StepOf({});
  for (int i = 0; i < 1000; ++i)
    step.allocator_peaks.push_back({task, step.Keep(absl::StrCat(i))});
  EXPECT_TRUE(RunsOutOfRoom(step));
}

}  // namespace
}  // namespace stepscope
