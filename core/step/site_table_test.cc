#include "core/step/site_table.h"

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/limit_error.h"
#include "core/import/stepstats/step_stats.h"
#include "core/import/trace/assemble.h"
#include "core/import/trace/split.h"
#include "core/import/trace/trace.h"
#include "core/model/anomalies.h"
#include "core/testing/named_step.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

TEST(SiteTableTest, TheOpSetIgnoresOrderRepeatsAndDevices) {
  SiteTable sites;
  const auto hash = [&](std::vector<NamedEvent> events) {
    const NamedStep step{.lanes = {{.device = "gpu:0"}, {.device = "gpu:1"}},
                         .events = std::move(events)};
    return step.In(sites).op_set_hash;
  };
  const uint64_t both = hash({{.name = "a"}, {.name = "b"}});
  EXPECT_EQ(hash({{.name = "b"}, {.name = "a"}, {.name = "b"}}), both);
  EXPECT_EQ(hash({{.lane = 1, .name = "a"}, {.name = "b"}}), both);
  EXPECT_NE(hash({{.name = "a"}}), both);
  EXPECT_NE(hash({{.name = "a"}, {.name = "c"}}), both);
}

TEST(SiteTableTest, UntrackedMemoryIsNeverTakenForTracked) {
  SiteTable sites;
  const SiteId untracked = sites.InternSite({});
  for (int64_t bytes = 0; bytes < 8; ++bytes)
    EXPECT_NE(sites.InternSite({.memory = MemoryUse{bytes}}), untracked);
}

TEST(SiteTableTest, AStepWithoutEventsIsEmpty) {
  SiteTable sites;
  EXPECT_EQ(NamedStep().In(sites).anomalies[Anomaly::kEmptyStep], 1);
}

// A small profile must not make an importer copy or hash without bound.
constexpr size_t kAllowanceBytes = 1 << 20;

bool IsRefused(const absl::Status& status, const SiteTable& sites) {
  EXPECT_LT(sites.memory_bytes(), 2 * kAllowanceBytes);
  EXPECT_TRUE(status.ok() || PassesLimit(status, "--memory-limit")) << status;
  return !status.ok();
}

bool IsRefused(Trace trace) {
  SiteTable sites;
  sites.StartRequest(kAllowanceBytes);
  const SplitTrace split = Split(std::move(trace), {}).value();
  return IsRefused(StepAssembler(split.trace, sites)
                       .Assemble(split.trace, split.steps[0])
                       .status(),
                   sites);
}

bool IsRefused(const v1::StepStats& stats) {
  SiteTable sites;
  sites.StartRequest(kAllowanceBytes);
  const std::string bytes = stats.SerializeAsString();
  return IsRefused(StepStatsImporter(sites).Import({{bytes}}).status(), sites);
}

Trace TraceOf(int events, int ops, std::string_view type = "") {
  Trace trace;
  trace.lanes.emplace_back();
  for (int i = 0; i < events; ++i) {
    const TraceOp op = {.name = trace.strings.Intern(absl::StrCat(i % ops)),
                        .type = trace.strings.Intern(type)};
    trace.spans.push_back({.op = trace.ops.Intern(op)});
  }
  return trace;
}

TEST(AllowanceTest, EventsSpendIt) {
  EXPECT_FALSE(IsRefused(TraceOf(3000, 1)));
  EXPECT_TRUE(IsRefused(TraceOf(5000, 1)));
}

TEST(AllowanceTest, NewOpsSpendItHoweverShortTheirNames) {
  EXPECT_TRUE(IsRefused(TraceOf(3000, 3000)));
}

TEST(AllowanceTest, ASharedNameSpendsItForEachOp) {
  EXPECT_FALSE(IsRefused(TraceOf(500, 500)));
  EXPECT_TRUE(IsRefused(TraceOf(500, 500, std::string(4000, 't'))));
}

TEST(AllowanceTest, KnownOpsTakeNoMore) {
  SiteTable sites;
  const SplitTrace split = Split(TraceOf(100, 100), {}).value();
  ASSERT_TRUE(StepAssembler(split.trace, sites)
                  .Assemble(split.trace, split.steps[0])
                  .ok());
  const size_t bytes = sites.memory_bytes();
  sites.StartRequest(101 * SiteTable::kEventBytes + 256);
  EXPECT_TRUE(StepAssembler(split.trace, sites)
                  .Assemble(split.trace, split.steps[0])
                  .ok());
  EXPECT_EQ(sites.memory_bytes(), bytes);
}

TEST(AllowanceTest, AHugeShapeThatManySitesShareSpendsIt) {
  // Each execution has the shape from one kernel, and memory from another.
  const auto trace_of = [](uint32_t executions) {
    Trace trace;
    trace.lanes = {{Side::kDevice, trace.strings.Intern("gpu")}};
    const StringId name = trace.strings.Intern("a");
    const uint32_t shaped =
        trace.ops.Intern({.name = name,
                          .kernel = name,
                          .outputs = {{.dims = std::vector<int64_t>(10'000)}}});
    for (uint32_t i = 1; i <= executions; ++i) {
      const TraceOp sized = {
          .name = name, .kernel = name, .memory = MemoryUse{i}};
      trace.spans.push_back({.op = shaped, .execution = i});
      trace.spans.push_back({.op = trace.ops.Intern(sized), .execution = i});
    }
    return trace;
  };
  EXPECT_FALSE(IsRefused(trace_of(1)));
  EXPECT_TRUE(IsRefused(trace_of(100)));
}

TEST(AllowanceTest, ALongListOfInputsSpendsItEachTime) {
  v1::StepStats stats;
  v1::DeviceStepStats& lane = *stats.add_dev_stats();
  lane.add_node_stats()->set_timeline_label(absl::StrCat(
      "a = AddN(", absl::StrJoin(std::vector<std::string>(1000, "x"), ",")));
  EXPECT_FALSE(IsRefused(stats));
  for (int i = 0; i < 1000; ++i) *lane.add_node_stats() = lane.node_stats(0);
  EXPECT_TRUE(IsRefused(stats));
}

TEST(AllowanceTest, AGpusLanesMayComeAfterItIsSpent) {
  v1::StepStats stats;
  const auto add = [&](std::string_view name, int64_t duration_us) {
    v1::NodeExecStats& node =
        *stats.mutable_dev_stats()->rbegin()->add_node_stats();
    node.set_node_name(name);
    node.set_all_start_micros(1);
    node.set_all_end_rel_micros(duration_us);
  };
  stats.add_dev_stats()->set_device("/cpu:0");
  for (int i = 0; i < 4000; ++i) add(absl::StrCat(i), 1);
  // Only the report has the second, so it launched nothing.
  stats.add_dev_stats()->set_device("/device:GPU:0");
  add("k", 1);
  add("k", -1);
  stats.add_dev_stats()->set_device("/device:GPU:0/stream:all");
  add("k", 1);
  EXPECT_TRUE(IsRefused(stats));
}

TEST(AllowanceTest, AllocatorsThatShareALongTaskSpendIt) {
  v1::StepStats stats;
  v1::DeviceStepStats& lane = *stats.add_dev_stats();
  lane.set_device("/job:" + std::string(4000, 't') + "/device:CPU:0");
  v1::NodeExecStats& node = *lane.add_node_stats();
  EXPECT_FALSE(IsRefused(stats));
  for (int i = 0; i < 1000; ++i)
    node.add_memory()->set_allocator_name(absl::StrCat(i));
  EXPECT_TRUE(IsRefused(stats));
}

}  // namespace
}  // namespace stepscope
