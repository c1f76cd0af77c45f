#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "core/import/steps/note_codes.h"
#include "core/import/steps/steps_writer.h"
#include "core/import/trace/split.h"
#include "core/testing/aggregate_builder.h"
#include "core/views/kernel_table.h"
#include "core/views/summary.h"
#include "core/views/test_util.h"
#include "gtest/gtest.h"
#include "stepscope/v1/steps.pb.h"

namespace stepscope {
namespace {

std::string BytesOf(std::string_view text) {
  return FromText<v1::Steps>(text).SerializeAsString();
}

absl::Status StatusOf(std::string_view text, const ImportLimits& limits = {}) {
  return AggregateBuilder().AddNeutralSteps(BytesOf(text), limits);
}

AggregateBuilder Read(std::string_view bytes) {
  AggregateBuilder steps;
  EXPECT_EQ(steps.AddNeutralSteps(bytes), absl::OkStatus());
  return steps;
}

std::string AllViews(const AggregateBuilder& steps) {
  return TableOf(steps).DebugString() + Summary(steps.Build()).DebugString() +
         KernelTable({}, steps.Build())->DebugString();
}

SplitTrace RandomTrace(std::mt19937_64& random) {
  const auto below = [&](uint32_t n) {
    return static_cast<uint32_t>(random() % n);
  };
  Trace trace;
  const auto name = [&] {
    return trace.strings.Intern(absl::StrCat("n\xff", below(6)));
  };
  const TraceLane host{.device = trace.strings.Intern("/device:CPU:0")};
  trace.lanes = {host,
                 host,
                 {Side::kDevice, trace.strings.Intern("/device:GPU:0")},
                 {Side::kDevice, trace.strings.Intern("/device:TPU:0"), true}};
  // Epoch picoseconds, which pass 64 bits.
  const absl::int128 origin_ps =
      absl::int128{1'700'000'000} * 1'000'000'000'000;
  const uint32_t markers = below(4);
  for (uint32_t i = 0; i < markers; ++i) {
    const absl::int128 start_ps = origin_ps + absl::int128{i} * 100'000;
    trace.markers.push_back({start_ps, start_ps + 90'000, i + 10});
  }
  for (uint32_t i = 0, spans = 1 + below(60); i < spans; ++i) {
    TraceOp op{.name = name(),
               .type = name(),
               .kind = static_cast<OpKind>(below(4)),
               .role = static_cast<OpRole>(below(8) == 0 ? below(3) : 0)};
    if (below(2) == 0) op.kernel = name();
    if (below(3) == 0) op.launch = {.grid = {{1, below(3), 1}}};
    if (below(3) == 0) op.cost = Cost{below(1000), below(1000)};
    if (below(3) == 0) op.memory = MemoryUse{below(99), below(99)};
    if (below(3) == 0) op.outputs = {{1, {below(9), -1}, below(99)}};
    trace.spans.push_back({origin_ps + below(400) * 1000, below(50) * 1000,
                           below(4), trace.ops.Intern(op),
                           below(2) == 0 ? below(4) : kNoIndex, below(3)});
    trace.memory_levels.push_back(
        {origin_ps + below(400'000), below(1000), name()});
  }
  // A broken clock.
  if (below(4) == 0) trace.spans.back().start_ps = 0;
  return Split(std::move(trace), {}).value();
}

TEST(Steps, ASmallPayloadNeedsNoLanesOrBounds) {
  const AggregateBuilder steps = Read(BytesOf(R"(
    strings: ['', 'forward', 'matmul']
    ops { name_string: 1 } ops { name_string: 2 flops: 800 }
    steps { op: [1, 0, 1] start_ps: [1000000, 0, 12000000]
            duration_ps: [3000000, 10000000, 4000000] })"));
  const v1::GetOpTableResponse table = TableOf(steps);
  EXPECT_EQ(RowNamed(table, "forward").self_time_us(), 10 - 3);
  EXPECT_EQ(RowNamed(table, "matmul").self_time_us(), 3 + 4);
  EXPECT_EQ(RowNamed(table, "IDLE").self_time_us(), 2);
  EXPECT_EQ(RowNamed(table, "matmul").flops(), 2 * 800);
}

// A v1::Steps of one op and one step, which has these bytes.
std::string WithStep(std::string_view step) {
  return absl::StrCat(BytesOf("ops {}"), "\x22",
                      std::string(1, static_cast<char>(step.size())), step);
}

TEST(Steps, AColumnMayComeUnpackedOrInPieces) {
  using std::string_view_literals::operator""sv;
  EXPECT_EQ(AllViews(Read(WithStep("\x20\x00\x22\x02\x00\x00"
                                   "\x32\x01\x08\x32\x00\x30\x80\x01\x30\x00"
                                   "\x3a\x02\x01\x02\x3a\x01\x09"sv))),
            AllViews(Read(BytesOf(R"(
              ops {} steps { op: [0, 0, 0] start_ps: [4, 64, 0]
                             duration_ps: [1, 2, 9] })"))));
}

TEST(Steps, AColumnHoldsOnlyWholeVarints) {
  using std::string_view_literals::operator""sv;
  const auto error = [](std::string_view durations) {
    const std::string step = absl::StrCat("\x20\x00\x30\x00"sv, durations);
    return AggregateBuilder().AddNeutralSteps(WithStep(step)).ToString();
  };
  // The next piece must not complete it.
  EXPECT_TRUE(
      absl::StrContains(error("\x3a\x01\x80\x3a\x01\x01"), "truncated"));
  EXPECT_TRUE(absl::StrContains(
      error(absl::StrCat("\x3a\x0b", std::string(10, '\x80'), "\x01")),
      "longer than 10 bytes"));
}

TEST(Steps, AnErrorNamesTheField) {
  constexpr std::string_view kTables = "strings: ['', 'a'] ops {} ";
  constexpr std::pair<std::string_view, std::string_view> kCases[] = {
      {"", "steps.steps is empty"},
      {"ops { type_string: 2 }", "steps.ops[1]: type_string is 2, but there"},
      {"ops { kind: OP_KIND_IDLE }", "kind must be"},
      {"ops { grid: [1, 2] }", "grid has 2 sizes"},
      {"ops { peak_bytes: -1 }", "negative"},
      {"lanes { side: SIDE_DEVICE }", "needs a device_string"},
      {"steps {} steps { op: 1 start_ps: 0 duration_ps: 0 }",
       "steps.steps[1]: an op is 1, but there are 1 ops"},
      {"steps { op: 0 lane: 1 start_ps: 0 duration_ps: 0 }", "a lane is 1"},
      {"steps { op: [0, 0] start_ps: 0 }", "start_ps has 1 values"},
      {"steps { begin_ps: 5 }", "or neither"},
      {"steps { begin_ps: 5 end_ps: 4 }", "end_ps is before"},
      {"steps { borrowed_events: 1 }", "borrowed_events is 1"},
      {"steps { allocator_peaks {} allocator_peaks {} }", "two peaks"},
  };
  for (const auto& [text, cause] : kCases) {
    const absl::Status status = StatusOf(absl::StrCat(kTables, text));
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << text;
    EXPECT_TRUE(absl::StrContains(status.message(), cause)) << status;
  }
  EXPECT_TRUE(absl::StrContains(StatusOf("strings: 'a'").message(),
                                "the first string must be empty"));
}

TEST(Steps, LimitsNameTheirFlags) {
  constexpr std::string_view kText = R"(
    ops {} steps { op: [0, 0] start_ps: [0, 0] duration_ps: [0, 0] }
    steps { op: 0 start_ps: 0 duration_ps: 0 })";
  const auto names = [&](const ImportLimits& limits, std::string_view flag) {
    return absl::StrContains(StatusOf(kText, limits).message(), flag);
  };
  EXPECT_TRUE(StatusOf(kText, {2, 3, 2}).ok());
  EXPECT_TRUE(names({1, 3, 2}, "--max-step-events"));
  EXPECT_TRUE(names({2, 2, 2}, "--max-trace-events"));
  EXPECT_TRUE(names({2, 3, 1}, "--max-trace-steps"));
}

TEST(Steps, EachNoteComesBackUnderItsCode) {
  for (const v1::NoteCode code : kAnomalyCodes) {
    const AggregateBuilder steps = Read(
        BytesOf(absl::StrCat("ops {} steps { op: 0 start_ps: 0 duration_ps: 1 "
                             "notes { count: 3 code: ",
                             v1::NoteCode_Name(code), " } }")));
    const v1::NoteCode shown = code == v1::NOTE_CODE_KERNELS_LOST
                                   ? v1::NOTE_CODE_TRACE_INCOMPLETE
                                   : code;
    EXPECT_EQ(NoteCount(TableOf(steps).notes(), shown), 3U);
  }
}

TEST(Steps, WritingAndReadingChangesNoView) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 300; ++trial) {
    const SplitTrace split = RandomTrace(random);
    AggregateBuilder direct;
    direct.AddSteps(split);
    const AggregateBuilder together =
        Read(WriteSteps(split.trace, split.steps));
    AggregateBuilder singly;
    for (const TraceStep& step : split.steps)
      ASSERT_TRUE(
          singly.AddNeutralSteps(WriteSteps(split.trace, {&step, 1})).ok());
    ASSERT_EQ(AllViews(together), AllViews(direct)) << trial;
    ASSERT_EQ(AllViews(singly), AllViews(direct)) << trial;
  }
}

TEST(Steps, DamagedBytesAreRefusedOrGiveNoNegativeTime) {
  std::mt19937_64 random(4);
  int refused = 0;
  for (int trial = 0; trial < 2000; ++trial) {
    const SplitTrace split = RandomTrace(random);
    std::string bytes = WriteSteps(split.trace, split.steps);
    bytes[random() % bytes.size()] = static_cast<char>(random());
    AggregateBuilder steps;
    if (!steps.AddNeutralSteps(bytes).ok()) {
      ++refused;
      continue;
    }
    const v1::GetOpTableResponse table = TableOf(steps);
    for (const v1::OpRow& row : table.rows()) {
      ASSERT_GE(row.self_time_us(), 0) << trial;
      ASSERT_LE(row.self_time_us(), row.total_time_us()) << trial;
    }
  }
  EXPECT_GT(refused, 200);
  EXPECT_LT(refused, 1800);
}

}  // namespace
}  // namespace stepscope
