// Tests a step's way into the store: importer, catalog builder and record.
#include "core/record/catalog_builder.h"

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
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/base/bytes.h"
#include "core/import/stepstats/run_metadata.h"
#include "core/import/stepstats/step_stats.h"
#include "core/record/catalog.h"
#include "core/record/measure.h"
#include "core/record/step_record.h"
#include "core/step/site_table.h"
#include "core/step/step.h"
#include "core/testing/named_step.h"
#include "core/testing/testdata.h"
#include "stepscope/v1/step_stats.pb.h"

namespace stepscope {
namespace {

using Lines = std::vector<std::string>;

NamedStep StepOf(std::vector<NamedEvent> events) {
  return {.lanes = {{.device = "cpu"}}, .events = std::move(events)};
}

// Appends an op with one output, of floats.
v1::NodeExecStats& AddOp(std::string_view name, std::string_view call,
                         int64_t duration_us, const std::vector<int64_t>& dims,
                         v1::StepStats& stats) {
  if (stats.dev_stats().empty()) stats.add_dev_stats()->set_device("cpu");
  v1::NodeExecStats& node = *stats.mutable_dev_stats(0)->add_node_stats();
  node.set_node_name(name);
  node.set_all_start_micros(1);
  node.set_all_end_rel_micros(duration_us);
  node.set_timeline_label(absl::StrCat(name, " = ", call));
  auto& tensor = *node.add_output()->mutable_tensor_description();
  tensor.set_dtype(v1::DT_FLOAT);
  int64_t bytes = 4;
  for (const int64_t size : dims) {
    tensor.mutable_shape()->add_dim()->set_size(size);
    bytes *= size;
  }
  tensor.mutable_allocation_description()->set_allocated_bytes(bytes);
  node.mutable_memory_stats()->set_temp_memory_size(bytes);
  return node;
}

// Multiplies `rows` x `depth` by `depth` x 5. The product's node is first.
v1::StepStats MatMulStep(int64_t rows, int64_t depth) {
  v1::StepStats stats;
  AddOp("y", "MatMul(x, w)", 9, {rows, 5}, stats);
  AddOp("x", "Custom()", 2, {rows, depth}, stats);
  AddOp("w", "Custom()", 1, {depth, 5}, stats);
  return stats;
}

std::string_view StepStatsOf(std::string_view run_metadata) {
  RunMetadataParts parts;
  CHECK_OK(SplitRunMetadata(run_metadata, parts));
  return parts.step_stats.front();
}

// Calls `visit` with the StepStats of each step of a recorded case.
template <typename Visit>
void ForEachRecorded(std::string_view name, Visit visit) {
  for (const std::string& bytes : ReadRecordedSteps(name))
    visit(StepStatsOf(bytes));
}

// Remembers what it has imported, as the server does.
struct Importer {
  explicit Importer(StepStatsImporter::Mode mode = {})
      : step_stats(sites, mode) {}

  StepRecord Record(const Step& step, CatalogBuilder& builder) const {
    return builder.Bind(sites.sites(), Measure(step));
  }
  StepRecord Record(std::string_view bytes, CatalogBuilder& builder) {
    return Record(step_stats.Import({{bytes}}).value(), builder);
  }

