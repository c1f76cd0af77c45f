#include "core/stats/stats_calculator.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "core/base/bytes.h"
#include "core/cost/graph.h"
#include "core/record/catalog_builder.h"
#include "core/record/measure.h"
#include "core/step/site_table.h"
#include "core/testing/named_step.h"

namespace stepscope {
namespace {

// Tight, so that steps have unlisted shapes and variants too.
constexpr CatalogLimits kLimits = {.max_outputs_per_op = 2,
                                   .max_variants_per_op = 3};

// Steps in one catalog.
struct Steps {
  explicit Steps(CatalogLimits limits = {}) : builder(limits) {}

  void Add(StepKey key, const NamedStep& step) {
    records.emplace_back(std::move(key),
                         builder.Bind(sites.sites(), Measure(step.In(sites))));
  }
  StatsCalculator Sum() const {
    StatsCalculator sum;
    for (const auto& [key, record] : records) sum.Add(key, record, catalog());
    return sum;
  }
  const Catalog& catalog() const { return builder.catalog(); }

  CatalogBuilder builder;
  SiteTable sites;
  std::vector<std::pair<StepKey, StepRecord>> records;
};

NamedStep StepOf(std::vector<NamedEvent> events) {
  return {.lanes = {{.device = "cpu:0"}, {.device = "cpu:1"}},
          .events = std::move(events)};
}

NamedStep RandomStep(std::mt19937& random) {
  constexpr std::array<std::string_view, 7> kNames = {"a", "b", "c", "d",
                                                      "e", "f", "g"};
  const auto below = [&](uint32_t limit) -> uint32_t {
    return random() % limit;
  };
  NamedStep step{.lanes = {{.device = "cpu", .nests = true},
                           {.side = Side::kDevice, .device = "gpu:0"},
                           {.side = Side::kDevice, .device = "gpu:1"}}};
  for (uint32_t i = 0, count = below(9); i < count; ++i) {
    const uint32_t op = below(1 + below(kNames.size()));
    const SiteOutputs outputs = {{{.dtype = 1, .dims = {below(4)}}},
                                 {below(3)}};
    step.events.push_back(
        {.start_ps = below(30) == 0 ? kPsPerDay : below(100) * kPsPerUs,
         .duration_ps =
             below(60) * kPsPerUs + (below(50) == 0 ? below(3) * 500 : 0),
         .lane = below(3),
         .kind = static_cast<OpKind>(op % kOpKinds),
         .name = std::string(kNames[op]),
         .type = op % 2 == 0 ? "Relu" : "Custom",
         .outputs = outputs,
         .memory = MemoryUse{.allocated_bytes = below(3) * 100},
         .cost = op % 2 == 0
                     ? std::optional(Cost{.flops = static_cast<uint64_t>(
                                              outputs.shapes[0].dims[0])})
                     : std::nullopt,
         .scope = std::string(op % 3 == 0 ? 0 : below(3), 's')});
  }
  step.allocator_peaks.emplace_back("bfc", below(1000));
  return step;
}

// Keys tie in each of their parts but the last.
StepKey RandomKey(std::mt19937& random, uint64_t serial) {
  return {static_cast<int64_t>(random() % 5), random() % 3,
          random() % 2 == 0 ? "w0" : "w1", random() % 2, serial};
}

Steps RandomSteps(int seed, int count) {
  std::mt19937 random(seed);
  Steps steps(kLimits);
  for (int i = 0; i < count; ++i) {
    const NamedStep step = RandomStep(random);
    steps.Add(RandomKey(random, i), step);
  }
  return steps;
}

void WriteSeries(const StepSeries& series, ByteWriter& writer) {
  series.stat.Write(writer);
  writer.Int(series.first.value);
  writer.Int(series.newest.value);
}

void WriteBuckets(const Distribution& distribution, ByteWriter& writer) {
  distribution.stat().Write(writer);
  for (const auto& bucket : distribution.sketch().Buckets()) {
    writer.Int(bucket.min);
    writer.Uint(bucket.count);
  }
}

std::string ShapeText(OutputsId id, const Catalog& catalog) {
  return id == kUnlistedOutputs ? "unlisted"
                                : absl::StrCat(catalog.outputs(id)[0].dims[0]);
}

std::string OpFigures(OpId id, const StatsCalculator& stats,
                      const Catalog& catalog) {
  const OpStats& op = *stats.ops().Find(id);
  ByteWriter writer;
  WriteBuckets(op.time_ps, writer);
  for (const Int128 figure : std::array<Int128, 7>{
           op.start_ps, op.nested_ps, op.unplaced, op.first.duration_ps,
           op.first.report_order, op.newest_allocated_bytes.value,
           std::ranges::count_if(stats.ops(), [&](const auto& other) {
             return stats.Before(other.second.first.seen, op.first.seen);
           })}) {
    writer.Round(figure);
  }
  stats.UsageOf(id, catalog).Write(writer);
  writer.RoundSquares(stats.NameGroupSquares(catalog.name_group(id)));
  writer.RoundSquares(stats.TypeGroupSquares(catalog.type_group(id)));
  writer.Text(ShapeText(op.first.outputs, catalog));
  std::map<std::string, uint64_t> shapes;
  for (const auto [outputs, count] : stats.OutputsOf(id, catalog)) {
    shapes[ShapeText(outputs, catalog)] = count;
  }
  for (const auto& [shape, count] : shapes) {
    writer.Text(shape);
    writer.Uint(count);
  }
  return writer.Finish();
}

// All that a view can see, whatever the ids and the order of insertion.
std::map<std::string, std::string> Figures(const StatsCalculator& stats,
                                           const Catalog& catalog) {
  std::map<std::string, std::string> figures;
  for (const auto& [id, op] : stats.ops()) {
    figures[catalog.op(id).device + "/" + catalog.op(id).name] =
        OpFigures(id, stats, catalog);
  }
  ByteWriter writer;
  const IdMap<Usage> usages = stats.UsageByCall(catalog);
  for (const auto& [id, call] : stats.calls()) {
    writer.Uint(call.occurrences);
    writer.Round(call.time_ps);
    writer.Round(call.nested_ps);
    writer.RoundSquares(call.squares);
    if (const Usage* usage = usages.Find(id)) usage->Write(writer);
    const Op& op = catalog.op(catalog.call(id).op);
    figures[absl::StrCat(op.device, "/", op.name, " in ",
                         catalog.text(catalog.call(id).scope))] =
        writer.Finish();
  }
  for (const auto& [id, allocator] : stats.allocators()) {
    WriteSeries(allocator.peak_bytes, writer);
    allocator.peak_by_step_number.Write(writer);
    figures[catalog.op(id).name] = writer.Finish();
  }
  StepSummary summary = stats.summary();
  WriteBuckets(std::exchange(summary.traced_ps, {}), writer);
  WriteBuckets(std::exchange(summary.timed_ps, {}), writer);
  summary.Write(writer);
  WriteAnomalies(stats.anomalies(), writer);
  WriteSeries(stats.report_time_ps(), writer);
  WriteSeries(stats.report_memory_bytes(), writer);
  figures["steps"] = writer.Finish();
  return figures;
}

TEST(StatsCalculatorTest, FirstAndNewestGoByTimeStepWorkerAndSequence) {
  const std::vector<StepKey> ascending = {{1, 9, "z", 9},
                                          {2, 1, "z", 9},
                                          {2, 2, "a", 9},
                                          {2, 2, "b", 1},
                                          {2, 2, "b", 2}};
  const auto step = [](int64_t value) {
    return StepOf(
        {{.duration_ps = value, .name = "a", .memory = MemoryUse{value}},
         {.duration_ps = value + 1,
          .name = "a",
          .memory = MemoryUse{value + 1}}});
  };
  for (size_t i = 1; i < ascending.size(); ++i) {
    Steps steps;
    steps.Add(ascending[i], step(20));
    steps.Add(ascending[i - 1], step(10));
    const StatsCalculator stats = steps.Sum();
    EXPECT_EQ(stats.ops().Find(0)->first.duration_ps, 10) << i;
    EXPECT_EQ(stats.ops().Find(0)->newest_allocated_bytes.value, 21) << i;
    EXPECT_EQ(stats.report_time_ps().first.value, 10 + 11) << i;
    EXPECT_EQ(stats.report_time_ps().newest.value, 20 + 21) << i;
  }
}

TEST(StatsCalculatorTest, SquaresAreOfEachStepsSumWithAbsenceAsZero) {
  Steps steps;
  steps.Add({.time_us = 1},
            StepOf({{.duration_ps = 0, .name = "a", .type = "T"},
                    {.duration_ps = 2, .name = "a", .type = "T"},
                    {.duration_ps = 4, .lane = 1, .name = "a", .type = "T"},
                    {.duration_ps = 1, .name = "b", .type = "T"}}));
  steps.Add({.time_us = 2},
            StepOf({{.duration_ps = 5, .name = "b", .type = "T"}}));
  const StatsCalculator stats = steps.Sum();
  const Catalog& catalog = steps.catalog();
  ASSERT_EQ(catalog.op(2).name, "b");

  const Uint192 squares = stats.NameGroupSquares(catalog.name_group(1));
  EXPECT_TRUE(squares == 6 * 6);
  EXPECT_EQ(Variance(stats.summary().traced_steps(), 6, squares), 9);
  EXPECT_TRUE(stats.NameGroupSquares(catalog.name_group(2)) == 1 + 5 * 5);
  EXPECT_TRUE(stats.TypeGroupSquares(catalog.type_group(2)) == 7 * 7 + 5 * 5);
}

TEST(StatsCalculatorTest, TimingsGiveStepTimeAndLeaveOpsAlone) {
  Steps steps;
  steps.Add({.time_us = 5}, StepOf({{.duration_ps = 70, .name = "a"}}));
  StatsCalculator stats = steps.Sum();
  EXPECT_EQ(stats.summary().step_time_ps().stat().mean(), 70);

  stats.Add(Timing{.time_us = 3, .duration_ps = 10, .examples = 32});
  stats.Add(Timing{.time_us = 8, .duration_ps = 30});
  const StepSummary& summary = stats.summary();
  EXPECT_EQ(summary.step_time_ps().stat().mean(), 20);
  EXPECT_TRUE(summary.examples == 32 && summary.examples_time_ps == 10);
  EXPECT_EQ(summary.first_time_us, 3);
  EXPECT_EQ(summary.last_time_us, 8);
  EXPECT_EQ(summary.traced_steps(), 1);
  EXPECT_EQ(stats.ops().Find(0)->occurrences(), 1);
}

TEST(StatsCalculatorTest, AnyOrderGroupingAndStoringGivesTheSameFigures) {
  for (int seed = 0; seed < 20; ++seed) {
    // Enough steps that unused keys are dropped on the way.
    Steps steps = RandomSteps(seed, 1 + 15 * seed);
    const Catalog& catalog = steps.catalog();
    const auto expected = Figures(steps.Sum(), catalog);

    std::mt19937 random(seed);
    std::ranges::shuffle(steps.records, random);
    std::vector<StatsCalculator> parts(1 + random() % 40);
    for (const auto& [key, record] : steps.records) {
      parts[random() % parts.size()].Add(key, record, catalog);
    }
    while (parts.size() > 1) {
      StatsCalculator part = std::move(parts.back());
      parts.pop_back();
      if (random() % 2 == 0) {
        part = StatsCalculator::Decode(part.Encode(catalog), catalog).value();
      }
      parts[random() % parts.size()].Merge(part);
    }
    ASSERT_EQ(Figures(parts[0], catalog), expected) << seed;
  }
}

TEST(StatsCalculatorTest, TranslatingKeepsEveryFigure) {
  const Steps steps = RandomSteps(1, 60);
  Steps other = RandomSteps(2, 5);
  const IdMapping mapping = other.builder.Absorb(steps.catalog());
  ASSERT_FALSE(std::ranges::is_sorted(mapping.ops));
  StatsCalculator translated;
  translated.Merge(steps.Sum(), steps.catalog(), mapping);
  EXPECT_EQ(Figures(translated, other.catalog()),
            Figures(steps.Sum(), steps.catalog()));
}

TEST(StatsCalculatorTest, TwoRunsMergeAsIfTheyWereOne) {
  std::mt19937 random(3);
  std::array<Steps, 2> runs;
  Steps both;
  for (int i = 0; i < 60; ++i) {
    const NamedStep step = RandomStep(random);
    const StepKey key = RandomKey(random, i);
    runs[i % 2].Add(key, step);
    both.Add(key, step);
  }
  StatsCalculator merged = runs[0].Sum();
  merged.Merge(runs[1].Sum(), runs[1].catalog(),
               runs[0].builder.Absorb(runs[1].catalog()));
  EXPECT_EQ(Figures(merged, runs[0].catalog()),
            Figures(both.Sum(), both.catalog()));
}

TEST(StatsCalculatorTest, EveryCutAndEveryFlippedBitIsDataLoss) {
  const Steps steps = RandomSteps(4, 5);
  const std::string block = steps.Sum().Encode(steps.catalog());
  const auto is_lost = [&](std::string_view bytes) {
    return absl::IsDataLoss(
        StatsCalculator::Decode(bytes, steps.catalog()).status());
  };
  ASSERT_FALSE(is_lost(block));
  for (size_t size = 0; size < block.size(); ++size) {
    ASSERT_TRUE(is_lost(block.substr(0, size))) << size;
  }
  for (size_t bit = 0; bit < 8 * block.size(); ++bit) {
    std::string damaged = block;
    damaged[bit / 8] ^= 1 << (bit % 8);
    ASSERT_TRUE(is_lost(damaged)) << bit;
  }
  EXPECT_TRUE(
      absl::IsDataLoss(StatsCalculator::Decode(block, Catalog()).status()));
}

TEST(StatsCalculatorTest, WrongBytesUnderAValidChecksumFailOrStayUsable) {
  const Steps steps = RandomSteps(5, 30);
  const Catalog& catalog = steps.catalog();
  const std::string block = steps.Sum().Encode(steps.catalog());
  std::mt19937 random(5);
  int usable = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    std::string values = block.substr(1, block.size() - 1 - sizeof(uint32_t));
    const size_t start = random() % values.size();
    const size_t end = trial % 4 == 0 ? values.size() : start + 1;
    for (size_t i = start; i < end; ++i)
      values[i] = static_cast<char>(random());
    ByteWriter writer;
    writer.Raw(values);
    const auto decoded = StatsCalculator::Decode(writer.Finish(), catalog);
    if (!decoded.ok()) {
      ASSERT_TRUE(absl::IsDataLoss(decoded.status())) << trial;
    } else if (++usable % 8 == 0) {
      StatsCalculator merged;
      merged.Merge(*decoded);
      ASSERT_EQ(Figures(merged, catalog), Figures(*decoded, catalog)) << trial;
    }
  }
  EXPECT_GT(usable, 100);
}

TEST(StepBatchTest, CountsMoreOpsThanItHasColumnsFor) {
  constexpr int64_t kOps = 33'000;
  NamedStep step = StepOf({});
  for (int64_t i = 0; i < 2 * kOps; ++i) {
    step.events.push_back({.duration_ps = i, .name = absl::StrCat(i % kOps)});
  }
  Steps steps;
  steps.Add({}, step);
  const StatsCalculator sum = steps.Sum();
  ASSERT_EQ(sum.ops().size(), kOps);
  for (const auto& [id, op] : sum.ops()) {
    const int64_t first_ps = std::stoll(steps.catalog().op(id).name);
    ASSERT_EQ(op.occurrences(), 2);
    ASSERT_EQ(op.first.duration_ps, first_ps);
    ASSERT_TRUE(op.self_time_ps() == 2 * first_ps + kOps);
    ASSERT_EQ(sum.OutputsOf(id, steps.catalog()).begin()->count, 2);
  }
}

}  // namespace
}  // namespace stepscope
