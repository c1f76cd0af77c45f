// Tests a step's way into the store: packer, catalog builder and record.
#include "core/record/step_packer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/bytes.h"
#include "core/cost/graph.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/stepstats/step_stats.h"
#include "core/model/step.h"
#include "core/record/catalog.h"
#include "core/record/catalog_builder.h"
#include "core/record/packing_room.h"
#include "core/record/step_record.h"
#include "core/testing/testdata.h"

namespace stepscope {
namespace {

using Lines = std::vector<std::string>;

Step StepOf(std::vector<Event> events) {
  return {.lanes = {{.device = "cpu"}}, .events = std::move(events)};
}

// Appends an op with one output, a matrix of floats.
void AddOp(Event event, int64_t rows, int64_t columns, Step& step) {
  event.first_output = step.outputs.size();
  event.output_count = 1;
  event.has_memory = true;
  event.memory.allocated_bytes = 4 * rows * columns;
  step.outputs.push_back({.dtype = 1,
                          .first_dim = static_cast<uint32_t>(step.dims.size()),
                          .rank = 2,
                          .allocated_bytes = 4 * rows * columns});
  step.dims.insert(step.dims.end(), {rows, columns});
  step.events.push_back(event);
}

// Multiplies `rows` x `depth` by `depth` x 5. The product's record is first.
Step MatMulStep(int64_t rows, int64_t depth) {
  Step step = StepOf({});
  AddOp({.duration_ps = 9, .name = "y", .type = "MatMul", .inputs = "x, w"},
        rows, 5, step);
  AddOp({.duration_ps = 2, .name = "x", .type = "Custom"}, rows, depth, step);
  AddOp({.duration_ps = 1, .name = "w", .type = "Custom"}, depth, 5, step);
  return step;
}

// Calls `visit` with each step of a recorded case.
template <typename Visit>
void ForEachRecorded(std::string_view name, Visit visit) {
  for (const std::string& bytes : ReadRecordedSteps(name)) {
    RunMetadataParts parts;
    CHECK_OK(SplitRunMetadata(bytes, parts));
    Step step;
    CHECK_OK(StepStatsImporter().Import(parts.step_stats, step));
    visit(step);
  }
}

StepRecord Record(Step step, CatalogBuilder& builder,
                  StepPacker&& packer = StepPacker()) {
  return builder.Bind(packer.Pack(step, Graph()));
}

// A record with its ids spelled out: a line for each event, then the rest.
Lines Spelled(const StepRecord& record, const Catalog& catalog) {
  Lines lines;
  ByteWriter writer;
  for (const Sample& sample : record.samples) {
    const Variant& variant = record.VariantOf(sample, catalog);
    const Op& op = catalog.op(variant.op);
    std::string line = absl::StrJoin(
        std::tuple(op.device, op.name, op.type, op.inputs, op.source_device,
                   op.scope, op.side, op.kind,
                   catalog.op(variant.type_group).name, sample.start_ps,
                   sample.duration_ps, sample.nested_ps),
        " ");
    if (variant.outputs != kUnlistedOutputs) {
      for (const Shape& shape : catalog.outputs(variant.outputs)) {
        absl::StrAppend(&line, " ", shape.dtype, ":",
                        absl::StrJoin(shape.dims, "x"));
      }
    }
    Catalog::WriteVariant({.footprint = variant.footprint}, writer);
    lines.push_back(line + writer.Finish());
  }
  for (const auto [id, bytes] : record.allocator_peaks) {
    lines.push_back(absl::StrCat(catalog.op(id).name, " ", bytes));
  }
  const StepFigures& figures = record.figures;
  for (const Int128 figure : std::initializer_list<Int128>{
           figures.duration_ps, figures.unknown_ps, figures.overlap_ps,
           figures.devices[0], figures.devices[1], figures.summed_idle_ps[0],
           figures.summed_idle_ps[1]}) {
    writer.Round(figure);
  }
  for (const int64_t part_ps : figures.busy_ps) writer.Int(part_ps);
  writer.OptionalInt(figures.peak_memory_bytes);
  writer.Uint(figures.op_set_hash);
  WriteAnomalies(record.anomalies, writer);
  lines.push_back(writer.Finish());
  return lines;
}

StepRecord Stored(const StepRecord& record, const Catalog& catalog) {
  StepRecord result{.figures = record.figures};
  EXPECT_TRUE(result.DecodeEvents(record.EncodeEvents(), catalog).ok());
  return result;
}

TEST(StepPackerTest, CutsAndRepairsNamesAndCountsEachRecord) {
  const std::string one = std::string(100, 'x') + "1";
  const std::string two = std::string(100, 'x') + "2";
  CatalogBuilder builder;
  const StepRecord record =
      Record(StepOf({{.name = one},
                     {.name = two},
                     {.name = one},
                     {.name = std::string_view("a\xff\0", 3)}}),
             builder, StepPacker(/*max_name_bytes=*/64));
  const Catalog& catalog = builder.catalog();
  ASSERT_EQ(catalog.op_count(), 3);
  EXPECT_LE(catalog.op(0).name.size(), 64);
  EXPECT_TRUE(catalog.op(0).name.starts_with(one.substr(0, 32)));
  EXPECT_EQ(catalog.op(2).name, "a\uFFFD\uFFFD");
  EXPECT_EQ(record.anomalies[Anomaly::kNameCut], 3);
  EXPECT_EQ(record.anomalies[Anomaly::kNameRepaired], 1);
}

TEST(StepPackerTest, CountsBadOutputsUnknownCostsAndEmptySteps) {
  Step step = MatMulStep(2, 3);
  step.events.resize(1);
  step.outputs[0].slot = 7;
  CatalogBuilder builder;
  const Anomalies anomalies = Record(step, builder).anomalies;
  EXPECT_EQ(anomalies[Anomaly::kBadOutput], 1);
  EXPECT_EQ(anomalies[Anomaly::kCostUnknown], 1);
  EXPECT_EQ(anomalies[Anomaly::kEmptyStep], 0);
  EXPECT_EQ(Record(Step(), builder).anomalies[Anomaly::kEmptyStep], 1);
}

TEST(StepPackerTest, TheOpSetIgnoresOrderRepeatsAndDevices) {
  CatalogBuilder builder;
  const auto hash = [&](std::vector<Event> events) {
    const Step step{.lanes = {{.device = "gpu:0"}, {.device = "gpu:1"}},
                    .events = std::move(events)};
    return Record(step, builder).figures.op_set_hash;
  };
  const uint64_t both = hash({{.name = "a"}, {.name = "b"}});
  EXPECT_EQ(hash({{.name = "b"}, {.name = "a"}, {.name = "b"}}), both);
  EXPECT_EQ(hash({{.lane = 1, .name = "a"}, {.name = "b"}}), both);
  EXPECT_NE(hash({{.name = "a"}}), both);
  EXPECT_NE(hash({{.name = "a"}, {.name = "c"}}), both);
}

// The step that the server's way gives, with a packer that has seen others, and
// the step that a complete decoding gives.
class DeferredTest : public testing::Test {
 protected:
  // Returns whether the bytes were valid.
  bool ExpectSameRecord(std::string_view bytes) {
    for (const size_t most_bytes : {40, 70'000})
      ExpectSameInPieces(bytes, most_bytes);
    Step complete;
    const bool valid = StepStatsImporter().Import(bytes, complete).ok();
    Step deferred;
    StepStatsImporter importer({}, StepStatsImporter::Mode::kDeferred);
    if (!importer.Import(bytes, deferred).ok()) {
      EXPECT_FALSE(valid);
      return false;
    }
    PackedStep packed = packer_.Pack(deferred, Graph());
    EXPECT_EQ(deferred.status.ok(), valid);
    if (!valid) return false;
    never_completed_ +=
        std::ranges::count_if(deferred.events, &Event::is_deferred);
    const StepRecord remembered = builder_.Bind(std::move(packed));
    const StepRecord fresh = Record(complete, builder_);
    EXPECT_EQ(Spelled(remembered, builder_.catalog()),
              Spelled(fresh, builder_.catalog()));
    return true;
  }

  // Cuts `bytes` into pieces of up to `most_bytes`, each an allocation of its
  // own so that a sanitizer sees any read past one.
  void ExpectSameInPieces(std::string_view bytes, size_t most_bytes) {
    std::vector<std::vector<char>> copies;
    for (std::string_view rest = bytes; !rest.empty();) {
      const std::string_view piece = rest.substr(0, cuts_() % (most_bytes + 1));
      copies.emplace_back(piece.begin(), piece.end());
      rest.remove_prefix(piece.size());
    }
    std::vector<std::string_view> pieces;
    pieces.reserve(copies.size());
    for (const auto& copy : copies)
      pieces.emplace_back(copy.data(), copy.size());

    constexpr auto kDeferred = StepStatsImporter::Mode::kDeferred;
    StepStatsImporter importer({}, kDeferred);
    Step whole;
    Step scattered;
    const absl::Status status =
        StepStatsImporter({}, kDeferred).Import(bytes, whole);
    const absl::Status scattered_status =
        importer.ImportScattered(pieces, scattered);
    // The last record may be deferred in only one of them, and its faults too.
    const auto spell = [&](const absl::Status& imported, Step& step) {
      std::optional<decltype(Spelled(StepRecord(), Catalog()))> spelled;
      if (!imported.ok()) return spelled;
      PackedStep packed = packer_.Pack(step, Graph());
      if (step.status.ok()) {
        const StepRecord record = builder_.Bind(std::move(packed));
        spelled = Spelled(record, builder_.catalog());
      }
      return spelled;
    };
    EXPECT_EQ(spell(scattered_status, scattered), spell(status, whole));
    if (!scattered_status.ok()) EXPECT_EQ(scattered_status, status);
  }

  static std::string_view StepStatsOf(std::string_view run_metadata) {
    RunMetadataParts parts;
    CHECK_OK(SplitRunMetadata(run_metadata, parts));
    return parts.step_stats.front();
  }

  std::mt19937 cuts_{1};
  CatalogBuilder builder_{
      {.max_outputs_per_op = 10'000, .max_variants_per_op = 10'000}};
  StepPacker packer_;
  int64_t never_completed_ = 0;
};

TEST_F(DeferredTest, RecordedStepsGiveTheSameRecords) {
  for (const char* name : kRecordedCases) {
    for (const std::string& step : ReadRecordedSteps(name)) {
      EXPECT_TRUE(ExpectSameRecord(StepStatsOf(step))) << name;
    }
  }
  // Or nothing was tested: the transformer alone repeats 8,000 records.
  EXPECT_GT(never_completed_, 8000);
}

TEST_F(DeferredTest, NoChangedByteHidesBehindAKnownDigest) {
  const std::string original(StepStatsOf(ReadRecordedSteps("mlp")[1]));
  ASSERT_TRUE(ExpectSameRecord(original));
  std::mt19937 random(1);
  int valid = 0;
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    std::string changed = original;
    const size_t position = random() % changed.size();
    changed[position] =
        static_cast<char>(changed[position] ^ 1 << random() % 8);
    SCOPED_TRACE(position);
    valid += ExpectSameRecord(changed) ? 1 : 0;
  }
  EXPECT_GT(valid, 750);
}

class MemoTest : public testing::Test {
 protected:
  void ExpectAsIfNew(Step step) {
    const StepRecord remembered = builder_.Bind(packer_.Pack(step, Graph()));
    const StepRecord fresh = Record(step, builder_);
    EXPECT_EQ(Spelled(remembered, builder_.catalog()),
              Spelled(fresh, builder_.catalog()));
  }