  SiteTable sites;
  StepStatsImporter step_stats;
};

// These three remember nothing.
StepRecord Record(std::string_view bytes, CatalogBuilder& builder) {
  return Importer(StepStatsImporter::Mode::kDecodeAll).Record(bytes, builder);
}
StepRecord Record(const v1::StepStats& stats, CatalogBuilder& builder) {
  return Record(stats.SerializeAsString(), builder);
}
StepRecord Record(const NamedStep& step, CatalogBuilder& builder,
                  SiteTable sites = SiteTable()) {
  return builder.Bind(sites.sites(), Measure(step.In(sites)));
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
                   op.shown_in, op.side, op.kind,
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

TEST(FaultsTest, CutsAndRepairsNamesAndCountsEachRecord) {
  const std::string one = std::string(100, 'x') + "1";
  const std::string two = std::string(100, 'x') + "2";
  CatalogBuilder builder;
  const StepRecord record =
      Record(StepOf({{.name = one},
                     {.name = two},
                     {.name = one},
                     {.name = std::string("a\xff\0", 3)}}),
             builder, SiteTable(/*max_name_bytes=*/64));
  const Catalog& catalog = builder.catalog();
  ASSERT_EQ(catalog.op_count(), 3);
  EXPECT_LE(catalog.op(0).name.size(), 64);
  EXPECT_TRUE(catalog.op(0).name.starts_with(one.substr(0, 32)));
  EXPECT_EQ(catalog.op(2).name, "a\uFFFD\uFFFD");
  EXPECT_EQ(record.anomalies[Anomaly::kNameCut], 3);
  EXPECT_EQ(record.anomalies[Anomaly::kNameRepaired], 1);
}

TEST(FaultsTest, CountsBadOutputsAndUnknownCosts) {
  v1::StepStats stats;
  AddOp("y", "MatMul(x, w)", 9, {2, 5}, stats).mutable_output(0)->set_slot(7);
  CatalogBuilder builder;
  const Anomalies anomalies = Record(stats, builder).anomalies;
  EXPECT_EQ(anomalies[Anomaly::kBadOutput], 1);
  EXPECT_EQ(anomalies[Anomaly::kCostUnknown], 1);
  EXPECT_EQ(anomalies[Anomaly::kEmptyStep], 0);
}

TEST(FaultsTest, AnInputOfOver32DimensionsGivesNoCost) {
  for (const uint32_t rank : {32, 33}) {
    v1::StepStats stats;
    AddOp("y", "Sum(x)", 9, {2, 5}, stats);
    AddOp("x", "Custom()", 2, std::vector<int64_t>(rank, 2), stats);
    CatalogBuilder builder;
    EXPECT_EQ(Record(stats, builder).anomalies[Anomaly::kCostUnknown],
              rank - 32);
  }
}

// The step that the server's way gives, with an importer that has seen others,
// and the step that a complete decoding gives.
class MemoryTest : public testing::Test {
 protected:
  // Returns whether the bytes were valid.
  bool ExpectAsIfNew(std::string_view bytes) {
    Importer fresh(StepStatsImporter::Mode::kDecodeAll);
    const auto expected = Spell(fresh, fresh.step_stats.Import({{bytes}}));
    EXPECT_EQ(Spell(importer_, importer_.step_stats.Import({{bytes}})),
              expected);
    for (const size_t most_bytes : {40, 70'000})
      EXPECT_EQ(Spell(importer_, ImportInPieces(bytes, most_bytes)), expected);
    return expected.ok();
  }
  void ExpectAsIfNew(const v1::StepStats& stats) {
    EXPECT_TRUE(ExpectAsIfNew(stats.SerializeAsString()));
  }

  absl::StatusOr<Lines> Spell(const Importer& importer,
                              const absl::StatusOr<Step>& step) {
    if (!step.ok()) return step.status();
    const StepRecord record = importer.Record(*step, builder_);
    return Spelled(record, builder_.catalog());
  }

  // Cuts `bytes` into pieces of up to `most_bytes`, each an allocation of its
  // own so that a sanitizer sees any read past one.
  absl::StatusOr<Step> ImportInPieces(std::string_view bytes,
                                      size_t most_bytes) {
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
    return importer_.step_stats.ImportScattered(pieces);
  }

  std::mt19937 cuts_{1};
  CatalogBuilder builder_{
      {.max_outputs_per_op = 10'000, .max_variants_per_op = 10'000}};
  Importer importer_;
};

TEST_F(MemoryTest, RecordedStepsGiveTheSameRecords) {
  Importer decoding(StepStatsImporter::Mode::kDecodeAll);
  for (const char* name : kRecordedCases) {
    ForEachRecorded(name, [&](std::string_view bytes) {
      EXPECT_TRUE(ExpectAsIfNew(bytes)) << name;
      decoding.Record(bytes, builder_);
    });
  }
  // Or nothing was skimmed: the transformer alone has over 2,000 digests.
  EXPECT_GT(importer_.sites.memory_bytes(),
            decoding.sites.memory_bytes() + 2000 * SiteTable::kIndexBytes);
}

TEST_F(MemoryTest, NoChangedByteHidesBehindAKnownDigest) {
  const std::string original(StepStatsOf(ReadRecordedSteps("mlp")[1]));
  ASSERT_TRUE(ExpectAsIfNew(original));
  std::mt19937 random(1);
  int valid = 0;
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    std::string changed = original;
    const size_t position = random() % changed.size();
    changed[position] =
        static_cast<char>(changed[position] ^ 1 << random() % 8);
    SCOPED_TRACE(position);
    valid += ExpectAsIfNew(changed) ? 1 : 0;
  }
  EXPECT_GT(valid, 750);
}

TEST_F(MemoryTest, CostFollowsAnInputThatChangesOrGoes) {
  ExpectAsIfNew(MatMulStep(2, 3));
  ExpectAsIfNew(MatMulStep(2, 4));
  v1::StepStats without_inputs;
  AddOp("y", "MatMul(x, w)", 9, {2, 5}, without_inputs);
  ExpectAsIfNew(without_inputs);
  ExpectAsIfNew(MatMulStep(2, 3));
}

TEST_F(MemoryTest, ANewBuilderGetsNoIdsFromADroppedOne) {
  ExpectAsIfNew(MatMulStep(2, 3));
  builder_ = CatalogBuilder();
  Record(StepOf({{.name = "p"}, {.name = "q"}, {.name = "r"}}), builder_);
  ExpectAsIfNew(MatMulStep(2, 3));
}

TEST(CatalogBuilderTest, OpsBeyondTheLimitAddToOtherWithTheirTimeAndMemory) {
  CatalogBuilder builder({.max_ops = 1});
  const StepRecord record = Record(MatMulStep(2, 3), builder);
  const Catalog& catalog = builder.catalog();
  std::map<std::string, std::pair<int64_t, int64_t>> time_and_bytes;
  for (const Sample& sample : record.samples) {
    const Variant& variant = record.VariantOf(sample, catalog);
    auto& [time_us, bytes] = time_and_bytes[catalog.op(variant.op).name];
    time_us += sample.duration_ps / kPsPerUs;
    bytes += variant.footprint.memory->temporary_bytes;
  }
  const decltype(time_and_bytes) expected = {
      {"y", {9, 4 * 2 * 5}}, {"(other)", {2 + 1, 4 * (2 * 3 + 3 * 5)}}};
  EXPECT_EQ(time_and_bytes, expected);
  EXPECT_EQ(catalog.op_count(), 2);
}

TEST(CatalogBuilderTest, AnOpThatAFullRunHasKeepsItsRowAndFlops) {
  for (const uint32_t max_variants : {0, 1}) {
    CatalogBuilder builder({.max_ops = 1, .max_variants_per_op = max_variants});
    v1::StepStats step = MatMulStep(2, 3);
    Record(step, builder);
    std::ranges::reverse(*step.mutable_dev_stats(0)->mutable_node_stats());
    const StepRecord record = Record(step, builder);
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
    Importer importer;
    for (int64_t rows = 1; rows <= 10; ++rows) {
      const std::string step = MatMulStep(rows, 3).SerializeAsString();
      const StepRecord record = Stored(importer.Record(step, builder), catalog);
      const Footprint& product =
          record.VariantOf(record.samples[0], catalog).footprint;
      ASSERT_TRUE(product.cost && product.memory);
      EXPECT_EQ(product.cost->flops, 2 * rows * 3 * 5);
      EXPECT_EQ(product.memory->temporary_bytes, 4 * rows * 5);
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
    ForEachRecorded(name, [&](std::string_view step) {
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
  const NamedStep step =
      StepOf({{.shown_in = ShownIn::kKernels, .name = "a", .kernel = "gemm"},
              {.shown_in = ShownIn::kKernels,
               .name = "a",
               .kernel = "gemm",
               .launch = launch}});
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
  ForEachRecorded("mlp", [&](std::string_view step) { Record(step, builder); });
  builder = CatalogBuilder();
  EXPECT_EQ(snapshot.op_count(), 3);
  EXPECT_EQ(Spelled(record, snapshot), before);
}

TEST(StepRecordTest, KeepsNestedUnplacedAndExtremeSamplesInEachUnit) {
  for (const int64_t unit_ps : {int64_t{1}, kPsPerNs, kPsPerUs}) {
    // The report counts any duration, as TensorFlow does.
    const auto in_report = [&](int64_t duration_ps) {
      return NamedEvent{.start_ps = 3 * unit_ps,
                        .duration_ps = duration_ps / unit_ps * unit_ps,
                        .lane = 1,
                        .shown_in = ShownIn::kReport,
                        .occupies = false};
    };
    NamedStep step = StepOf({{.start_ps = 0, .duration_ps = 9 * unit_ps},
                             in_report(INT64_MAX),
                             in_report(INT64_MIN),
                             {.start_ps = 2 * unit_ps, .duration_ps = unit_ps},
                             {.start_ps = kPsPerDay, .duration_ps = unit_ps}});
    step.lanes = {{.nests = true}, {}};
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
