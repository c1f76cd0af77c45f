// A small profile must not make a packer copy or hash without bound.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>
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

TEST(PackerRoomTest, StopsCopyingNamesOnceItsRoomIsUsed) {
  const std::string type(1000, 't');
  Step step = StepOf({{.name = "a", .type = type},
                      {.name = "b", .type = type},
                      {.name = "c", .type = type}});
  StepPacker roomy;
  roomy.set_name_room_bytes(3100);
  EXPECT_EQ(roomy.Pack(step, Graph()).ops[2].type, type);
  EXPECT_FALSE(roomy.out_of_room());
  StepPacker cramped;
  cramped.set_name_room_bytes(1500);
  cramped.Pack(step, Graph());
  EXPECT_TRUE(cramped.out_of_room());
  EXPECT_LT(cramped.memory_bytes(), roomy.memory_bytes() - type.size());
}

// Whether packing is given up, with about 1 MiB to spend.
bool RunsOutOfRoom(Step step) {
  constexpr size_t kRoomBytes = 1 << 20;
  StepPacker packer;
  packer.set_name_room_bytes(kRoomBytes);
  packer.Pack(step, Graph());
  EXPECT_LT(packer.memory_bytes(), 2 * kRoomBytes);
  return packer.out_of_room();
}

TEST(PackerRoomTest, AHugeShapeThatManyEventsShareTakesRoom) {
  constexpr uint32_t kRank = 10'000;
  Step step = StepOf({{.name = "a", .output_count = 1}});
  step.outputs = {{.rank = kRank}};
  step.dims.resize(kRank);
  EXPECT_FALSE(RunsOutOfRoom(step));
  for (int64_t bytes = 1; bytes < 1000; ++bytes)
    step.events.push_back({.name = "a", .output_count = 1, .memory = {bytes}});
  EXPECT_TRUE(RunsOutOfRoom(step));
}

TEST(PackerRoomTest, ALongListOfInputsTakesRoomEachTime) {
  const std::string inputs =
      absl::StrJoin(std::vector<std::string>(1000, "x"), ",");
  const Event sum = {.type = "AddN", .inputs = inputs, .has_memory = true};
  EXPECT_FALSE(RunsOutOfRoom(StepOf({sum})));
  EXPECT_TRUE(RunsOutOfRoom(StepOf(std::vector(1000, sum))));
}

TEST(PackerRoomTest, AllocatorsThatShareALongTaskTakeRoom) {
  const std::string task(4000, 't');
  Step step = StepOf({});
  for (int i = 0; i < 1000; ++i)
    step.allocator_peaks.push_back({task, step.Keep(absl::StrCat(i))});
  EXPECT_TRUE(RunsOutOfRoom(step));
}

}  // namespace
}  // namespace stepscope