  StepPacker packer_;
  CatalogBuilder builder_;
};

TEST_F(MemoTest, RecordedStepsPackAsIfNew) {
  for (const char* name : {"mlp", "distributed", "rnn_loop"}) {
    ForEachRecorded(name, [&](const Step& step) { ExpectAsIfNew(step); });
  }
}

TEST_F(MemoTest, CostFollowsAnInputThatChangesOrGoes) {
  ExpectAsIfNew(MatMulStep(2, 3));
  ExpectAsIfNew(MatMulStep(2, 4));
  Step without_inputs = MatMulStep(2, 4);
  without_inputs.events.resize(1);
  ExpectAsIfNew(without_inputs);
  ExpectAsIfNew(MatMulStep(2, 3));
}

TEST_F(MemoTest, UntrackedMemoryIsNeverTakenForTracked) {
  ExpectAsIfNew(StepOf({{.name = "a"}}));
  for (int64_t bytes = 0; bytes < 8; ++bytes) {
    ExpectAsIfNew(
        StepOf({{.name = "a", .has_memory = true, .memory = {bytes}}}));
  }
}

TEST_F(MemoTest, ANewBuilderGetsNoIdsFromADroppedOne) {
  ExpectAsIfNew(MatMulStep(2, 3));
  builder_ = CatalogBuilder();
  Record(StepOf({{.name = "p"}, {.name = "q"}, {.name = "r"}}), builder_);
  ExpectAsIfNew(MatMulStep(2, 3));
}

TEST(StepPackerTest, AnInputOfOver32DimensionsGivesNoCost) {
  for (const uint32_t rank : {32, 33}) {
    Step step = MatMulStep(2, 3);
    step.events[0].type = "Sum";
    step.outputs[1].first_dim = step.dims.size();
    step.outputs[1].rank = rank;
    step.dims.insert(step.dims.end(), rank, 2);
    CatalogBuilder builder;
    EXPECT_EQ(Record(step, builder).anomalies[Anomaly::kCostUnknown],
              rank - 32);
  }
}

TEST(CatalogBuilderTest, OpsBeyondTheLimitAddToOtherWithTheirTimeAndMemory) {
  CatalogBuilder builder({.max_ops = 1});
  const StepRecord record = Record(MatMulStep(2, 3), builder);
  const Catalog& catalog = builder.catalog();
  std::map<std::string, std::pair<int64_t, int64_t>> time_and_bytes;
  for (const Sample& sample : record.samples) {
    const Variant& variant = record.VariantOf(sample, catalog);
    auto& [time_ps, bytes] = time_and_bytes[catalog.op(variant.op).name];
    time_ps += sample.duration_ps;
    bytes += variant.footprint.memory->allocated_bytes;
  }
  const decltype(time_and_bytes) expected = {
      {"y", {9, 4 * 2 * 5}}, {"(other)", {2 + 1, 4 * (2 * 3 + 3 * 5)}}};
  EXPECT_EQ(time_and_bytes, expected);
  EXPECT_EQ(catalog.op_count(), 2);
}

// A packer that keeps no more than `max_ops` of a request's ops.
StepPacker Capped(uint32_t max_ops) {
  StepPacker packer;
  packer.StartRequest(PackingRoom(), max_ops);
  return packer;
}

TEST(CatalogBuilderTest, SurplusOpsGiveTheSameRecordsAsOpsThatAreKept) {
  for (const uint32_t max_ops : {1, 40}) {
    CatalogBuilder whole({.max_ops = max_ops});
    CatalogBuilder capped({.max_ops = max_ops});
    for (const char* name : {"convnet", "distributed", "rnn_loop"}) {
      ForEachRecorded(name, [&](const Step& step) {
        const StepRecord expected = Record(step, whole);
        const StepRecord record = Record(step, capped, Capped(max_ops));
        EXPECT_EQ(Spelled(Stored(record, capped.catalog()), capped.catalog()),
                  Spelled(expected, whole.catalog()));
      });
    }
  }
}

TEST(CatalogBuilderTest, ASurplusOpThatTheRunHasKeepsItsRowAndFlops) {
  for (const uint32_t max_variants : {0, 1}) {
    CatalogBuilder builder({.max_ops = 1, .max_variants_per_op = max_variants});
    Step step = MatMulStep(2, 3);
    Record(step, builder, Capped(1));
    std::ranges::reverse(step.events);
    const StepRecord record = Record(step, builder, Capped(1));
    const Catalog& catalog = builder.catalog();
    Lines names;
    for (const Sample& sample : record.samples)
      names.push_back(catalog.op(record.VariantOf(sample, catalog).op).name);
    EXPECT_EQ(names, (Lines{"(other)", "(other)", "y"}));
    EXPECT_EQ(record.VariantOf(record.samples[2], catalog)
                  .footprint.cost.value_or(Cost())
                  .flops,
              2 * 2 * 3 * 5);
  }
}

TEST(CatalogBuilderTest, OpsBeyondTheLimitOnTextAddToOther) {
  CatalogBuilder builder({.max_text_bytes = 1500});
  const std::string type(1000, 't');
  Record(StepOf({{.name = "a", .type = type},
                 {.name = "b", .type = type},
                 {.name = "c", .type = type}}),
         builder);
  ASSERT_EQ(builder.catalog().op_count(), 3);
  EXPECT_EQ(builder.catalog().op(1).name, "b");
  EXPECT_EQ(builder.catalog().op(2).name, "(other)");
}

TEST(CatalogBuilderTest, DetailBeyondItsBoundsKeepsMemoryAndFlops) {
  struct Case {
    CatalogLimits limits;
    uint32_t outputs;
    uint32_t variants;
  };
  // Two of the three ops change their shape in each of 10 steps.
  for (const Case& bounds :
       {Case{{}, 2 * 10 + 1, 2 * 10 + 1},
        Case{{.max_outputs_per_op = 2}, 2 * 2 + 1, 2 * 10 + 1},
        Case{{.max_variants_per_op = 3}, 2 * 10 + 1, 2 * 3 + 1},
        Case{{.max_detail_bytes = 0}, 0, 0}}) {
    CatalogBuilder builder(bounds.limits);
    const Catalog& catalog = builder.catalog();
    StepPacker packer;
    for (int64_t rows = 1; rows <= 10; ++rows) {
      Step step = MatMulStep(rows, 3);
      const StepRecord record =
          Stored(builder.Bind(packer.Pack(step, Graph())), catalog);
      const Footprint& product =
          record.VariantOf(record.samples[0], catalog).footprint;
      ASSERT_TRUE(product.cost && product.memory);
      EXPECT_EQ(product.cost->flops, 2 * rows * 3 * 5);
      EXPECT_EQ(product.memory->allocated_bytes, 4 * rows * 5);
    }
    EXPECT_EQ(catalog.outputs_count(), bounds.outputs);
    EXPECT_EQ(catalog.variant_count(), bounds.variants);
  }
}

TEST(CatalogBuilderTest, ChunksAndRecordsReloadToTheSameSteps) {
  constexpr CatalogLimits kLimits = {.max_ops = 300, .max_variants_per_op = 2};
  CatalogBuilder builder(kLimits);
  CatalogBuilder reloaded(kLimits);
  for (const char* name : {"distributed", "convnet"}) {
    ForEachRecorded(name, [&](const Step& step) {
      const StepRecord record = Record(step, builder);
      if (const std::optional<std::string> chunk = builder.TakeChunk()) {
        ASSERT_TRUE(reloaded.Load(*chunk).ok());
      }
      EXPECT_EQ(Spelled(Stored(record, reloaded.catalog()), reloaded.catalog()),
                Spelled(record, builder.catalog()));
      // It goes on as the original did, and finds nothing new.
      EXPECT_EQ(Record(step, reloaded).EncodeEvents(), record.EncodeEvents());
      EXPECT_EQ(reloaded.TakeChunk(), std::nullopt);
    });
  }
}

TEST(CatalogBuilderTest, AKernelsLaunchIsPartOfItsIdentityAndIsStored) {
  const KernelLaunch launch = {.grid = {{4, 4, UINT32_MAX}},
                               .registers_per_thread = 0};
  Step step = StepOf({{.scope = Scope::kKernel, .name = "a", .detail = 0},
                      {.scope = Scope::kKernel, .name = "a", .detail = 1}});
  step.details = {{.kernel = "gemm"}, {.kernel = "gemm", .launch = launch}};
  CatalogBuilder builder;
  Record(step, builder);
  CatalogBuilder reloaded;
  ASSERT_TRUE(reloaded.Load(builder.TakeChunk().value()).ok());
  ASSERT_EQ(reloaded.catalog().op_count(), 2);
  EXPECT_EQ(reloaded.catalog().op(1).kernel, "gemm");
  EXPECT_TRUE(reloaded.catalog().op(1).launch == launch);
}

TEST(CatalogBuilderTest, ARepeatedMisplacedOrCutChunkIsDataLoss) {
  CatalogBuilder builder;
  Record(MatMulStep(2, 3), builder);
  const std::string first = builder.TakeChunk().value();
  Record(MatMulStep(4, 3), builder);
  const std::string second = builder.TakeChunk().value();

  EXPECT_TRUE(absl::IsDataLoss(builder.Load(first)));
  EXPECT_TRUE(absl::IsDataLoss(CatalogBuilder().Load(second)));
  for (size_t size = 0; size < first.size(); ++size) {
    EXPECT_TRUE(absl::IsDataLoss(CatalogBuilder().Load(first.substr(0, size))));
  }
}

TEST(CatalogBuilderTest, ASnapshotStaysAsItWas) {
  CatalogBuilder builder;
  const StepRecord record = Record(MatMulStep(2, 3), builder);
  const Catalog snapshot = builder.catalog();
  const Lines before = Spelled(record, snapshot);
  ForEachRecorded("mlp", [&](const Step& step) { Record(step, builder); });
  builder = CatalogBuilder();
  EXPECT_EQ(snapshot.op_count(), 3);
  EXPECT_EQ(Spelled(record, snapshot), before);
}

TEST(StepRecordTest, KeepsNestedUnplacedAndExtremeSamplesInEachUnit) {
  for (const int64_t unit_ps : {int64_t{1}, kPsPerNs, kPsPerUs}) {
    // The report counts any duration, as TensorFlow does.
    const auto in_report = [&](int64_t duration_ps) {
      return Event{.start_ps = 3 * unit_ps,
                   .duration_ps = duration_ps / unit_ps * unit_ps,
                   .scope = Scope::kReport,
                   .occupies = false};
    };
    Step step = StepOf({{.start_ps = 0, .duration_ps = 9 * unit_ps},
                        in_report(INT64_MAX),
                        in_report(INT64_MIN),
                        {.start_ps = 2 * unit_ps, .duration_ps = unit_ps},
                        {.start_ps = kPsPerDay, .duration_ps = unit_ps}});
    step.lanes[0].nests = true;
    CatalogBuilder builder;
    const StepRecord record = Record(step, builder);
    ASSERT_EQ(record.unit_ps, unit_ps);
    ASSERT_EQ(record.samples.front().nested_ps, unit_ps);
    ASSERT_EQ(record.samples.back().start_ps, kUnplaced);
    const Catalog& catalog = builder.catalog();
    EXPECT_EQ(Spelled(Stored(record, catalog), catalog),
              Spelled(record, catalog));
  }
}

TEST(StepRecordTest, IdsThatTheCatalogLacksAreDataLoss) {
  CatalogBuilder builder;
  Record(MatMulStep(2, 3), builder);
  const Catalog older = builder.catalog();
  const std::string block = Record(MatMulStep(4, 3), builder).EncodeEvents();
  EXPECT_TRUE(absl::IsDataLoss(StepRecord().DecodeEvents(block, older)));
}

}  // namespace
}  // namespace stepscope
